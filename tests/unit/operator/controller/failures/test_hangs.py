"""Workers that get nowhere, by their own fault or by that of storage."""

from tests.unit.operator.controller.world import started
from trainshed.protocol.messages import Progress
from trainshed_operator.api.status import Failures, State


def test_a_hang_needs_every_rank_to_be_quiet():
    world = started(hangTimeoutS=10)
    world.go_quiet(1)
    assert world.wait(1000).state is State.RUNNING
    world.go_quiet(0)
    assert world.wait(7).state is State.RUNNING
    status = world.wait(1)
    assert (status.last_failure.reason, status.failures) == ("Hang", Failures(worker=1))


def test_the_start_is_given_more_time_than_a_short_hang_timeout():
    world = started(hangTimeoutS=5)
    world.go_quiet(0, 1, progressed=False)
    assert world.wait(50).state is State.RUNNING
    assert world.wait(10).state is State.ERRORED


def test_the_rank_that_began_the_fewest_collectives_is_the_stuck_one():
    world = started(3)
    for slot, collectives in enumerate((8, 8, 7)):
        world.fail(slot, reason="Hang", collectives=collectives, time=slot)
    assert world.settle().last_failure.rank == 2


def test_without_a_timeout_the_silence_is_only_named():
    world = started()
    world.go_quiet(0, 1)
    status = world.wait(10_000)
    assert (status.state, status.reason) == (State.RUNNING, "NoProgress")


def test_any_pods_wait_for_storage_is_named_before_who_waits_for_that_pod():
    world = started()
    world.tell(world.name(0), progress=Progress(warning="report() has waited 60 s for rank 1"))
    world.tell(world.name(1), storage_problem="it does not answer")
    status = world.wait(600)
    assert (status.state, status.reason) == (State.RUNNING, "WaitingForStorage")
    assert status.message.endswith(f"{world.name(1)} is waiting for storage: it does not answer")


def test_a_failure_while_storage_is_away_restarts_and_spends_no_budget():
    world = started(maxFailures=0)
    world.fail(0, "raised OSError: Stale file handle", reason="StorageUnreachable")
    status = world.settle()
    assert (status.state, status.attempt, status.failures.worker) == (State.RUNNING, 2, 0)
    assert status.last_failure.reason == "StorageUnreachable"
