import pytest

from tests.unit.operator.controller.world import EVICTED, Replicated, World
from trainshed.protocol import gpus
from trainshed_operator.api.status import State
from trainshed_operator.workers.observing import pod_loss


def fail_on(world, node, code=gpus.EXIT_UNSUITED):
    """The attempt begins, and the pod's check then ends its agent."""
    world.wait(1)
    world.boot_all(node)
    world.settle()
    ended = {"exitCode": code, "message": str(gpus.NodeError(code, "the driver is too old"))}
    pod = {"metadata": {}, "spec": {"containers": []}, "status": {"phase": "Failed"}}
    world.lose(world.name(0), pod_loss.find(pod, ended))
    return world.settle()


def test_a_job_that_suits_no_node_ends_at_the_third():
    world = World(workers=1)
    assert [fail_on(world, node).state is State.ERRORED for node in "abc"] == [False, False, True]
    assert world.status.reason == "GpuUnsuited"
    assert "the driver is too old (3 nodes have been tried)" in world.status.message


def test_it_ends_when_it_comes_back_to_the_only_node():
    world = World(workers=1)
    fail_on(world, "a")
    world.turn_down()
    world.wait(61)
    assert "no other node would take it" in fail_on(world, "a").message
    assert world.status.state is State.ERRORED


def test_one_replica_groups_nodes_do_not_end_a_job_that_trains():
    world = Replicated()
    for node in "abcd":
        world.wait(30)
        fail_on(world, node)
    assert (world.status.state, world.running()[1:]) == (State.RUNNING, [1, 1])
    assert len(world.status.avoided_nodes) == 4


@pytest.mark.parametrize("code", [gpus.EXIT_BROKEN, gpus.EXIT_UNSUITED])
def test_broken_nodes_end_no_job_and_unsuited_ones_none_that_has_run(code):
    world = World(workers=1)
    if code == gpus.EXIT_UNSUITED:
        world.start()
        world.lose(world.name(0), EVICTED)
    for node in "abcd":
        status = fail_on(world, node, code)
    assert [node.name for node in status.avoided_nodes] == [*"abcd"]
    assert (status.failures.worker, status.failures.controller) == (0, 4)
    assert status.state is State.SCHEDULING
