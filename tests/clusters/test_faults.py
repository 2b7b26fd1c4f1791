"""Pods that cannot work, with real kubelets."""

import contextlib
import os
import pathlib
import signal
import subprocess

import pytest

from tests.e2e.cluster import BARE_IMAGE, NO_FAILURES, WAITER, KubectlError, dropping, wait_until

SERVES_AND_DIES_ONCE = """
import os, socket
server = socket.create_server(("127.0.0.1", 9100))
open("/shared/serving", "w").close()
for served in range(10**6):
    server.accept()[0].close()
    if served == 2 and not os.path.exists("/shared/died"):
        open("/shared/died", "w").close()
        print("the bucket has gone", flush=True)
        os._exit(9)
"""
READS = """
import os, socket, time
import probe

def main():
    if probe.start() == 1:
        probe.wait("serving")
    elif not (probe.SHARED / os.environ["HOSTNAME"]).exists():
        while socket.socket().connect_ex(("127.0.0.1", 9100)):
            time.sleep(0.05)
    (probe.SHARED / os.environ["HOSTNAME"]).touch()
    for _ in range(10):
        socket.create_connection(("127.0.0.1", 9100)).close()
        time.sleep(0.1)
"""


def container(name, source, **more):
    mounts = [{"name": "shared", "mountPath": "/shared"}]
    command = ["python3", "-c", source]
    return {"name": name, "image": BARE_IMAGE, "command": command, "volumeMounts": mounts} | more


def submit(jobs, name="job", sidecars=(), init=(), limits=None, **options):
    manifest = jobs.manifest(name, runConfig={"failureConfig": limits or {}}, **options)
    pod = manifest["spec"]["podTemplate"]["spec"]
    pod["containers"] += sidecars
    pod["initContainers"] = list(init)
    return jobs.apply(manifest)


def policy(action, *values, **more):
    codes = {"operator": "In", "values": list(values), **more}
    return {"rules": [{"action": action, "onExitCodes": codes}]}


def test_a_dead_sidecar_is_named_and_its_pod_replaced(jobs):
    sidecars = [container("mounter", SERVES_AND_DIES_ONCE), container("done", "pass")]
    job = submit(jobs, code=READS, sidecars=sidecars, limits={"maxFailures": 1})
    status = job.wait(state="Finished")
    failure = status["lastFailure"]
    assert "has a sidecar, mounter, that exited with code 9" in failure["message"]
    assert failure["message"].endswith("the bucket has gone")
    assert failure["pod"] not in job.pod_names()
    assert (status["failures"], status.get("avoidedNodes")) == (NO_FAILURES | {"worker": 1}, None)


def test_containers_that_keep_failing_end_the_job_with_their_output(jobs):
    fetch = container("fetch", "print('no such dataset'); exit(3)")
    crashes = "import os, time\nwhile not os.path.exists('/shared/crash'): time.sleep(0.1)\n"
    proxy = container("proxy", crashes + "exit('bad route')", restartPolicy="Always")
    with_init = submit(jobs, "init", init=[fetch])
    with_native = submit(jobs, "native", code=WAITER, init=[proxy])
    with_native.wait(state="Running")
    jobs.signal("crash")

    status = with_init.wait(state="Errored")
    assert status["message"].endswith("fetch, that exited with code 3 (maxStartFailures is 3)")
    assert status["lastFailure"]["message"].endswith("no such dataset")
    assert status["failures"] == NO_FAILURES | {"controller": 4}
    status = with_native.wait(state="Errored")
    assert "has a sidecar, proxy, that has ended 3 times" in status["message"]
    assert status["lastFailure"]["message"].endswith("bad route")


def test_exit_codes_are_free_or_final_and_can_be_edited(jobs):
    code = WAITER.replace("probe.start()", "if probe.start() == 1: exit(42)") + "    exit(2)\n"
    rules = policy("Ignore", 42, containerName="trainer")
    job = submit(jobs, code=code, podFailurePolicy=rules, limits={"maxFailures": -1})
    misspelt = submit(jobs, "misspelt", podFailurePolicy=policy("Ignore", 1, containerName="main"))
    job.wait(state="Running", attempt=2)
    with pytest.raises(KubectlError, match="0 is no failure"):
        job.edit(podFailurePolicy=policy("FailJob", 0))
    job.edit(podFailurePolicy=policy("FailJob", 2))
    job.wait(observedGeneration=2)
    jobs.signal("finish")
    status = job.wait(state="Errored")
    assert status["message"].endswith("(podFailurePolicy.rules[0] says FailJob for exit code 2)")
    assert (status["attempt"], status["failures"], len(job.pods())) == (2, NO_FAILURES, 1)
    assert "has no container 'main'" in misspelt.wait(state="Errored")["message"]


def test_a_silent_pod_whose_oom_kill_shows_late_spends_max_failures(jobs):
    """The sandbox enforces no memory limit, so the test writes what the kubelet would."""
    job = submit(jobs, code=WAITER, workers=2, scalingConfig={"placementStrategy": "SPREAD"})
    job.wait(state="Running")
    jobs.note("start-0-1"), jobs.note("start-1-1")
    pod = job.pods()[1]
    silent = pod["metadata"]["name"]
    [frozen] = [
        pid
        for pid in job.agent_pids()
        if silent.encode() in pathlib.Path(f"/proc/{pid}/environ").read_bytes()
    ]
    with contextlib.ExitStack() as silence:
        os.kill(frozen, signal.SIGSTOP)
        silence.callback(os.kill, frozen, signal.SIGKILL)
        for chain in ("OUTPUT", "FORWARD"):
            silence.enter_context(dropping(chain, "--destination", pod["status"]["podIP"]))
        assert job.wait(state="Running", attempt=2)["lastFailure"]["reason"] == "PodUnreachable"
        path = f"{jobs.core}/pods/{silent}/status"
        [trainer] = jobs.api.call("GET", path)["status"]["containerStatuses"]
        trainer["state"] = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
        jobs.api.call("PATCH", path, {"status": {"containerStatuses": [trainer]}})
        status = job.wait(state="Errored")
    assert (status["reason"], status["failures"]) == ("OOMKilled", NO_FAILURES | {"worker": 1})


def test_pods_that_cannot_pull_move_or_let_go(stopped_operator, namespace):
    image = f"localhost/on-one-node:{namespace.name}"
    socket = f"{os.environ['SANDBOX_DIR']}/node1/containerd.sock"
    tag = ["ctr", "--address", socket, "--namespace", "k8s.io", "images", "tag", BARE_IMAGE, image]
    subprocess.run(tag, check=True)
    stopped_operator.start("--start-timeout", "8")
    spread = {"placementStrategy": "SPREAD"}
    moving = submit(namespace, "moving", image=image, workers=2, scalingConfig=spread)
    once = {"maxStartFailures": 0}
    missing = submit(namespace, "missing", image="localhost/misspelt:1", workers=2, limits=once)
    sidecars = [container("side", "pass", image="localhost/misspelt:1")]
    beside = submit(namespace, "beside", sidecars=sidecars, limits=once)

    assert [node["name"] for node in moving.wait(state="Finished")["avoidedNodes"]] == ["node2"]
    assert moving.nodes() == ["node1", "node1"]
    for job, name in ((missing, "trainer"), (beside, "side")):
        status = job.wait(state="Errored")
        assert f"cannot start: container {name}: " in status["message"]
        assert (status["reason"], status["attempt"]) == ("StartTimeout", 0)
    wait_until(lambda: not missing.pods())
    beside.wait_until_released()
