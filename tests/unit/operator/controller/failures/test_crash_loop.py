"""Errors that repeat, and nodes that cannot be trusted."""

from tests.unit.operator.controller.world import LAUNCH_FAILURE, NODE_LOST, started
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.api.status import State


def test_the_same_error_backs_off_until_there_is_a_new_checkpoint():
    world = started(maxFailures=-1)
    delays = []
    for number, checkpoint in enumerate("aaaab"):
        progress = Progress(checkpoint=CheckpointSummary(path=checkpoint))
        world.tell(world.name(0), progress=progress)
        world.fail(number % 2, f"raised ValueError: batch {number}")
        if world.settle().state is State.RESTARTING:
            assert "times with no progress" in world.status.message
        delays.append((world.wake_at - world.now).total_seconds() if world.wake_at else 0)
        world.wait(delays[-1])
    assert delays == [0, 1, 2, 4, 0]


def test_a_node_where_three_failures_in_a_row_began_is_left():
    world = started(maxFailures=-1)
    kept, broken, bad = world.name(0), world.name(1), world.pods[world.name(1)].node
    for _ in range(3):
        assert not world.status.avoided_nodes
        world.fail([world.name(0), world.name(1)].index(broken), LAUNCH_FAILURE)
        world.wait(10)
    status = world.start()
    assert [node.name for node in status.avoided_nodes] == [bad]
    assert f"avoiding {bad}" in status.message
    assert (world.name(1), len(world.created)) == (kept, 3)


def test_an_error_that_follows_the_job_clears_the_node_that_it_left():
    world = started(1, maxFailures=-1)
    for _ in range(12):
        world.fail(0, LAUNCH_FAILURE)
        world.wait(29.9)
        world.now = world.status.controller.not_before or world.now
        world.start()
    assert (world.status.avoided_nodes, len(world.created)) == (None, 2)


def test_a_lost_node_is_avoided_until_a_pod_fits_nowhere_else():
    world = started()
    world.lose(world.name(1), NODE_LOST)
    assert world.wait(59).avoided_nodes[0].strict
    pending = world.name(1)
    assert not world.wait(1).avoided_nodes[0].strict
    assert world.name(1) != pending
