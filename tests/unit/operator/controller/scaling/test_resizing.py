"""Jobs whose size follows the room there is, and edits of the worker counts."""

import pytest

from tests.unit.operator.controller.world import (
    NODE_LOST,
    OOM_KILLED,
    START_TIMEOUT_S,
    World,
    started,
)
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.api.status import Budget, Failures, State
from trainshed_operator.controller import plan
from trainshed_operator.controller.core.observation import Loss, Refusal, Stage

WEDGED = Loss(Budget.WORKER, "WorkerUnkillable", "is wedged", blames_node=True)


def elastic(least, most, per_pod=1, **failure_config):
    world = World(per_pod=per_pod, **failure_config)
    world.resize(least, most)
    world.settle()
    return world


def make_room(world, pods):
    """This many of the waiting pods come up, and the scheduler turns the others down."""
    world.settle()
    for name in world.unplaced()[:pods]:
        world.boot(name, f"node of {name}")
    world.turn_down()
    return world.settle()


def running(size, least, most, **options):
    world = elastic(least, most, **options)
    make_room(world, size)
    status = world.wait(2 if size < most else 0)
    assert (status.state, status.workers) == (State.RUNNING, size)
    return world


def members(world):
    return [world.name(slot) for slot in range(world.status.controller.pods.count)]


def commit(world, path):
    world.tell(world.name(0), progress=Progress(checkpoint=CheckpointSummary(path=path)))


def test_pods_for_the_maximum_are_asked_for_and_stay_pending_while_the_job_trains():
    world = running(2, least=1, most=5)
    assert (len(world.unplaced()), len(world.created)) == (3, 5)
    status = world.wait(10 * START_TIMEOUT_S)
    assert (status.attempt, status.failures, len(world.created)) == (1, Failures(), 5)
    assert "waiting to grow to 5" in status.message
    assert "Insufficient gpu" in status.message


def test_with_room_for_all_it_starts_at_once():
    status = elastic(2, 8, per_pod=2).start()
    assert (status.state, status.workers) == (State.RUNNING, 8)


def test_pods_that_arrive_a_moment_later_join_the_first_attempt():
    world = elastic(1, 4)
    for name in list(world.pods):
        assert world.wait(5).attempt == 0
        world.boot(name)
    assert (world.settle().workers, world.status.attempt) == (4, 1)


def test_a_slow_pod_delays_the_start_only_so_long_and_is_kept_to_grow_into():
    world = elastic(1, 2)
    slow, quick = world.pods
    world.change(slow, stage=Stage.STARTING, node="a")
    world.boot(quick)
    assert world.wait(29).attempt == 0
    assert (world.wait(1).workers, members(world)) == (1, [quick])
    assert (world.pods[quick].slot, world.pods[slow].slot) == (0, None)


def test_a_minimum_of_zero_still_needs_a_pod():
    world = elastic(0, 4, per_pod=2)
    assert make_room(world, 0).message.startswith("0 of at least 1 pod ready")
    make_room(world, 1)
    assert world.wait(2).workers == 2


def test_below_its_minimum_it_waits_with_no_limit_unless_it_holds_part_of_a_group():
    world = elastic(2, 4)
    make_room(world, 0)
    assert world.wait(10 * START_TIMEOUT_S).failures == Failures()
    make_room(world, 1)
    assert world.wait(START_TIMEOUT_S - 1).state is State.SCHEDULING
    assert (world.wait(1).state, world.pods) == (State.RESCHEDULING, {})


def test_it_grows_after_the_interval_through_a_checkpoint_keeping_its_pods():
    world = running(2, least=1, most=4)
    before = members(world)
    assert "growing to 4 at 00:01:02 UTC" in make_room(world, 2).message
    assert world.wait(59).state is State.RUNNING
    assert world.wait(1).message.startswith("Going from 2 to 4 workers at the next checkpoint")
    world.reach_checkpoint()
    status = world.settle()
    assert (status.state, status.workers, status.failures) == (State.RUNNING, 4, Failures())
    assert (members(world)[:2], len(world.created)) == (before, 4)
    assert world.states[-3:] == ["Resizing", "Scheduling", "Running"]


def test_it_trains_on_until_the_new_pod_is_warm():
    world = running(1, least=1, most=2)
    [new] = world.unplaced()
    world.boot(new)
    world.tell(new, warming=True)
    assert world.wait(100).state is State.RUNNING
    world.tell(new, warming=False)
    assert world.settle().state is State.RESIZING


def test_one_resize_takes_in_pods_that_come_up_one_after_another():
    world = running(1, least=1, most=4)
    world.wait(100)
    first, second, _ = world.unplaced()
    world.change(second, stage=Stage.STARTING, node="b", obstacle=None)
    world.boot(first)
    assert world.wait(10).state is State.RUNNING
    world.boot(second)
    assert "from 1 to 3 workers" in world.settle().message


@pytest.mark.parametrize("slot", [0, 1, 2])
def test_after_a_loss_it_carries_on_smaller_at_once_and_asks_for_the_pod_again(slot):
    world = running(3, least=2, most=3)
    survivors = set(members(world)) - {world.name(slot)}
    world.lose(world.name(slot), NODE_LOST)
    status = world.settle()
    assert (status.state, status.workers) == (State.RUNNING, 2)
    assert (set(members(world)), status.failures) == (survivors, Failures(preemption=1))
    assert [world.pods[name].slot for name in members(world)] == [0, 1]
    assert len(world.unplaced()) == 1


@pytest.mark.parametrize(("loss", "strict"), [(NODE_LOST, False), (WEDGED, True)])
def test_it_may_grow_back_onto_a_lost_node_but_not_onto_a_faulty_one(loss, strict):
    world = running(2, least=1, most=2, maxFailures=1)
    world.lose(world.name(1), loss)
    make_room(world, 0)
    [excluding] = world.unplaced()
    assert world.wait(29).avoided_nodes[0].strict
    assert world.wait(1).avoided_nodes[0].strict == strict
    assert (world.unplaced() == [excluding], len(world.unplaced())) == (strict, 1)


def test_a_loss_that_leaves_too_few_waits_for_the_minimum_alone():
    world = running(2, least=2, most=4)
    world.lose(world.name(0), NODE_LOST)
    assert make_room(world, 0).state is State.SCHEDULING
    make_room(world, 1)
    assert (world.wait(2).state, world.status.workers) == (State.RUNNING, 2)


def test_a_restart_takes_in_the_pods_that_were_waiting_for_the_interval():
    world = running(1, least=1, most=3, maxFailures=1)
    make_room(world, 1)
    world.fail(0)
    assert (world.settle().workers, world.status.attempt) == (2, 2)


def test_room_that_goes_during_the_drain_costs_nothing():
    world = running(1, least=1, most=2)
    make_room(world, 1)
    assert world.wait(60).state is State.RESIZING
    world.vanish(world.created[-1])
    world.reach_checkpoint()
    status = world.settle()
    assert (status.state, status.workers, status.failures) == (State.RUNNING, 1, Failures())


def seconds_between_flaps(checkpointing):
    world, waits = running(1, least=1, most=2), []
    for flap in range(5):
        make_room(world, 1)
        if checkpointing:
            commit(world, f"checkpoint-{flap}")
        began = world.now
        while world.settle().state is State.RUNNING:
            world.now = world.wake_at
        waits.append((world.now - began).total_seconds())
        world.reach_checkpoint()
        assert world.settle().workers == 2
        world.vanish(world.name(1))
        assert world.settle().workers == 1
    return waits


def test_flapping_room_waits_ever_longer_until_the_job_has_a_new_checkpoint():
    assert seconds_between_flaps(checkpointing=False) == [60, 120, 240, 480, 960]
    assert seconds_between_flaps(checkpointing=True) == [60] * 5


def test_a_job_that_has_begun_to_finish_does_not_grow():
    world = running(2, least=1, most=3)
    world.succeed(1)
    make_room(world, 1)
    assert world.wait(100).state is State.RUNNING
    world.succeed(0)
    assert (world.settle().state, len(world.pods)) == (State.FINISHED, 2)


def test_a_quota_that_admits_the_minimum_starts_the_job_and_is_named():
    world = World()
    world.resize(2, 4)
    for _ in range(30):
        creations = [a for a in world.write() if isinstance(a, plan.CreatePod)]
        world.act(creations[: 3 - len(world.pods)])
        if any(action.name not in world.pods for action in creations):
            world.once = {"refusal": Refusal("exceeded quota", invalid=False)}
    world.start()
    status = world.wait(2)
    assert (status.state, status.workers, len(world.created)) == (State.RUNNING, 3, 3)
    assert status.message.endswith("refuses more pods: exceeded quota")
    world.wait(15)
    assert len(world.unplaced()) == 1


def test_a_failing_pod_to_grow_into_is_named_and_costs_no_budget():
    world = running(1, least=1, most=2)
    world.lose(world.unplaced()[0], OOM_KILLED)
    status = world.settle()
    assert (status.attempt, status.failures) == (1, Failures())
    assert "ran out of memory" in status.message


def test_spares_come_on_top_of_the_maximum():
    world = running(2, least=1, most=3)
    world.edit(scalingConfig={"sparePods": 1})
    make_room(world, 2)
    world.wait(60)
    world.reach_checkpoint()
    assert (world.settle().workers, world.status.spare_pods, len(world.pods)) == (3, 1, 4)


def test_a_larger_count_keeps_training_until_all_new_pods_are_there():
    world = started()
    world.resize(4)
    make_room(world, 1)
    assert (world.wait(100).state, world.status.workers) == (State.RUNNING, 2)
    assert make_room(world, 1).state is State.RESIZING
    world.reach_checkpoint()
    assert (world.settle().workers, world.status.failures, len(world.created)) == (4, Failures(), 4)


def test_part_of_a_larger_count_is_not_held_for_ever():
    world = started()
    world.resize(4)
    make_room(world, 0)
    world.wait(2 * START_TIMEOUT_S)
    make_room(world, 1)
    world.wait(START_TIMEOUT_S - 1)
    assert len(world.pods) == 4
    status = world.wait(1)
    assert (status.attempt, status.failures, len(world.pods)) == (1, Failures(), 2)


@pytest.mark.parametrize(("counts", "size"), [((2,), 2), ((1, 2), 2), ((1, 4), 4), ((4, 4), 4)])
def test_an_edit_does_not_wait_for_the_interval(counts, size):
    world = running(3, least=1, most=3)
    before = members(world)
    world.resize(*counts)
    assert world.start().state is State.RESIZING
    world.reach_checkpoint()
    status = world.settle()
    assert (status.workers, status.attempt, status.failures) == (size, 2, Failures())
    assert (members(world)[:3], len(world.pods)) == (before[:size], size)


def test_an_edit_that_the_size_satisfies_restarts_nothing():
    world = running(2, least=1, most=4)
    world.resize(2)
    assert (world.wait(100).attempt, len(world.pods)) == (1, 2)


def test_the_callbacks_hear_of_the_size_that_starts():
    world = running(3, least=1, most=4)
    decided = [hook for hook in world.hooks if "resize" in hook or "init_train" in hook]
    assert decided == ["before_controller_execute_resize_decision"] * 2 + [
        "before_init_train_context"
    ]


def test_the_status_of_a_thousand_elastic_pods_stays_small():
    world = running(1000, least=1, most=1024)
    assert len(world.status.model_dump_json(exclude_none=True)) < 20 << 10
