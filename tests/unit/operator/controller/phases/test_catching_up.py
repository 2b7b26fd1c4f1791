"""The status goes back to an earlier one, while the pods run on."""

import contextlib

import pytest

from tests.unit.operator.controller.world import Replicated, World, started
from trainshed_operator.api.status import Phase


@contextlib.contextmanager
def restored_afterwards(world):
    snapshot = world.job
    yield
    world.job, world.watched_since = snapshot, world.now


def fail_twice(world):
    for summary in ("raised A", "raised B"):
        world.fail(0, summary)
        world.settle()


def attempts(world):
    return [world.agents[name].state.attempt for name in world.pods]


def test_workers_in_a_later_attempt_train_on_and_finish():
    world = started(maxFailures=2)
    with restored_afterwards(world):
        fail_twice(world)
    status = world.settle()
    assert (status.state, status.attempt, attempts(world)) == ("Running", 3, [3, 3])
    assert [(each.attempt, each.reason) for each in status.history] == [(1, "Restored"), (3, None)]
    world.succeed()
    assert world.settle().state == "Finished"


@pytest.mark.parametrize(
    "phase", ["Launching", "Training", "Stopping", "Stopped", "Closing", "Selecting", "Placing"]
)
def test_from_any_phase_the_job_ends_up_running_what_its_agents_run(phase):
    world, snapshots = World(maxFailures=9), {}
    world.settle()
    world.boot_all()
    for _ in range(30):
        snapshots.setdefault(world.status.controller.phase, world.job)
        world.act(world.write())
        if (world.status.state, world.status.attempt) == ("Running", 1):
            world.fail(0, "raised first")
    for name in world.pods:
        world.tell(name, attempt=4)

    world.job = snapshots[phase]
    status = world.wait(1)
    assert (status.state, attempts(world)) == ("Running", [status.attempt] * 2)
    assert status.attempt == (5 if phase == Phase.STOPPING else 4)
    assert status.failures == snapshots[phase].status.failures
    world.succeed()
    assert world.settle().state == "Finished"


def test_a_group_that_is_split_between_attempts_starts_over_at_no_charge():
    world = started(maxFailures=0)
    world.tell(world.name(0), attempt=4)
    status = world.wait(1)
    assert (status.state, attempts(world)) == ("Running", [5, 5])
    assert not any(status.failures.to_json().values())


def test_an_attempt_that_storage_shuts_out_is_followed_by_a_later_one():
    world = started(maxFailures=0)
    world.fail(0, reason="RunSuperseded", permanent=True, later_attempt=7)
    status = world.wait(1)
    assert (status.state, attempts(world), status.last_failure) == ("Running", [8, 8], None)


def test_replica_groups_start_over_together_above_any_term():
    world = Replicated()
    with restored_afterwards(world):
        world.fail(1)
        world.wait(5)
        assert world.running() == [1, 2, 1]
    assert world.wait(1).state == "Running"
    assert world.running() == [4, 4, 4]
    assert world.order(0).lighthouse.term == 4


def test_an_abort_reaches_agents_that_are_ahead():
    world = started(maxFailures=2)
    with restored_afterwards(world):
        fail_twice(world)
    world.edit(abort=True)
    assert (world.settle().state, world.status.attempt) == ("Aborted", 3)
