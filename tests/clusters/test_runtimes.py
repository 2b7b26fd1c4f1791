"""TrainRuntimes and ClusterTrainRuntimes, with an operator that has the chart's rights."""

import json
import os

import pytest

from tests.cli.executable import trainshed
from tests.e2e.cluster import BARE_IMAGE, JOBS, ROOT, Job, KubectlError, kubectl, wait_until
from trainshed_client import Client

PASSWORD = "correct-horse-battery"
SHOWS_TEAM = """
import os, probe

def main():
    probe.note(f"team-{probe.start()}", os.environ.get("TEAM"))
    probe.wait("finish")
"""
RETURNS_TEAM = "import os\ndef main(): return os.environ.get('TEAM')"


def apply_runtime(namespace, name, team, kind="TrainRuntime", **spec):
    env = [{"name": "TEAM", "value": team}, {"name": "WORD", "value": PASSWORD}]
    header = {"apiVersion": "trainshed.dev/v1alpha1", "kind": kind, "metadata": {"name": name}}
    body = header | {"spec": {"image": BARE_IMAGE, "env": env, **spec}}
    namespace.kubectl("apply", "-f", "-", stdin=body)


def add_claim(namespace, name):
    namespace.back_claim(name)
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", name, spec=claim)


@pytest.fixture
def cluster_runtimes(api):
    yield
    kubectl("delete", "clustertrainruntimes", "--all")


def test_a_job_keeps_what_it_took_through_all_that_can_befall_it(jobs, operator):
    apply_runtime(jobs, "ours", "first", default=True)
    budgets = {"failureConfig": {"drainTimeoutS": 1}}
    job = jobs.submit(code=SHOWS_TEAM, image=None, runConfig=budgets)
    assert jobs.note("team-1") == "first"
    status, pods = job.wait(state="Running"), job.pod_names()
    assert (status["image"], status["runtime"]["name"]) == (BARE_IMAGE, "ours")

    apply_runtime(jobs, "ours", "second", image="localhost/missing:1", queue="missing")
    operator.restart()
    job.edit(ttlSecondsAfterFinished=600)
    job.wait(state="Running", observedGeneration=2, attempt=1)
    assert job.pod_names() == pods
    jobs.kubectl("delete", "pod", pods[0], "--wait=false")
    assert jobs.note("team-2") == "first"

    jobs.kubectl("delete", "trainruntime", "ours")
    job.edit(suspend=True)
    job.wait(state="Suspended")
    with pytest.raises(KubectlError, match=r"runtimeRef: .* cannot be changed"):
        job.edit(runtimeRef={"name": "other"})
    operator.restart()
    job.edit(suspend=False)
    assert jobs.note("team-3") == "first"

    # As after a restore from a backup that left the copy out.
    jobs.kubectl("delete", "controllerrevision", status["runtime"]["revision"])
    operator.restart()
    jobs.kubectl("delete", "pod", *job.pod_names(), "--wait=false")
    job.wait_for_message("put the runtime back as it was")
    apply_runtime(jobs, "ours", "first")
    assert jobs.note("team-4") == "first"

    assert PASSWORD not in json.dumps([job.get(), job.events()]) + operator.log.read_text()
    jobs.kubectl("delete", "tj", "job")
    wait_until(lambda: not jobs.kubectl("get", "controllerrevisions", "-o", "name"))


def test_a_job_waits_for_a_missing_or_broken_runtime_and_is_told_why(jobs):
    job = jobs.submit(code=RETURNS_TEAM, runtimeRef={"name": "late"})
    message = job.wait(reason="WaitingForRuntime")["message"]
    assert f"no TrainRuntime late in namespace {jobs.name} and no ClusterTrainRuntime" in message
    job.wait_for_events("WaitingForRuntime")
    apply_runtime(jobs, "late", "a", podTemplate={"spec": {"volumes": "none"}})
    job.wait_for_message("TrainRuntime late is invalid: in spec.podTemplate, volumes must be")
    apply_runtime(jobs, "late", "a", podTemplate={"spec": {"nodeSelectr": {}}})
    job.wait_for_message('TrainRuntime late is invalid: unknown field "spec.nodeSelectr"')
    apply_runtime(jobs, "late", "mended")
    status = job.wait(state="Finished")
    assert (status["returnValue"], status["attempt"]) == ("mended", 1)
    assert not any(status["failures"].values())


def test_jobs_that_come_just_before_the_default_do_not_fail_for_what_it_brings(jobs):
    add_claim(jobs, "team")
    stores = jobs.submit("stores", code=RETURNS_TEAM, runConfig={"storagePath": "default"})
    mounts = jobs.submit("mounts", code=RETURNS_TEAM, podTemplate={"spec": {"volumes": None}})
    stores.wait(reason="StorageNotConfigured")
    mounts.wait(reason="WaitingForRuntime")
    pod = {"spec": {"volumes": [{"name": "shared", "emptyDir": {}}]}}
    apply_runtime(jobs, "ours", "a", default=True, storagePath="pvc://team", podTemplate=pod)
    for job in (stores, mounts):
        assert job.wait(state="Finished")["runPath"].startswith(f"pvc://team/{job.name}-")


def test_the_nearest_default_is_taken_and_two_are_explained(jobs, cluster_runtimes):
    apply_runtime(jobs, "all", "cluster", kind="ClusterTrainRuntime", default=True)
    assert jobs.submit("a", code=RETURNS_TEAM).wait(state="Finished")["returnValue"] == "cluster"
    for name in ("one", "two"):
        apply_runtime(jobs, name, name, default=True)
    waiting = jobs.submit("b", code=RETURNS_TEAM)
    waiting.wait_for_message("2 TrainRuntimes are the default (one, two)")
    without = Client(jobs.name).submit(jobs.manifest("c", code=RETURNS_TEAM), runtime="none")
    jobs.kubectl("delete", "trainruntime", "one")
    assert waiting.wait(state="Finished")["returnValue"] == "two"
    assert not {"runtime", "returnValue"} & Job(jobs, without.name).wait(state="Finished").keys()


def test_submit_cp_logs_and_rerun_reach_the_runtimes_storage(jobs, tmp_path):
    add_claim(jobs, "team")
    mounts = [{"claimName": "team", "mountPath": "/team"}]
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(
        "import os; team = os.environ['TEAM']; print(f'{team=!s}')\n"
        "open('teams', 'a').write(f'{team} ')"
    )
    (project / "large.bin").write_bytes(os.urandom(1 << 20))  # so that it goes through storage
    here = ("-n", jobs.name)
    submit = ("submit", *here, "--runtime", "ours", "--cpu", "10m", "--name")
    missing = trainshed(*submit, "a", "train.py", cwd=project, code=5)
    assert "no TrainRuntime ours" in missing.stderr

    for team in ("a", "b"):  # the first one's storage pod is still there for the second
        apply_runtime(jobs, "ours", team, storagePath=f"/team/{team}", volumes=mounts)
        done = trainshed(*submit, team, "train.py", cwd=project)
        assert f"Files: /team/{team}/{team}-" in done.stderr
    assert "TrainRuntime ours" in trainshed("describe", "a", *here).stdout
    trainshed("rerun", "a", *here)
    assert "is no runtime" in trainshed("rerun", "a", *here, "--runtime", "pod/a", code=2).stderr

    jobs.kubectl("delete", "trainruntime", "ours")
    apply_runtime(jobs, "next", "c", default=True, image="localhost/missing:1")
    jobs.kubectl("delete", "pods", "--all", "--grace-period=1")
    trainshed("cp", *here, "a:teams", tmp_path / "teams")
    assert (tmp_path / "teams").read_text() == "a b "
    assert "team=b" in trainshed("logs", "b", *here).stdout
    selector = "--selector=trainshed.dev/storage-pod"
    (pod, *_) = json.loads(jobs.kubectl("get", "pods", selector, "-o", "json"))["items"]
    (container,) = pod["spec"]["containers"]
    assert container["image"] == BARE_IMAGE
    assert {"name": "WORD", "value": PASSWORD} in container["env"]


def test_the_answer_for_a_storage_pod_shows_no_variable_of_the_runtime(jobs):
    apply_runtime(jobs, "ours", "a", default=True, storagePath="s3://bucket")
    request = jobs.manifest(suspend=True)
    request["metadata"]["labels"] = {"trainshed.dev/storage-request": "true"}
    assert PASSWORD not in json.dumps(jobs.apply(request).wait(state="Finished"))


def test_the_operator_runs_without_their_crds_and_notices_them(api, stopped_operator, namespace):
    stopped_operator.stop()
    kubectl("delete", "crd", "trainruntimes.trainshed.dev", "clustertrainruntimes.trainshed.dev")
    try:
        stopped_operator.start()
        waiting = namespace.submit("named", code=RETURNS_TEAM, runtimeRef={"name": "ours"})
        namespace.submit("plain").wait(state="Finished")
        waiting.wait_for_message("the CRD trainruntimes.trainshed.dev is not installed")
    finally:
        kubectl("apply", "-f", str(ROOT / "crds"))
        for plural in ("trainruntimes", "clustertrainruntimes"):
            wait_until(lambda plural=plural: api.request("GET", f"{JOBS}/{plural}").ok)
    apply_runtime(namespace, "ours", "a")
    assert waiting.wait(state="Finished")["returnValue"] == "a"


def test_the_example(jobs):
    jobs.back_claim("vision")
    jobs.kubectl("apply", "-f", str(ROOT / "examples/runtime"))
    Job(jobs, "with-runtime").wait(state="Finished")
    (summary,) = jobs.shared.glob("runs/*/workdir/summary.txt")
    assert summary.read_text() == "team vision, datasets mounted: True\n"
