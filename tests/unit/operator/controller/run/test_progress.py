import pytest

from tests.unit.operator.controller.world import World
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.api.status import State


def report(world, **fields):
    world.tell(world.name(0), progress=Progress(**fields))
    return world.settle()


def test_progress_is_written_at_a_bounded_rate_but_is_final_at_the_end():
    world = World()
    world.start()
    assert report(world, reports=1, metrics={"loss": "3"}).metrics == {"loss": "3"}
    assert report(world, reports=2, metrics={"loss": "2"}).reports == 1
    world.now = world.wake_at
    assert world.settle().reports == 2
    report(world, reports=3, return_value="0")
    world.succeed()
    status = world.settle()
    assert (status.state, status.reports, status.return_value) == (State.FINISHED, 3, 0)


def test_the_checkpoint_stays_in_the_status_through_a_restart():
    world = World(maxFailures=1)
    world.start()
    report(world, checkpoint=CheckpointSummary(path="/run/a"))
    world.fail(1)
    world.settle()
    status = report(world, run_path="/run")
    assert (status.attempt, status.checkpoint.path) == (2, "/run/a")


@pytest.mark.parametrize(("in_spec", "state"), [(None, State.RUNNING), (0, State.ERRORED)])
def test_a_scripts_failure_limit_applies_where_the_spec_is_silent(in_spec, state):
    world = World(maxFailures=in_spec)
    world.start()
    world.tell(world.name(0), progress=Progress(failure_limits={"max_failures": 1}))
    world.fail(1)
    assert world.settle().state is state


def test_the_workers_warning_comes_and_goes():
    world = World()
    world.start()
    assert report(world, warning="report() waits for rank 1").message.endswith("for rank 1")
    assert report(world).reason == "Running"
