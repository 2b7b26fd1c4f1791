"""Where a job's time went, against the seconds that each test lets pass."""

import dataclasses
import datetime

import pytest

from tests.unit.operator.controller.scaling import test_slow_nodes
from tests.unit.operator.controller.world import (
    EPOCH,
    NODE_LOST,
    OOM_KILLED,
    Replicated,
    World,
    started,
)
from trainshed.protocol.steps import Saves
from trainshed_operator.api.status import Status
from trainshed_operator.controller.core.observation import Stage


def parts(world):
    """Those that are not zero."""
    status = Status.model_validate(world.status.to_json())
    found = status.time_use.parts(status.goodput, status.completion_time or world.now)
    return {name: round(seconds, 2) for name, seconds in found._asdict().items() if seconds > 0.01}


def save(world, seconds, **fields):
    """Rank 0 alone does."""
    world.wait(seconds)
    known = world.agents[world.name(0)].state.steps
    ended_at = world.now.timestamp()
    saves = Saves(seconds=known.saves.seconds + seconds, latest_s=seconds, ended_at=ended_at)
    steps = dataclasses.replace(known, saves=saves, saved=known.step, **fields)
    world.tell(world.name(0), steps=steps)
    world.settle()


def test_each_second_from_creation_to_the_end_is_in_one_part():
    world = World()
    world.job = dataclasses.replace(world.job, created="2029-12-31T23:59:00Z")
    world.wait(40)
    for name in world.pods:
        world.change(name, stage=Stage.STARTING, node=name, activity="is pulling its image")
    world.wait(30)
    world.start()
    world.wait(12)
    assert parts(world) == {"queueing": 100, "start_up": 30, "no_steps_seen": 12}
    world.train(60)
    save(world, 5)
    world.wait(9)  # an evaluation
    world.train(25)
    world.lose(world.name(1), NODE_LOST)
    world.wait(10)
    world.start()
    world.wait(6)
    world.train(40, start=60)
    save(world, 4)
    world.succeed()
    world.wait(500)
    assert parts(world) == {
        "queueing": 100,
        "start_up": 42,
        "steps": 100,
        "saves": 9,
        "recovery": 16,
        "repeated": 25,
        "other": 9,
    }
    goodput, recovery = world.status.goodput, world.status.recovery
    assert (goodput.productive_seconds, goodput.lost_seconds, recovery.total_seconds) == (
        100,
        25,
        17,
    )


def test_a_long_first_step_leaves_the_start_up_once_its_time_is_known():
    world = started()
    world.wait(20 + 600)
    world.take_steps(1, step_s=0, source="report")
    assert world.settle().goodput is None
    world.wait(600)
    world.take_steps(1, step_s=600, seconds=1200, source="report")
    world.settle()
    assert parts(world) == {"start_up": 20, "steps": 1200}


def test_the_save_of_an_eviction_counts_once_as_recovery():
    world = started()
    world.train(10)
    save(world, 3)
    world.evict(world.name(1))
    world.train(1)
    save(world, 7)
    world.reach_checkpoint()
    world.settle()
    world.start()
    world.wait(2)
    world.train(5, start=11)
    assert parts(world) == {"steps": 16, "saves": 3, "recovery": 9}


def test_a_suspension_and_a_resize_are_no_recovery():
    world = started(4)
    world.train(10)
    world.resize(2)
    world.settle()
    save(world, 3)
    world.reach_checkpoint()
    world.wait(6)
    world.train(10, start=10)
    world.edit(suspend=True)
    world.settle()
    save(world, 4)
    world.reach_checkpoint()
    world.wait(1000)
    world.edit(suspend=False)
    world.wait(100)
    world.start()
    world.wait(2)
    world.train(10, start=20)
    assert parts(world) == {
        "queueing": 100,
        "start_up": 8,
        "steps": 30,
        "saves": 7,
        "suspended": 1000,
    }


def test_a_hang_is_recovery_from_its_last_sign_of_life():
    world = started(maxFailures=1, hangTimeoutS=100)
    world.train(50, saved=50)
    world.go_quiet(0, 1)
    world.wait(98)
    world.train(10, start=50)
    assert parts(world) == {"steps": 60, "recovery": 98}


def test_a_blocked_clean_up_is_recovery_from_the_last_sign_of_life():
    world = started(maxFailures=1)
    world.train(50, saved=50)
    world.wait(2)
    world.go_quiet(0, 1)
    world.wait(28)
    world.tell(world.name(1), clean_up="blocked")
    world.settle()
    world.fail(1)
    world.train(10, start=50)
    assert parts(world) == {"steps": 60, "recovery": 30}


@pytest.mark.parametrize("steps", [None, {"hidden": True}], ids=str)
def test_time_whose_steps_cannot_be_seen_is_not_guessed_at(steps):
    world = started()
    for _ in range(2):
        if steps:
            world.train(1, **steps)
        world.wait(39 if steps else 40)
        world.vanish(world.name(1))
        world.wait(5)
        world.start()
    assert parts(world) == {"no_steps_seen": 80, "recovery": 10}


def test_an_attempt_that_no_operator_saw_is_divided_like_any_other():
    world = started(maxFailures=1)
    world.now += datetime.timedelta(seconds=7 + 20)
    world.take_steps(20, saved=15)
    world.fail(1, time=world.now.timestamp())
    world.now += datetime.timedelta(seconds=60)
    world.train(10, start=15)
    assert parts(world) == {"start_up": 7, "steps": 25, "recovery": 60, "repeated": 5}


def test_saves_that_only_rank_0_can_tell_from_steps_are_no_steps():
    world = started()
    world.wait(10 * (1 + 3))
    world.take_steps(10, step_s=4)
    known = world.agents[world.name(0)].state.steps
    own = {"count": 9, "step": 9, "seconds": 9, "step_s": 1, "saves": Saves(seconds=27)}
    world.tell(world.name(0), steps=dataclasses.replace(known, **own))
    assert world.settle().goodput.productive_seconds == 10
    assert parts(world)["saves"] == 27
    world.wait(1)
    world.take_steps(1, step_s=4)
    world.vanish(world.name(0))
    assert world.settle().goodput.productive_seconds == 11


def test_a_save_between_long_steps_takes_nothing_from_the_start_up():
    world = started()
    world.wait(30)
    world.train(1000, step_s=100)
    save(world, 20)
    assert parts(world) == {"start_up": 30, "steps": 1000, "saves": 20}
    world.wait(50)
    assert parts(world) == {"start_up": 30, "steps": 1050, "saves": 20}


def test_a_replica_group_that_is_away_recovers_at_its_share():
    world = Replicated(groups=4)
    world.train(100)
    world.lose(world.name(2), OOM_KILLED)
    world.train(12)
    world.start()
    world.train(8)
    world.heal(2)
    assert parts(world) == {"steps": 115, "recovery": 5}


def test_time_under_the_first_release_is_named_as_such_and_costs_a_job_at_rest_no_write():
    world = started()
    world.edit(suspend=True)
    world.settle()
    world.reach_checkpoint()
    world.wait(500)
    released = world.status.model_copy(update={"time_use": None})
    world.job = dataclasses.replace(world.job, status=released, created=EPOCH.isoformat())
    assert world.wait(100) == released
    world.edit(suspend=False)
    world.wait(30)
    world.start()
    world.train(10)
    assert parts(world) == {"unrecorded": 600, "queueing": 30, "steps": 10}


def test_the_wait_for_a_slow_rank_comes_out_of_the_steps_and_is_lost_with_them():
    world = test_slow_nodes.job(spares=0, maxFailures=1)
    world.train(100)
    for _ in range(2):
        test_slow_nodes.train(world, 2, seconds=50)
    waited_s = world.status.controller.slow_wait.seconds
    assert waited_s > 15
    assert parts(world) == pytest.approx({"steps": 200 - waited_s, "slow_ranks": waited_s})
    world.fail(1)
    world.train(10, start=100)
    kept_s = pytest.approx(waited_s / 2, rel=0.05)
    assert (parts(world)["slow_ranks"], parts(world)["repeated"]) == (kept_s, 100)
    assert sum(parts(world).values()) == pytest.approx(210)
