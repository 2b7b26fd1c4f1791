"""Replacing some replica groups while the others train."""

import dataclasses

import pytest

from tests.unit.operator.controller.world import (
    EVICTED,
    LAUNCH_FAILURE,
    NODE_LOST,
    OOM_KILLED,
    START_TIMEOUT_S,
    Replicated,
    World,
)
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.callbacks import ReplicaGroupCallback, WorkerGroupCallback
from trainshed_operator.callbacks.dispatcher import Dispatcher
from trainshed_operator.controller import plan
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Refusal


def failures(world):
    return {budget: count for budget, count in world.status.failures if count}


def test_each_group_is_a_job_of_its_own_to_its_agents():
    world = Replicated(groups=2, pods=2, per_pod=2)
    places = [world.order(slot).assignment for slot in range(4)]
    assert [place.rank_offset + place.first_rank for place in places] == [0, 2, 4, 6]
    assert [(place.world_size, place.first_rank) for place in places] == [(4, 0), (4, 2)] * 2
    assert [place.leader_pod for place in places] == [world.name(slot) for slot in (0, 0, 2, 2)]
    assert {world.order(slot).lighthouse.pod for slot in range(4)} == {world.name(0)}


def test_a_job_without_torchft_has_no_trace_of_them():
    world = World()
    world.settle()
    world.boot_all()
    orders = [action.order for action in world.write() if isinstance(action, plan.SendOrder)]
    assert [(order.lighthouse, order.assignment.replica) for order in orders] == [(None, None)] * 2
    assert "replicas" not in world.status.to_json()["controller"]


@pytest.mark.parametrize("slot", [0, 3])
def test_only_the_failed_group_restarts_and_in_the_same_pods(slot):
    world = Replicated(pods=2)
    pods, lighthouse = list(world.created), world.order(5).lighthouse
    world.fail(slot)
    status = world.settle()
    assert world.running() == [2 if other // 2 == slot // 2 else 1 for other in range(6)]
    assert (world.created, world.states, world.order(5).lighthouse) == (pods, [], lighthouse)
    assert (failures(world), status.last_failure.rank) == ({"worker": 1}, slot)
    assert f"replica group {slot // 2} is catching up" in status.message
    assert world.order(slot).assignment.replica.returning
    assert world.hooks == [
        Hook.BEFORE_FAILURE_DECISION,
        Hook.BEFORE_REPLICA_GROUP_SHUTDOWN,
        Hook.BEFORE_INIT_REPLICA_CONTEXT,
        Hook.AFTER_REPLICA_GROUP_START,
    ]
    assert world.heal(slot).reason == "Running"


def test_the_lighthouse_moves_before_its_lost_pod_is_replaced():
    world = Replicated()
    world.lose(world.name(0), NODE_LOST)
    status = world.settle()
    assert world.running() == [0, 1, 1]
    assert (world.order(2).lighthouse.pod, world.order(2).lighthouse.term) == (world.name(1), 2)
    assert (failures(world), status.last_failure.rank) == ({"preemption": 1}, 0)

    assert not world.wait(60).avoided_nodes[0].strict
    world.change(world.name(0), obstacle="no node has a GPU")
    assert "no node has a GPU" in world.wait(3600).message
    world.start()
    assert (world.running(), world.states, failures(world)) == ([2, 1, 1], [], {"preemption": 1})
    assert world.order(0).lighthouse == world.order(2).lighthouse


def test_a_later_attempt_outranks_every_lighthouse_before_it():
    world = Replicated(groups=4)
    for slot in (0, 1, 2):
        world.lose(world.name(slot), EVICTED)
        world.settle()
    last = world.order(3).lighthouse.term
    world.fail(3)
    world.start()
    assert world.status.attempt >= world.order(3).lighthouse.term >= last == 4


def test_a_spare_takes_the_place_at_once():
    world = Replicated()
    world.edit(scalingConfig={"sparePods": 1})
    world.start()
    spare = world.created[-1]
    world.lose(world.name(1), OOM_KILLED)
    world.settle()
    assert (world.name(1), world.running()) == (spare, [1, 2, 1])


def test_a_silent_pod_of_a_failed_group_is_given_up():
    world = Replicated(groups=2, pods=2)
    silent = world.name(3)
    world.cut_off(silent)
    world.fail(2, "lost its connection to rank 1", "PeerLost", collateral=True)
    world.wait(15)
    world.start()
    assert (world.running(), failures(world)) == ([1, 1, 2, 2], {"preemption": 1})
    assert world.status.last_failure.pod == silent != world.name(3)


@pytest.mark.parametrize("heard_apart", [False, True])
def test_when_all_fail_they_restart_together_for_one_failure(heard_apart):
    world = Replicated(maxFailures=1)
    for slot in range(3):
        world.fail(slot)
        if heard_apart:
            world.settle()
    world.settle()
    assert (world.states, failures(world)) == (
        ["Restarting", "Scheduling", "Running"],
        {"worker": 1},
    )
    assert world.running() == [world.status.attempt] * 3
    assert not any(world.order(slot).assignment.replica.returning for slot in range(3))


def test_separate_failures_spend_the_budget():
    world = Replicated(maxFailures=1)
    world.fail(1)
    world.settle()
    world.heal(1)
    world.fail(2)
    assert (world.settle().state, failures(world)) == ("Errored", {"worker": 2})


def test_a_replacement_that_keeps_failing_backs_off_and_leaves_its_node():
    world = Replicated()
    first = world.name(1)
    world.fail(1, LAUNCH_FAILURE)
    world.settle()
    world.fail(1, LAUNCH_FAILURE)
    world.settle()
    assert (world.running(), failures(world)) == ([1, 0, 1], {"worker": 2})
    world.wait(1)
    world.fail(1, LAUNCH_FAILURE)
    world.wait(2)
    world.start()
    assert (world.running(), world.status.avoided_nodes[0].name) == ([1, 4, 1], f"node of {first}")


def test_refused_pods_are_asked_for_again_later():
    world = Replicated()
    world.lose(world.name(1), EVICTED)
    while not any(isinstance(action, plan.CreatePod) for action in world.write()):
        pass
    world.once = {"refusal": Refusal("exceeded quota", invalid=False)}
    assert "exceeded quota" in world.settle().message
    assert world.name(1) not in world.pods
    world.wait(1)
    assert world.name(1) in world.pods


def test_an_evicted_group_stops_without_a_drain_but_all_together_drain():
    world = Replicated()
    world.evict(world.name(1))
    world.wait(1)
    assert (world.running(), world.notices, failures(world)) == ([1, 0, 1], {}, {"preemption": 1})

    world = Replicated()
    for slot in range(3):
        world.evict(world.name(slot))
        world.settle()
    assert (world.status.state, world.running(), len(world.notices)) == ("Preempting", [1] * 3, 3)


def test_a_suspension_ends_on_the_committers_checkpoint_and_waits_for_no_missing_group():
    world = Replicated(storage="/runs")
    world.lose(world.name(0), EVICTED)
    world.settle()
    world.edit(suspend=True)
    world.settle()
    world.tell(world.name(2), phase="ended", drained=True, progress=Progress(term=5))
    assert (world.settle().state, failures(world)) == ("Suspended", {"preemption": 1})


def test_an_elastic_job_replaces_a_lost_group_and_regroups_when_it_is_resized():
    world = Replicated()
    world.edit(scalingConfig={"numWorkers": None, "minWorkers": 1, "maxWorkers": 3})
    world.lose(world.name(2), EVICTED)
    world.wait(600)
    assert (world.running(), world.states) == ([1, 1, 0], [])
    world.edit(scalingConfig={"maxWorkers": 2})
    world.settle()
    world.reach_checkpoint()
    world.wait(60)
    assert (world.running(), world.order(1).assignment.replica.count) == ([2, 2], 2)


def test_a_group_that_hangs_while_others_step_is_replaced_alone():
    world = Replicated(hangTimeoutS=10)
    world.go_quiet(1)
    world.wait(10)
    assert (world.running(), world.status.last_failure.reason) == ([1, 2, 1], "Hang")


def test_progress_follows_the_committer_and_the_return_value_is_rank_zeros():
    world = Replicated()
    for slot, term in enumerate([0, 7, 6]):
        checkpoint = CheckpointSummary(path=f"/{slot}")
        reported = Progress(term=term, checkpoint=checkpoint, return_value=str(slot + 10))
        world.tell(world.name(slot), progress=reported)
    world.succeed()
    status = world.settle()
    assert (status.state, status.checkpoint.path, status.return_value) == ("Finished", "/1", 10)


@pytest.mark.parametrize(
    ("missing", "committer", "state"),
    [(2, 0, "Finished"), (0, 1, "Scheduling"), (2, 2, "Scheduling")],
)
def test_the_others_finish_the_job_unless_the_missing_group_saves_its_result(
    missing, committer, state
):
    world = Replicated(storage="/runs")
    world.tell(world.name(committer), progress=Progress(term=1))
    world.lose(world.name(missing), EVICTED)
    world.settle()
    world.succeed(*{0, 1, 2} - {missing})
    assert (world.settle().state, failures(world)) == (state, {"preemption": 1})


def test_hooks_see_just_the_group_and_default_to_the_execution_group_hooks():
    seen = []

    class Mine(ReplicaGroupCallback, WorkerGroupCallback):
        def before_execution_group_shutdown(self, execution_group):
            seen.append(("down", execution_group.index, [w.pod for w in execution_group.workers]))

        def after_execution_group_start(self, execution_group):
            seen.append(("up", execution_group.index, [w.pod for w in execution_group.workers]))

        def before_init_train_context(self, workers):
            return {"rank": [worker.world_rank for worker in workers]}

    world = Replicated(pods=2)
    dispatcher, before = Dispatcher(world.job, [Mine]), [world.name(2), world.name(3)]
    dispatcher.open()
    world.lose(world.name(3), EVICTED)
    for _ in range(6):
        world.hooks = []
        actions = world.write()
        members = group.members(world.job, world.status, world.observe())
        dispatcher.fire(list(map(Hook, world.hooks)), world.job, members, None)
        world.act(actions)
        world.boot_all()
    assert seen == [("down", 1, before), ("up", 1, [before[0], world.name(3)])]
    assert world.name(3) != before[1]
    assert dispatcher.context_args == {"rank": [None, None, 2, 3, None, None]}


def test_an_operator_that_crashes_after_every_write_counts_and_starts_nothing_twice():
    world = Replicated()
    world.lose(world.name(0), OOM_KILLED)
    for _ in range(8):
        world.write()
        stored = type(world.status).model_validate(world.status.to_json())
        world.job = dataclasses.replace(world.job, status=stored)
        world.act(world.write())
        world.boot_all()
    assert (world.running(), failures(world), len(world.created)) == ([2, 1, 1], {"worker": 1}, 4)


def test_a_group_that_already_waits_takes_a_spare_that_comes_up():
    world = Replicated()
    world.edit(scalingConfig={"sparePods": 1})
    world.settle()
    world.lose(world.name(1), EVICTED)
    world.settle()
    world.turn_down()
    (spare,) = set(world.unplaced()) - {world.name(1)}
    world.boot(spare)
    world.settle()
    assert (world.name(1), world.running(), len(world.unplaced())) == (spare, [1, 2, 1], 1)


def test_part_of_a_group_is_released_at_the_start_timeout():
    world = Replicated(groups=2, pods=2)
    world.lose(world.name(2), EVICTED)
    world.lose(world.name(3), EVICTED)
    world.settle()
    world.turn_down()
    world.wait(2 * START_TIMEOUT_S)
    assert world.claim.short_of == {"gpu"}, "a job that cannot fit must hear of it"
    idle = world.name(2)
    world.boot(idle)
    world.wait(START_TIMEOUT_S - 1)
    assert idle in world.pods
    assert "only some of its pods found room" in world.wait(1).message
    assert len(world.pods) == 2
    world.wait(15)
    world.start()
    assert (world.running(), failures(world)) == ([1, 1, 2, 2], {"preemption": 1})


def test_groups_that_must_share_a_node_drain_before_they_leave_it():
    world = Replicated()
    world.edit(scalingConfig={"placementStrategy": "STRICT_PACK"})
    for name in world.pods:
        world.change(name, node="bad")
    old = set(world.pods)
    for _ in range(3):
        world.fail(1, LAUNCH_FAILURE)
        world.wait(3)
    assert (world.running(), len(world.notices)) == ([1, 0, 1], 2)
    world.reach_checkpoint()
    status = world.start()
    assert (status.state, failures(world)) == ("Running", {"worker": 3})
    assert old.isdisjoint(world.pods)


def test_survivors_that_wait_for_a_missing_group_are_not_hung():
    world = Replicated(groups=2, hangTimeoutS=10, maxFailures=0)
    world.lose(world.name(1), EVICTED)
    world.settle()
    world.go_quiet(0)
    world.wait(600)
    world.start()
    world.heal(1)
    world.wait(9)
    assert (world.running(), failures(world)) == ([1, 2], {"preemption": 1})
    assert world.wait(1).last_failure.reason == "Hang"


def test_the_message_has_the_size_that_still_trains():
    world = Replicated(groups=4)
    world.resize(3, 4)
    world.lose(world.name(1), EVICTED)
    assert world.settle().message.startswith("Training with 3 of 4 workers, but")
    world.lose(world.name(2), EVICTED)
    assert world.settle().message.startswith("Training with 2 of 4 workers (fewer than minWorkers)")
