"""Root causes and unhealthy nodes, on a cluster."""

import contextlib
import json

import pytest

from tests.e2e.cluster import NO_FAILURES, dropping, kubectl, wait_for_kubelet, wait_until
from tests.e2e.test_interruptions import STEPPER

RAISES_THEN_BLOCKS = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
try:
    for step in range(100):
        if step == 3 and dist.get_rank() == 1: raise ValueError("bad batch")
        dist.all_reduce(torch.ones(1))
finally:
    time.sleep(3600)  # as NCCL's destroy_process_group() would wait for the peers
"""
WAITS_FOR_THE_STORE = """
import datetime, torch.distributed as dist
store = dist.TCPStore("127.0.0.1", 0, is_master=True, timeout=datetime.timedelta(seconds=1))
store.get("never")
"""
CRASHES_ON_ONE_NODE = """
import os, signal, probe

def main():
    if os.environ["TRAINSHED_NODE_NAME"] == "node2":
        os.kill(os.getpid(), signal.SIGSEGV)
    probe.wait("finish")
"""


def with_torch(jobs, source, workers, per_pod=1, **spec):
    return jobs.submit(
        code=source,
        workers=workers,
        image=None,
        scalingConfig={"workersPerPod": per_pod},
        **{"command": ["python", "train.py"]} | spec,
    )


@pytest.mark.parametrize("launch", [None, "PerPod"])
def test_a_rank_that_raises_and_then_blocks_fails_the_job(jobs, launch):
    torchrun = {"command": ["torchrun", "train.py"], "launch": launch} if launch else {}
    job = with_torch(jobs, RAISES_THEN_BLOCKS, 2, 2, **torchrun)
    failure = job.wait(state="Errored")["lastFailure"]
    assert (failure["reason"], failure["rank"]) == ("Exception", 1)
    assert "ValueError: bad batch" in failure["message"]


def test_a_timeout_with_no_culprit_is_called_a_symptom(jobs):
    status = with_torch(jobs, WAITS_FOR_THE_STORE, 1).wait(state="Errored")
    assert status["reason"] == "CollectiveTimeout"
    assert "only a symptom" in status["message"]
    assert not {"rank", "node"} & status["lastFailure"].keys()


def test_a_crash_that_stays_behind_when_the_ranks_move_blames_the_node(jobs):
    job = jobs.submit(
        code=CRASHES_ON_ONE_NODE,
        workers=2,
        scalingConfig={"placementStrategy": "SPREAD"},
        runConfig={"failureConfig": {"maxFailures": 3}},
    )
    status = job.wait(state="Running", attempt=4)
    assert [node["name"] for node in status["avoidedNodes"]] == ["node2"]
    assert len({attempt["rank"] for attempt in status["history"][:3]}) == 2
    jobs.signal("finish")
    job.wait(state="Finished")


@contextlib.contextmanager
def with_condition(node):
    def patch(**condition):
        body = json.dumps({"status": {"conditions": [{"type": "GpuUnhealthy", **condition}]}})
        kubectl("patch", "node", node, "--subresource=status", "-p", body)

    patch(status="True")
    try:
        yield
    finally:
        patch(**{"$patch": "delete"})


@contextlib.contextmanager
def with_taint(node, key="example.com/gpu-unhealthy"):
    kubectl("taint", "node", node, f"{key}:NoSchedule")
    try:
        yield
    finally:
        kubectl("taint", "node", node, f"{key}-")


@contextlib.contextmanager
def with_silent_kubelet(node):
    """Its pods run on, and their agents still answer the operator."""
    address = kubectl("get", "node", node, "-o", "jsonpath={.status.addresses[0].address}")
    try:
        with dropping("INPUT", "--source", address, "--protocol", "tcp", "--dport", "6443"):
            yield
    finally:
        wait_for_kubelet(node)


def stepper(jobs, strategy):
    job = jobs.submit(
        code=STEPPER,
        workers=2,
        trainLoopConfig={},
        scalingConfig={"placementStrategy": strategy},
        runConfig={"name": "run", "storagePath": "/shared"},
    )
    job.wait(lambda status: status.get("checkpoint"), state="Running")
    return job


def finish(jobs, job):
    jobs.signal("finish")
    assert job.wait(state="Finished")["failures"] == NO_FAILURES
    steps = [int(line) for line in (jobs.shared / "steps-0").read_text().split()]
    assert steps == list(range(1, len(steps) + 1)), "a step was repeated"


@pytest.mark.parametrize(
    ("sick", "strategy"), [(with_condition, "SPREAD"), (with_taint, "STRICT_PACK")]
)
def test_an_unhealthy_node_is_left_at_no_cost(jobs, sick, strategy):
    job = stepper(jobs, strategy)
    node = job.nodes()[0]
    with sick(node):
        status = job.wait(state="Running", attempt=2)
        assert [entry["name"] for entry in status["avoidedNodes"]] == [node]
        wait_until(lambda: node not in job.nodes(), job.describe)
    job.wait(avoidedNodes=None)
    finish(jobs, job)


@pytest.mark.timeout(600)  # the node is Unknown after a minute, and is then given two more
def test_a_node_whose_kubelet_stays_silent_is_left_in_one_move(jobs):
    job = stepper(jobs, "SPREAD")
    with with_silent_kubelet("node2"):
        wait_until(lambda: job.status.get("avoidedNodes"), job.describe, timeout=300)
        status = job.wait(state="Running", attempt=2)
        assert [(node["name"], node.get("leaving")) for node in status["avoidedNodes"]] == [
            ("node2", None)
        ]
    job.wait(avoidedNodes=None)
    assert set(job.nodes()) == {"node1"}
    finish(jobs, job)
    assert job.status["attempt"] == 2


def test_a_job_with_nowhere_to_go_trains_on(jobs):
    job = stepper(jobs, "STRICT_SPREAD")
    with with_taint("node1", "node.example.com/reserved"), with_taint("node2"):
        status = job.wait_for_message("cannot be scheduled")
        assert "leaving node2" in status["message"]
        assert [entry["name"] for entry in status["avoidedNodes"]] == ["node2"]
        finish(jobs, job)
    assert job.status["attempt"] == 1
