"""Who is named for a failure, and which failures count against a node."""

import pytest

from tests.unit.operator.controller.world import (
    ECC_ERROR,
    LAUNCH_FAILURE,
    OOM_KILLED,
    Replicated,
    started,
)

SEGFAULT = {"summary": "was killed by SIGSEGV", "reason": "Signal"}
STACK_OVERFLOW = {"summary": "raised AcceleratorError: CUDA error: hardware stack error"}
TIMEOUT = {"summary": "raised RuntimeError: Timed out", "collateral": True, "timed_out": True}


def restart(world):
    world.wait(29.9)
    world.now = world.status.controller.not_before or world.now
    assert world.start().state == "Running"


def suspicion(world):
    """Once the failure is judged. The next launch clears it."""
    for _ in range(10):
        world.act(world.write())
        if world.status.state == "Restarting":
            return world.status.controller.suspicion
        world.now = world.wake_at or world.now
    raise AssertionError(world.status.message)


def avoided(world):
    return [node.name for node in world.status.avoided_nodes or ()]


@pytest.mark.parametrize(
    "failure",
    [
        {"summary": "raised FileNotFoundError: [Errno 2] No such file or directory: 'ecc/a.bin'"},
        {"summary": "raised OutOfMemoryError: CUDA out of memory"},
        {"summary": "raised AcceleratorError: CUDA error: device-side assert triggered"},
        {"summary": "raised KeyError: 3", "detail": '    log("CUDA error", xid)\nKeyError: 3'},
        {"summary": "raised KeyError: 'xid'"},
        {"summary": "raised RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED"},
        {"summary": "exited with code 3", "reason": "ExitCode"},
        {"summary": "was killed by SIGKILL", "reason": "Signal"},
        {"summary": "raised DistBackendError: NCCL error: a peer exited", "collateral": True},
    ],
    ids=lambda failure: failure["summary"],
)
def test_a_programs_own_error_or_a_wait_changes_no_pod(failure):
    world = started(maxFailures=-1)
    pods = [world.name(0), world.name(1)]
    for _ in range(6):
        world.fail(1, **failure)
        assert suspicion(world) is None
        restart(world)
        assert avoided(world) == []
        assert [world.name(0), world.name(1)] == pods


def test_nor_does_it_in_a_replica_group():
    world = Replicated()
    for _ in range(5):
        world.fail(1)
        world.wait(30)
    assert (avoided(world), len(world.created)) == ([], 3)


def test_a_pod_that_outgrows_its_memory_leaves_its_node_in_good_standing():
    world = started(maxFailures=-1)
    for _ in range(4):
        world.lose(world.name(1), OOM_KILLED)
        world.wait(30)
        world.boot_all("the same")
        assert (world.settle().state, avoided(world)) == ("Running", [])


@pytest.mark.parametrize(
    "summary", [ECC_ERROR, "raised RuntimeError: Xid 79: GPU has fallen off the bus"]
)
def test_a_broken_device_costs_its_node_at_once(summary):
    world = started(maxFailures=1)
    kept, bad = world.name(0), world.pods[world.name(1)].node
    world.fail(1, summary)
    assert suspicion(world).nodes == [bad]
    restart(world)
    assert (avoided(world), world.name(0), len(world.created)) == ([bad], kept, 3)


@pytest.mark.parametrize("failure", [SEGFAULT, {"summary": LAUNCH_FAILURE}, STACK_OVERFLOW])
def test_a_failure_that_follows_its_rank_blames_no_node(failure):
    world = started(maxFailures=-1)
    holders = set()
    for _ in range(8):
        holders.add(world.name(1))
        world.fail(1, **failure)
        restart(world)
        assert (avoided(world), len(world.created)) == ([], 2)
    assert len(holders) == 2


def test_a_crash_that_stays_behind_blames_the_node():
    world = started(maxFailures=-1)
    bad = world.pods[world.name(1)].node
    for slot in (1, 1, 0):
        assert (avoided(world), world.pods[world.name(slot)].node) == ([], bad)
        world.fail(slot, **SEGFAULT)
        restart(world)
    assert avoided(world) == [bad]
    assert "although its ranks had moved" in world.status.avoided_nodes[0].reason


def test_a_crash_on_the_only_node_proves_nothing():
    world = started(1, maxFailures=-1)
    for _ in range(6):
        world.fail(0, **SEGFAULT)
        restart(world)
    assert len(world.created) == 1


def test_a_timeout_alone_is_called_a_symptom_and_names_no_one():
    world = started(maxFailures=1)
    world.fail(0, **TIMEOUT)
    assert suspicion(world).nodes == []
    failure = world.status.last_failure
    assert (failure.reason, failure.budget) == ("CollectiveTimeout", "worker")
    assert (failure.rank, failure.pod, failure.node) == (None, None, None)
    assert "only a symptom" in failure.message


def test_an_error_comes_before_an_earlier_timeout():
    world = started()
    world.fail(0, **TIMEOUT, time=1)
    world.fail(1, time=2)
    failure = world.settle().last_failure
    assert (failure.reason, failure.rank) == ("Exception", 1)


def test_a_blocked_clean_up_stops_the_attempt_once_no_other_is_at_work():
    world = started()
    world.tell(world.name(0), clean_up="working")
    world.tell(world.name(1), clean_up="blocked")
    assert world.wait(3600).controller.phase == "Training"
    world.tell(world.name(0), clean_up="blocked")
    world.write()
    assert world.status.controller.phase == "Stopping"
