"""Drains, suspension, spares and clocks."""

import dataclasses

from tests.unit.operator.controller.world import EVICTED, World, started, true_conditions
from trainshed.protocol.messages import STANDBY_UNFIT, AgentState
from trainshed_operator.api.status import Failures, Phase, State
from trainshed_operator.callbacks.events import EventsCallback
from trainshed_operator.callbacks.views import TrainRunContext
from trainshed_operator.controller import plan
from trainshed_operator.controller.core.observation import Agent


def with_spare():
    world = started()
    world.edit(scalingConfig={"sparePods": 1})
    assert world.start().spare_pods == 1
    return world


def test_an_eviction_waits_for_a_checkpoint_while_the_replacement_warms_up():
    world = started()
    leaving = world.name(1)
    world.evict(leaving)
    assert world.start().state is State.PREEMPTING
    assert len(world.pods) == 3
    assert world.notices[world.name(0)].ranks_by_node == {world.pods[leaving].node: [1]}
    world.reach_checkpoint()
    status = world.settle()
    assert (status.state, status.failures) == (State.RUNNING, Failures(preemption=1))
    assert (len(world.created), world.pods[world.name(1)].slot) == (3, 1)


def teachers(world):
    orders = (action for action in world.write() if isinstance(action, plan.SendOrder))
    return {action.pod: action.order.teacher.pod for action in orders if action.order.teacher}


def test_a_spare_is_told_to_learn_from_a_member_that_stays():
    world = with_spare()
    [spare] = world.pods.keys() - {world.name(0), world.name(1)}
    assert teachers(world) == {spare: world.name(1)}
    assert world.agents[spare].state == AgentState()  # as an agent that knows no teachers stays
    world.evict(world.name(1))
    world.settle()
    assert teachers(world) == {spare: world.name(0)}


def test_a_replacement_learns_while_it_waits_for_another():
    world = started(workers=3)
    world.vanish(world.name(1))
    world.vanish(world.name(2))
    world.settle()
    world.boot(world.name(1))
    world.settle()
    assert teachers(world) == {world.name(1): world.name(0)}


def test_a_worker_that_should_have_started_cold_spends_no_budget():
    world = started(maxFailures=0)
    world.fail(0, "must start afresh", reason=STANDBY_UNFIT)
    status = world.settle()
    assert (status.state, status.attempt, status.failures) == (State.RUNNING, 2, Failures())


def test_a_drain_ends_at_its_timeout():
    world = started(drainTimeoutS=30)
    world.evict(world.name(1))
    assert world.wait(29).state is State.PREEMPTING
    status = world.wait(1)
    assert status.failures == Failures(preemption=1)
    assert "did not stop within drainTimeoutS (30)" in status.last_failure.message


def test_a_suspension_that_lost_steps_says_so():
    world = started(drainTimeoutS=30)
    world.edit(suspend=True)
    assert "since their last checkpoint are lost" in world.wait(30).message


def test_an_operator_that_has_yet_to_reach_the_agents_lets_an_eviction_drain():
    world = started()
    world.evict(world.name(1))
    unheard = {name: Agent() for name in world.agents}
    world.write(dataclasses.replace(world.observe(), agents=unheard))
    assert world.status.controller.phase is Phase.DRAINING


def test_a_deletion_that_only_the_agent_told_of_is_counted():
    world = started(drainTimeoutS=30)
    world.tell(world.name(1), phase="terminating")
    assert world.settle().state is State.PREEMPTING
    world.cut_off(world.name(1))
    status = world.wait(60)
    assert status.failures == Failures(preemption=1)
    assert status.last_failure.reason == "PodDeleted"


def test_a_forced_deletion_is_no_notice():
    world = started()
    world.change(world.name(1), loss=EVICTED, deleted_by=world.now)
    assert world.settle().failures == Failures(preemption=1)


def test_suspending_agents_that_cannot_be_reached_costs_nothing():
    world = started()
    world.cut_off(world.name(0)), world.cut_off(world.name(1))
    world.edit(suspend=True)
    status = world.wait(60)
    assert (status.state, status.failures) == (State.SUSPENDED, Failures())


def test_a_cut_that_heals_before_the_node_is_lost_is_not_the_programs_fault():
    world = started()
    world.fail(0, "lost its connection to rank 1", "PeerLost", collateral=True)
    world.fail(1, "lost its connection to rank 0's pod", "LeaderLost", collateral=True)
    status = world.wait(5)
    assert (status.state, status.failures) == (State.RUNNING, Failures(preemption=1))


def test_the_others_may_finish_saving_after_the_evicted_pod_has_gone():
    world = started()
    world.evict(world.name(1))
    world.settle()
    world.lose(world.name(1), EVICTED)
    world.wait(45)
    assert world.agents[world.name(0)].state.phase == "running"


def test_a_spare_takes_a_vanished_pods_place_and_is_refilled():
    world = with_spare()
    spare = world.created[-1]
    world.vanish(world.name(0))
    status = world.settle()
    assert (status.state, status.attempt, world.name(0)) == (State.RUNNING, 2, spare)
    assert (status.spare_pods, world.start().spare_pods) == (0, 1)


def test_a_lost_spare_costs_nothing_and_none_outlives_the_job():
    world = with_spare()
    world.vanish(world.created[-1])
    status = world.start()
    assert (status.attempt, status.failures, status.spare_pods) == (1, Failures(), 1)
    world.succeed()
    world.settle()
    assert set(world.pods) == {world.name(0), world.name(1)}


def test_suspend_drains_frees_every_pod_and_resumes_for_free():
    world = with_spare()
    world.edit(suspend=True)
    assert world.settle().state is State.RUNNING
    world.reach_checkpoint()
    status = world.settle()
    assert (status.state, status.workers, world.pods) == (State.SUSPENDED, 0, {})
    assert true_conditions(status) == {"Suspended", "Ready"}
    world.edit(suspend=False)
    status = world.start()
    assert (status.state, status.attempt, status.failures) == (State.RUNNING, 2, Failures())


def test_a_job_applied_suspended_makes_no_pod():
    world = World()
    world.edit(suspend=True)
    assert (world.settle().state, world.created) == (State.SUSPENDED, [])


def test_a_real_error_during_a_planned_drain_is_charged_but_a_lost_peer_is_not():
    for collateral, failures in ((True, Failures()), (False, Failures(worker=1))):
        world = started(maxFailures=1)
        world.edit(suspend=True)
        world.settle()
        world.fail(0, collateral=collateral)
        world.reach_checkpoint()
        status = world.settle()
        assert (status.state, status.failures) == (State.SUSPENDED, failures)


def test_the_deadline_counts_queued_time_and_a_resume_restarts_it():
    world = World()
    world.edit(activeDeadlineSeconds=100)
    world.wait(90)
    world.edit(suspend=True)
    world.wait(1000)
    world.edit(suspend=False)
    assert world.wait(99).state is State.SCHEDULING
    world.watched_since = world.now  # a new operator
    status = world.wait(1)
    assert (status.state, status.reason) == (State.ERRORED, "DeadlineExceeded")


def test_the_ttl_removes_the_pods():
    world = started()
    world.edit(ttlSecondsAfterFinished=60)
    world.succeed()
    world.wait(59)
    assert len(world.pods) == 2
    assert (world.wait(1).state, world.pods) == (State.FINISHED, {})


def test_a_resize_that_lost_steps_leaves_an_event():
    world = started(workers=3, drainTimeoutS=30)
    world.resize(2)
    world.settle()
    world.now = world.wake_at
    while world.status.state is State.RESIZING:
        world.act(world.write())
    events = []
    callback = EventsCallback(TrainRunContext(world.job), events.append)
    callback.after_controller_state_update(State.RESIZING, world.status.state)
    assert "did not stop within drainTimeoutS (30)" in events[0].message
