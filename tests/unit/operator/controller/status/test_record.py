"""History, restarts by cause, recovery time and goodput."""

import dataclasses
import datetime

import pytest

from tests.unit.operator.controller.world import (
    EPOCH,
    NODE_LOST,
    OOM_KILLED,
    Replicated,
    World,
    started,
)
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.api.status import Status


def save(world, name):
    progress = Progress(reports=1, checkpoint=CheckpointSummary(path=f"/run/{name}"))
    world.tell(world.name(0), progress=progress)
    return world.settle()


def seconds(world):
    """Productive, lost and elapsed."""
    now = world.status.goodput.at(world.now)
    return pytest.approx((now.productive_seconds, now.lost_seconds, now.elapsed_seconds), abs=0.01)


def endings(world):
    return [entry.reason for entry in world.status.history]


def restarted(**fields):
    """It saves at step 60 and fails at step 85."""
    world = started(maxFailures=-1)
    world.train(85, saved=60, **fields)
    world.fail(1)
    world.settle()
    return world


def test_the_first_wait_for_pods_is_free_but_not_the_start_up_and_passing_time_writes_nothing():
    world = World()
    assert world.wait(100).goodput is None
    running = world.start()
    assert world.wait(30) == running
    assert (running.goodput, running.progress) == (None, None)
    training = world.train(10)
    assert world.wait(10) == training
    assert (training.goodput.ratio(world.now), seconds(world)) == (0.4, (20, 0, 50))
    world.take_steps(0, resting=True)
    resting = world.settle()
    assert world.wait(950) == resting
    assert seconds(world) == (10, 0, 1000)


def test_a_fault_costs_the_steps_since_the_checkpoint_and_the_time_to_the_next_step():
    world = started()
    world.wait(60)
    world.take_steps(60, saved=60)
    save(world, "a")
    assert world.train(25).goodput.unsaved_seconds == 25
    world.lose(world.name(1), NODE_LOST)
    assert world.wait(10).recovery.since == EPOCH + datetime.timedelta(seconds=85)
    world.start()
    assert world.wait(5).recovery.since
    status = world.train(20, start=60)
    assert (status.goodput.ratio(world.now), seconds(world)) == (2 / 3, (80, 25, 120))
    assert status.recovery.to_json() == {"count": 1, "totalSeconds": 16, "lastSeconds": 16}
    assert (status.restarts, endings(world)) == ({"NodeLost": 1}, ["NodeLost", None])
    assert (status.history[0].rank, status.progress.step) == (1, 80)
    assert "attempt 2, resumed at step 60" in status.message
    assert save(world, "a").checkpoint.time == EPOCH + datetime.timedelta(seconds=60)
    world.train(30)
    world.succeed()
    world.wait(500)
    assert (seconds(world), endings(world)) == ((110, 25, 150), ["NodeLost", "Finished"])


@pytest.mark.parametrize(
    ("resumed", "lost", "step"),
    [
        ({"start": 0}, 85, 10),
        ({"start": 40}, 45, 50),
        ({"start": None, "weights": "other"}, 25, 70),  # SGD, from its last save
        ({"start": None, "weights": "pretrained"}, 85, 10),
        ({"start": 60, "loop": "train-with_resume-1"}, 25, 70),
        ({"start": 0, "loop": "another-0-1"}, 0, 10),
    ],
)
def test_the_steps_that_a_restart_repeats_are_lost(resumed, lost, step):
    world = restarted(start=None, weights="pretrained")
    assert world.train(10, **resumed).progress.step == step
    assert seconds(world) == (95 - lost, lost, 95)


def test_each_training_call_loses_only_its_own_steps():
    world = started(maxFailures=1)
    world.train(100, source="adapter")
    world.train(50, source="adapter", loop="train-0-2")
    world.fail(1)
    world.train(20, source="adapter", start=80)
    world.train(10, source="adapter", loop="train-0-2", start=40)
    assert seconds(world) == (150, 30, 180)


def test_a_loop_that_skips_its_finished_stages_has_not_lost_them():
    world = started(maxFailures=1)
    world.train(100)
    world.train(50, loop="train-0-2")
    world.fail(1)
    world.train(10, start=40)
    assert seconds(world) == (150, 10, 160)


@pytest.mark.parametrize(("workers", "lost"), [(1, 0), (2, 3)])
def test_steps_that_rank_0_took_untold_are_not_missed(workers, lost):
    world = started(workers)
    world.train(50)
    world.wait(10)
    world.vanish(world.name(0))
    world.take_steps(10)
    world.start()
    world.train(10, start=57)
    assert seconds(world) == (67, lost, 70)


def test_a_job_that_fails_loses_what_it_has_not_saved():
    world = started()
    world.train(40, saved=30)
    world.fail(1)
    world.wait(100)
    assert seconds(world) == (30, 10, 40)


@pytest.mark.parametrize(
    "steps", [None, {"source": "report", "step_s": 0}, {"hidden": True}], ids=str
)
def test_without_steps_to_see_there_is_no_figure(steps):
    world = started()
    for _ in range(2):
        world.wait(40)
        if steps:
            world.take_steps(1, **steps)
        world.vanish(world.name(1))
        assert world.wait(5).recovery.since
        status = world.start()
        assert (status.goodput, status.recovery, status.progress) == (None, None, None)


def test_reports_stand_in_for_steps_but_are_not_shown_as_such():
    world = restarted(source="report")
    status = world.train(10, source="report", start=60)
    assert (seconds(world), status.recovery.last_seconds) == ((70, 25, 95), 1)
    assert status.progress is None


def test_the_figures_that_the_first_release_stored_are_read_and_dropped_while_the_job_runs():
    world = started()
    stored = world.status.to_json()
    del stored["controller"]["ledger"]
    stored["goodput"] = {"productiveSeconds": 9, "elapsedSeconds": 9, "time": EPOCH, "rate": 1}
    stored["recovery"] = {"count": 1, "totalSeconds": 0.1, "lastSeconds": 0.1}
    world.job = dataclasses.replace(world.job, status=Status.model_validate(stored))
    status = world.wait(5)
    assert (status.goodput, status.recovery.count, status.recovery.last_seconds) == (None, 1, None)
    ended = Status.model_validate(stored | {"state": "Finished"})
    world.job = dataclasses.replace(world.job, status=ended)
    assert world.settle().goodput == ended.goodput


def test_a_suspension_and_the_wait_after_it_are_free():
    world = started()
    world.edit(suspend=True)
    world.train(10, saved=10)
    world.reach_checkpoint()
    world.wait(1000)
    world.edit(suspend=False)
    world.wait(100)
    world.start()
    status = world.train(10, start=10)
    assert (seconds(world), endings(world)) == ((20, 0, 20), ["Suspended", None])
    assert (status.restarts, status.recovery) == (None, None)


def test_a_resize_is_a_restart_but_no_recovery():
    world = started(4)
    world.resize(2)
    world.train(10, saved=10)
    world.reach_checkpoint()
    status = world.train(10, start=10)
    assert [(each.workers, each.reason) for each in status.history] == [(4, "Resized"), (2, None)]
    assert (status.restarts, status.recovery, seconds(world)) == ({"Resize": 1}, None, (20, 0, 20))


def test_the_save_of_a_drain_is_part_of_the_recovery():
    world = started()
    world.train(10)
    world.evict(world.name(1))
    world.train(1, saved=11)
    world.wait(7)
    world.reach_checkpoint()
    world.settle()
    world.start()
    assert world.train(5, start=11).recovery.last_seconds == 8


def test_the_time_of_a_hang_is_not_productive():
    world = started(maxFailures=1, hangTimeoutS=100)
    world.train(50)
    world.wait(2)  # before an agent calls it quiet
    world.go_quiet(0, 1)
    assert world.wait(98).restarts == {"Hang": 1}
    assert world.train(10, start=50).recovery.last_seconds == 101
    assert seconds(world) == (60, 0, 160)


def test_a_hang_begins_no_earlier_than_the_last_step():
    world = started(maxFailures=1, hangTimeoutS=100)
    world.go_quiet(0, 1)
    world.train(50)
    assert world.wait(48).restarts == {"Hang": 1}
    assert world.train(10, start=50).recovery.last_seconds == 49


@pytest.mark.parametrize("skew_s", [0, -3600, 3600])
@pytest.mark.parametrize(
    ("told", "struck"), [(20, 20), (-5, 80), (81, 80), (1e300, 80), (float("nan"), 80)]
)
def test_a_failure_that_no_operator_saw_counts_from_when_it_happened(told, struck, skew_s):
    world = started(maxFailures=1)
    world.train(20, skew_s=skew_s)
    world.now += datetime.timedelta(seconds=60)
    world.fail(1, time=EPOCH.timestamp() + told + skew_s)
    assert world.train(10, start=20, skew_s=skew_s).recovery.last_seconds == 81 - struck
    assert seconds(world) == (30, 0, 90)


def test_a_replica_group_costs_its_share_until_it_is_in_step_and_no_work():
    world = Replicated(groups=4)
    world.train(100)
    world.lose(world.name(2), OOM_KILLED)
    world.train(12)
    world.start()
    world.train(8)
    status = world.heal(2)
    assert (seconds(world), status.recovery.last_seconds) == ((115, 0, 120), 20)
    assert (status.restarts, endings(world)) == ({"OOMKilled": 1}, ["OOMKilled", None])
    assert status.history[0].message.startswith("Replica group 2 was replaced: pod ")


def test_the_count_goes_on_when_every_replica_group_has_been_replaced_in_turn():
    world = Replicated(groups=2)
    world.train(100)
    for slot in (0, 1):
        world.fail(slot)
        world.settle()
        world.heal(slot)
        status = world.train(10, start=None) if slot == 0 else world.train(10)
    assert (seconds(world), status.progress.step) == ((120, 0, 120), 120)


def test_an_agents_messages_neither_become_a_cause_nor_swell_the_history():
    world = started(maxFailures=-1)
    for number in range(25):
        world.fail(1, summary="x" * 5000, reason=f"Made{number}", detail="trace\n" * 500)
        world.start()
    status = world.status
    assert [entry.attempt for entry in status.history] == [1, *range(18, 27)]
    assert status.restarts == {"OtherFailure": 25}
    assert sum(len(entry.model_dump_json()) for entry in status.history) < 4000


@pytest.mark.parametrize("make", [started, Replicated])
def test_a_urls_credentials_reach_no_part_of_the_status(make):
    world = make(maxFailures=1)
    url = "https://me:hunter2@example.com/data?sig=hunter2"
    world.fail(1, summary=f"cannot read {url}", detail=url)
    stored = world.settle().model_dump_json()
    assert "https://example.com/data" in stored
    assert "hunter2" not in stored
