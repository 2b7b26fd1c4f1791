import dataclasses

import pytest

from tests.unit.operator.callbacks.test_metrics import Leader, follow
from tests.unit.operator.controller.world import EVICTED, World
from trainshed.protocol.messages import CheckpointSummary, Files, Progress, WorkDir
from trainshed.protocol.pace import Pace
from trainshed_operator.callbacks import events
from trainshed_operator.controller.core.hooks import Hook


def job(spares=1, **failure_config):
    world = World(4, **failure_config)
    world.edit(scalingConfig={"sparePods": spares})
    world.start()
    world.boot_all()
    world.settle()
    return world


def node(world, slot):
    return world.pods[world.name(slot)].node


def train(world, *slow, seconds=5, by=1.3, drains="step"):
    """Each step takes as long as its slowest rank."""
    world.wait(seconds)
    world.take_steps(seconds)
    for rank in range(4):
        own_s, steps = by if rank in slow else 1, world.agents[world.name(rank)].state.steps
        times = dict.fromkeys(("own_s", "low_s", "high_s", "best_s"), own_s)
        pace = Pace(rank=rank, role="all", step=9, steps=30, model_s=0, wait_s=by - own_s, **times)
        paces = [dataclasses.replace(pace, drains=drains)]
        world.tell(world.name(rank), steps=dataclasses.replace(steps, paces=paces))
    return world.settle()


def move(world, rank):
    train(world, rank)
    assert train(world, rank, seconds=15).drain.reason == "Move"
    world.reach_checkpoint()
    world.settle()
    world.boot_all()
    return world.wait(1)


def report_checkpoint(world):
    world.tell(world.name(0), progress=Progress(checkpoint=CheckpointSummary(path="runs/1")))


def avoided(world):
    return [entry.name for entry in world.status.avoided_nodes or ()]


def test_a_slow_rank_is_shown_until_it_recovers_and_the_wait_for_it_is_counted():
    world = job(spares=0)
    assert "slowRanks" not in train(world).to_json()
    [slow] = train(world, 2).slow_ranks
    assert (slow.rank, slow.node, slow.pod) == (2, node(world, 2), world.name(2))
    assert slow.percent_slower == 30
    assert "no sparePods" in slow.message
    assert f"rank 2 on node {slow.node} is 30% slower" in world.status.message

    waited_s = world.status.controller.slow_wait.seconds
    assert train(world, 2, seconds=100, by=1.32).slow_ranks == [slow]
    assert world.status.controller.slow_wait.seconds == pytest.approx(waited_s + 32)
    at_rest = world.status
    assert world.wait(600) == at_rest

    assert not train(world).slow_ranks
    assert train(world).controller.slow_wait.seconds == pytest.approx(waited_s + 32)
    assert (world.status.attempt, avoided(world)) == (1, [])


def test_a_new_operator_keeps_the_name_until_it_has_heard_from_the_pods():
    world = job(spares=0)
    named = train(world, 2).slow_ranks
    world.agents = {name: dataclasses.replace(a, state=None) for name, a in world.agents.items()}
    assert world.settle().slow_ranks == named


def test_each_naming_has_one_event_and_a_series_while_it_lasts():
    world, posted, leader = job(spares=0), [], Leader()
    leader.factories.append(lambda context: events.EventsCallback(context, posted.append))
    dispatcher = leader.adopt(world)
    for slow in [(2,), (2,), (), (2,)]:
        train(world, *slow)
        follow(dispatcher, world)
        dispatcher.fire([Hook.AFTER_STATE_UPDATE], world.job, [], world.status.state)
        series = leader.scrape().get(("slow_rank_ratio", node(world, 2), "2"))
        assert series == (1.3 if slow else None)
    assert [event.reason for event in posted] == ["SlowRank"] * 2
    assert len({event.name for event in posted}) == 2
    assert f"Rank 2 on node {node(world, 2)} is 30% slower" in posted[0].message


def test_with_a_spare_the_job_leaves_the_node_and_is_charged_nothing():
    world = job()
    slow_node = node(world, 2)
    status = move(world, 2)
    assert (status.state, status.attempt, status.slow_ranks) == ("Running", 2, None)
    assert slow_node not in {node(world, slot) for slot in range(4)}
    assert not any(count for _, count in status.failures)
    train(world, seconds=100)
    assert avoided(world) == [slow_node]


def wants_to_move_with_its_spare_on_the_slow_node():
    world = job()
    [spare] = [name for name, pod in world.pods.items() if pod.slot is None]
    world.change(spare, node=node(world, 2))
    train(world, 2)
    train(world, 2, seconds=15)
    assert len(world.unplaced()) == 1
    return world, spare


def test_a_spare_on_the_slow_node_serves_until_there_is_room_elsewhere():
    world, spare = wants_to_move_with_its_spare_on_the_slow_node()
    world.turn_down()
    assert not train(world, 2, seconds=600).drain
    world.lose(world.name(0), EVICTED)
    status = world.wait(120)
    assert (status.state, status.attempt, world.name(0)) == ("Running", 2, spare)


def test_a_spare_on_the_slow_node_goes_with_the_move():
    world, _ = wants_to_move_with_its_spare_on_the_slow_node()
    slow_node = node(world, 2)
    world.boot_all()
    assert train(world, 2).drain.reason == "Move"
    world.reach_checkpoint()
    world.settle()
    world.boot_all()
    assert (world.wait(1).attempt, len(world.pods)) == (2, 5)
    assert slow_node not in {pod.node for pod in world.pods.values()}


def test_replacements_that_are_put_on_the_slow_node_do_not_multiply():
    world, _ = wants_to_move_with_its_spare_on_the_slow_node()
    for _ in range(3):
        world.boot_all(node(world, 2))
        assert not train(world, 2, seconds=100).drain
    assert len(world.created) == 6


def test_slowness_that_follows_the_rank_clears_the_node_and_ends_the_moves():
    world = job()
    move(world, 2)
    for _ in range(3):
        status = train(world, 2, seconds=100)
    assert (status.attempt, status.drain, avoided(world)) == (2, None, [])
    assert "has followed" in status.slow_ranks[0].message


def test_a_move_that_waits_for_a_checkpoint_is_taken_back_when_the_rank_recovers():
    world = job()
    report_checkpoint(world)
    train(world, 2, drains="checkpoint")
    assert train(world, 2, seconds=15, drains="checkpoint").drain.reason == "Move"
    status = train(world, drains="checkpoint")
    assert (status.attempt, status.drain, avoided(world)) == (1, None, [])
    assert not status.controller.slow_moves


@pytest.mark.parametrize(
    ("drains", "has_checkpoint", "config", "why"),
    [
        (None, True, {}, "could lose steps"),
        ("signal", True, {}, "could lose steps"),
        ("checkpoint", False, {}, "could lose steps"),
        ("checkpoint", True, {"drainTimeoutS": 60}, "drainTimeoutS"),
    ],
)
def test_a_job_that_could_lose_steps_stays(drains, has_checkpoint, config, why):
    world = job(**config)
    if has_checkpoint:
        report_checkpoint(world)
    for _ in range(3):
        status = train(world, 2, seconds=100, drains=drains)
    assert (status.attempt, status.drain, avoided(world)) == (1, None, [])
    assert why in status.slow_ranks[0].message


def test_a_job_stays_with_files_that_only_its_pods_have():
    world = job()
    world.tell(world.name(2), work_dir=WorkDir(unsaved=Files(count=1)))
    train(world, 2)
    assert "files" in train(world, 2, seconds=100).slow_ranks[0].message
    assert not world.status.drain
