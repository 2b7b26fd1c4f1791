"""History, restarts by cause, recovery time and goodput."""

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


def test_the_first_wait_for_pods_is_free_and_passing_time_writes_nothing():
    world = World()
    assert world.wait(100).goodput is None
    running = world.start()
    assert running.goodput.ratio(world.now) is None
    world.wait(1000)
    assert world.settle() == running
    assert (running.goodput.ratio(world.now), seconds(world)) == (1, (1000, 0, 1000))


def test_a_fault_costs_the_work_since_the_checkpoint_and_the_recovery():
    world = started()
    world.wait(60)
    save(world, "a")
    world.wait(25)
    world.lose(world.name(1), NODE_LOST)
    assert world.wait(15).recovery.since == EPOCH + datetime.timedelta(seconds=85)
    status = world.start()
    assert (status.goodput.ratio(world.now), seconds(world)) == (0.6, (60, 25, 100))
    assert status.recovery.to_json() == {"count": 1, "totalSeconds": 15, "lastSeconds": 15}
    assert (status.restarts, endings(world)) == ({"NodeLost": 1}, ["NodeLost", None])
    assert status.history[0].rank == 1
    assert save(world, "a").checkpoint.time == EPOCH + datetime.timedelta(seconds=60)
    world.wait(50)
    world.succeed()
    world.wait(500)
    assert (seconds(world), endings(world)) == ((110, 25, 150), ["NodeLost", "Finished"])


@pytest.mark.parametrize(("reports", "expected"), [(0, (40, 0, 40)), (3, (0, 40, 40))])
def test_only_a_program_that_reports_is_known_to_lose_work(reports, expected):
    world = started(maxFailures=1)
    world.tell(world.name(0), progress=Progress(reports=reports))
    world.wait(40)
    world.fail(1)
    world.settle()
    assert seconds(world) == expected


def test_a_suspension_and_the_wait_after_it_are_free():
    world = started()
    world.edit(suspend=True)
    world.wait(10)
    save(world, "a")
    world.reach_checkpoint()
    world.wait(1000)
    world.edit(suspend=False)
    world.wait(100)
    status = world.start()
    assert (seconds(world), endings(world)) == ((10, 0, 10), ["Suspended", None])
    assert (status.restarts, status.recovery) == (None, None)


def test_a_resize_is_a_restart_but_no_recovery():
    world = started(4)
    world.resize(2)
    world.wait(10)
    save(world, "a")
    world.reach_checkpoint()
    status = world.wait(10)
    assert [(each.workers, each.reason) for each in status.history] == [(4, "Resized"), (2, None)]
    assert (status.restarts, status.recovery, seconds(world)) == ({"Resize": 1}, None, (20, 0, 20))


def test_the_time_of_a_hang_is_not_productive():
    world = started(maxFailures=1, hangTimeoutS=100)
    world.wait(50)
    world.go_quiet(0, 1)
    status = world.wait(100)
    assert status.restarts == {"Hang": 1}
    assert status.recovery.last_seconds == 100
    assert seconds(world) == (50, 0, 150)


@pytest.mark.parametrize(
    ("told", "productive"), [(20, 20), (-5, 80), (81, 80), (1e300, 80), (float("nan"), 80)]
)
def test_a_failure_that_no_operator_saw_counts_from_when_it_happened(told, productive):
    world = started(maxFailures=1)
    world.now += datetime.timedelta(seconds=80)
    world.fail(1, time=EPOCH.timestamp() + told)
    assert world.settle().recovery.last_seconds == 80 - productive
    assert seconds(world) == (productive, 0, 80)


def test_a_replica_group_costs_its_share_until_it_is_in_step_and_no_work():
    world = Replicated(groups=4)
    world.tell(world.name(0), progress=Progress(reports=1, term=1))
    world.wait(100)
    world.lose(world.name(2), OOM_KILLED)
    world.wait(12)
    world.start()
    world.wait(8)
    status = world.heal(2)
    assert (seconds(world), status.recovery.last_seconds) == ((115, 0, 120), 20)
    assert (status.restarts, endings(world)) == ({"OOMKilled": 1}, ["OOMKilled", None])
    assert status.history[0].message.startswith("Replica group 2 was replaced: pod ")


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
