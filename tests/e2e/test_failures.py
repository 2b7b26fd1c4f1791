"""What breaks in a job, what the status says of it, and which budget pays."""

import contextlib
import os
import signal

import psutil
import pytest

from tests.e2e.cluster import NO_FAILURES, WAITER, dropping, wait_until

RANK_1_FAILS_TWICE = """
import probe

def main():
    if probe.start() <= 2 and probe.rank() == 1:
        probe.wait("start-0-1.json")
        raise ValueError("bad batch")
    probe.wait("finish")
"""

DDP_WITH_A_BAD_RANK = """
import torch
import torch.distributed as dist

def load_batch(step):
    if dist.get_rank() == 1 and step == 3:
        raise ValueError("bad batch")
    return torch.ones(1)

def main():
    try:
        for step in range(10):
            dist.all_reduce(load_batch(step))
    finally:
        dist.destroy_process_group()  # rank 0 hears of it before rank 1 has reported
"""


def limits(**failure_config):
    return {"runConfig": {"failureConfig": failure_config}}


def test_a_failed_attempt_restarts_in_the_same_pods(jobs):
    job = jobs.submit(code=RANK_1_FAILS_TWICE, workers=2, **limits(maxFailures=2))
    status = job.wait(state="Running", attempt=3)
    assert status["failures"] == NO_FAILURES | {"worker": 2}
    assert all(name.endswith("-0") for name in job.pod_names())
    assert job.true_conditions() == {"Running", "Ready"}
    jobs.signal("finish")
    assert job.wait(state="Finished")["lastFailure"]["rank"] == 1
    assert len(job.wait_for_events("WorkerFailed", 2)) == 2


def test_the_root_cause_is_not_a_peers_connection_error_and_outlives_the_pods(jobs):
    job = jobs.submit(code=DDP_WITH_A_BAD_RANK, workers=2, image=None, backendConfig=None)
    job.wait(state="Errored")
    pod = job.pods()[1]
    assert "ValueError: bad batch" in job.logs(pod["metadata"]["name"])
    jobs.kubectl("delete", "pods", "--all")

    status = job.status
    failure = status["lastFailure"]
    assert (failure["rank"], failure["reason"]) == (1, "Exception")
    assert (failure["pod"], failure["node"]) == (pod["metadata"]["name"], pod["spec"]["nodeName"])
    assert "in load_batch" in failure["message"]
    assert "ValueError: bad batch" in status["message"]
    assert "maxFailures is 0" in status["message"]
    assert status["failures"] == NO_FAILURES | {"worker": 1}
    assert status["image"] == "localhost/trainshed-worker:0.1.0"
    assert job.true_conditions() == {"Failed", "Done", "Stalled"}


def test_a_killed_worker_is_named_with_its_signal(jobs):
    job = jobs.submit(code=WAITER, workers=2)
    job.wait(state="Running")
    pid = jobs.note("start-1-1")
    jobs.kubectl("exec", job.pod_names()[1], "--", "/bin/sh", "-c", f"kill -KILL {pid}")
    failure = job.wait(state="Errored")["lastFailure"]
    assert (failure["rank"], failure["reason"]) == (1, "Signal")
    assert "SIGKILL" in failure["message"]


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        ({"trainLoopPerWorker": "nowhere:main"}, "EntrypointNotFound", "nowhere"),
        ({"trainLoopPerWorker": "train:typo"}, "EntrypointNotFound", "typo"),
        ({"image": "localhost/no-python:1"}, "PythonNotFound", "no python3 on its PATH"),
    ],
)
def test_what_is_missing_is_named_and_not_retried(jobs, spec, reason, words):
    status = jobs.submit(**spec, **limits(maxFailures=-1)).wait(state="Errored")
    assert status["lastFailure"]["reason"] == reason
    assert words in status["message"]
    assert status["attempt"] <= 1
    assert status["failures"] == NO_FAILURES


@pytest.mark.parametrize("how", ["evict", "delete", "force"])
def test_a_pod_that_is_taken_away_is_replaced_alone_as_a_preemption(jobs, how):
    job = jobs.submit(code=WAITER, workers=2)
    job.wait(state="Running")
    taken, kept = job.pod_names()
    if how == "evict":
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": taken}}
        jobs.api.call("POST", f"{jobs.core}/pods/{taken}/eviction", eviction)
    else:
        grace = {"gracePeriodSeconds": 0} if how == "force" else {}
        jobs.api.call("DELETE", f"{jobs.core}/pods/{taken}", **grace)

    status = job.wait(state="Running", attempt=2)
    assert status["failures"] == NO_FAILURES | {"preemption": 1}
    assert status["lastFailure"]["pod"] == taken
    assert status["lastFailure"]["reason"] == ("Evicted" if how == "evict" else "PodDeleted")
    wait_until(lambda: job.pod_names()[1] == kept, job.describe)
    assert taken not in job.pod_names()
    jobs.signal("finish")
    job.wait(state="Finished")


def test_a_dead_agent_costs_a_worker_failure_and_its_pod(jobs):
    job = jobs.submit(code=WAITER, **limits(maxFailures=1))
    job.wait(state="Running")
    jobs.note("start-0-1")
    (first,), (agent,) = job.pod_names(), job.agent_pids()
    os.kill(agent, signal.SIGKILL)  # not by `kubectl exec`, which may die with the container
    status = job.wait(state="Running", attempt=2)
    assert status["failures"] == NO_FAILURES | {"worker": 1}
    assert job.pod_names() != [first]


def test_a_container_that_is_slow_to_die_is_not_taken_for_a_preemption(jobs):
    """As one that frees much memory after the kernel has killed its agent."""
    manifest = jobs.manifest(code=WAITER, workers=2)
    [trainer] = manifest["spec"]["podTemplate"]["spec"]["containers"]
    trainer["command"] = ["/bin/sh", "-c", '"$@" || { sleep 13; exit 137; }', "wrapper"]
    job = jobs.apply(manifest)
    job.wait(state="Running")
    jobs.note("start-0-1"), jobs.note("start-1-1")
    agent = min(psutil.Process(job.agent_pids()[1]).children(), key=lambda child: child.pid)
    for process in [agent, *agent.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):  # it has ended with the agent
            process.kill()
    status = job.wait(lambda status: "lastFailure" in status)
    assert status["lastFailure"]["reason"] == "AgentExited"
    assert status["failures"] == NO_FAILURES | {"worker": 1}


def test_a_failure_while_another_node_is_unreachable_waits_a_bounded_time(jobs):
    code = WAITER.replace(
        "probe.start()",
        "if probe.start() == 1 and probe.rank() == 0: probe.wait('fail'); raise ValueError()",
    )
    spread = {"placementStrategy": "SPREAD"}
    job = jobs.submit(code=code, workers=2, scalingConfig=spread, **limits(maxFailures=1))
    job.wait(state="Running")  # the operator, too, must have heard of the start
    jobs.note("start-0-1"), jobs.note("start-1-1")
    kept, cut_off = job.pods()
    with dropping("OUTPUT", "--destination", cut_off["status"]["podIP"]):  # the operator's traffic
        status = job.wait(reason="AgentUnreachable")
        assert (status["state"], status["failures"]) == ("Running", NO_FAILURES)
        assert cut_off["metadata"]["name"] in status["message"]
        jobs.signal("fail")
        status = job.wait(state="Running", attempt=2)
    assert status["failures"] == NO_FAILURES | {"worker": 1}
    assert job.pod_names()[0] == kept["metadata"]["name"]
    assert cut_off["metadata"]["name"] not in job.pod_names()


def test_a_failing_init_container_spends_the_controller_budget(jobs):
    manifest = jobs.manifest(**limits(controllerFailureLimit=1))
    fetch = ["python3", "-c", "raise SystemExit(3)"]
    manifest["spec"]["podTemplate"]["spec"]["initContainers"] = [
        {"name": "fetch", "image": manifest["spec"]["image"], "command": fetch}
    ]
    status = jobs.apply(manifest).wait(state="Errored")
    assert status["failures"] == NO_FAILURES | {"controller": 2}
    assert "fetch, that exited with code 3" in status["message"]


def test_a_group_that_cannot_be_placed_in_time_is_released(stopped_operator, namespace):
    stopped_operator.start("--start-timeout", "3")
    too_spread = {"placementStrategy": "STRICT_SPREAD"}
    job = namespace.submit(workers=3, scalingConfig=too_spread, **limits(controllerFailureLimit=1))
    status = job.wait(state="Errored")
    assert status["failures"] == NO_FAILURES | {"controller": 2}
    assert status["lastFailure"]["reason"] == "StartTimeout"
    job.wait_for_events("Rescheduling")
    job.wait_until_released()
