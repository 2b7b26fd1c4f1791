import pytest

from tests.unit.operator.controller.world import (
    EVICTED,
    OOM_KILLED,
    START_TIMEOUT_S,
    World,
    started,
    true_conditions,
)
from trainshed_operator.api.status import Budget, Failures, State
from trainshed_operator.controller import plan
from trainshed_operator.controller.core.observation import Loss, Refusal, Stage


def test_a_job_finishes_only_when_every_pod_has():
    world = started()
    world.succeed(1)
    assert world.settle().state is State.RUNNING
    world.succeed(0)
    world.settle()
    assert world.states == ["Initializing", "Scheduling", "Running", "ShuttingDown", "Finished"]
    assert [pod.stage for pod in world.pods.values()] == [Stage.ENDED] * 2


def test_ranks_are_contiguous_on_each_node():
    world = World(workers=8, per_pod=2)
    world.settle()
    for slot, node in enumerate("abab"):
        world.boot(world.name(slot), node)
    assignments = [action.order.assignment for action in world.write()]
    orders = {a.pod: a.order.assignment for a in world.write() if isinstance(a, plan.SendOrder)}
    assert [orders[world.name(slot)].first_rank for slot in range(4)] == [0, 4, 2, 6]
    assert {assignment.leader_pod for assignment in assignments} == {world.name(0)}


@pytest.mark.parametrize(("limit", "attempts"), [(None, 1), (0, 1), (2, 3)])
def test_a_limit_of_n_allows_n_plus_one_attempts(limit, attempts):
    world = started(maxFailures=limit)
    pods = set(world.pods)
    while world.status.state is State.RUNNING:
        world.fail(world.status.attempt % 2)
        world.wait(60)
    assert set(world.pods) == pods
    assert (world.status.state, world.status.attempt) == (State.ERRORED, attempts)
    assert world.status.failures == Failures(worker=attempts)


def test_the_earliest_real_error_is_the_cause():
    world = started(3)
    world.fail(0, "lost its peer", collateral=True, time=1)
    world.fail(1, "failed later", time=3)
    world.fail(2, "failed first", time=2, detail="Traceback")
    failure = world.settle().last_failure
    assert (failure.rank, failure.pod) == (2, world.name(2))
    assert failure.message.endswith("failed first\nTraceback")


def test_a_workers_error_is_not_called_its_pods():
    world = started()
    world.fail(1)
    world.write()
    assert f"a worker in pod {world.name(1)} has failed" in world.status.message


def test_a_connection_error_alone_leaves_the_culprit_time_to_speak():
    world = started()
    world.fail(0, collateral=True)
    world.settle()
    assert world.agents[world.name(1)].state.phase == "running"
    assert world.wake_at > world.now
    assert world.wait(2).last_failure.rank == 0


def test_nothing_is_charged_until_a_silent_pod_is_given_up():
    world = started()
    silent = world.name(1)
    world.cut_off(silent)
    world.fail(0, collateral=True)
    assert world.wait(5).failures == Failures()
    status = world.wait(20)
    assert status.failures == Failures(preemption=1)
    assert (status.last_failure.pod, status.last_failure.rank) == (silent, 1)
    assert world.pods[silent].deleted_by


def test_a_new_operator_gives_the_agents_time_however_old_the_question():
    world = started()
    world.cut_off(world.name(1))
    world.fail(0)
    world.settle()
    world.watched_since = world.now = world.now.replace(year=2031)
    assert world.settle().failures == Failures()
    assert world.wait(20).failures == Failures(worker=1)


@pytest.mark.parametrize(
    ("loss", "failures"), [(EVICTED, Failures(preemption=1)), (OOM_KILLED, Failures(worker=1))]
)
def test_a_lost_pod_explains_its_peers_errors_and_is_replaced_alone(loss, failures):
    world = started(maxFailures=1)
    kept = world.name(0)
    world.fail(0)
    world.lose(world.name(1), loss)
    status = world.start()
    assert (status.state, status.failures) == (State.RUNNING, failures)
    assert status.last_failure.reason == loss.reason
    assert (world.name(0), len(world.created), len(world.pods)) == (kept, 3, 2)
    assert (State.PREEMPTING in world.states) == (loss is EVICTED)


def test_losing_a_pod_that_has_finished_costs_nothing():
    world = started()
    world.succeed(1)
    world.lose(world.name(1), EVICTED)
    world.settle()
    world.succeed(0)
    assert (world.settle().state, world.status.attempt) == (State.FINISHED, 1)


def test_a_permanent_error_is_neither_retried_nor_counted():
    world = started(maxFailures=-1)
    world.fail(1, permanent=True)
    assert (world.settle().state, world.status.failures) == (State.ERRORED, Failures())


def test_a_pod_deleted_before_the_start_is_replaced_for_free_under_a_new_name():
    world = World(maxPreemptionFailures=0)
    world.settle()
    world.vanish(world.name(0))
    assert world.start().failures == Failures()
    assert len(set(world.created)) == 3


def test_failed_starts_back_off_and_spend_the_controller_budget():
    world = World(controllerFailureLimit=3)
    delays = []
    while world.settle().state is State.SCHEDULING:
        world.lose(world.name(0), Loss(Budget.WORKER, "AgentExited", "lost its agent"))
        if world.settle().state is State.RESCHEDULING:
            delays.append((world.wake_at - world.now).total_seconds())
            world.now = world.wake_at
    assert delays == [1, 2, 4]
    assert (world.status.state, world.status.failures) == (State.ERRORED, Failures(controller=4))


def test_a_wait_names_the_first_pod_that_is_held_up_before_one_that_is_busy():
    world = World(4)
    world.settle()
    for slot in (0, 1):
        world.change(world.name(slot), stage=Stage.STARTING, activity="is pulling its image")
    assert world.settle().message.endswith(f"pod {world.name(0)} is pulling its image")
    world.turn_down()
    assert f"pod {world.name(2)} cannot be scheduled" in world.settle().message


def test_a_slow_image_pull_has_no_time_limit_but_an_unscheduled_pod_has():
    world = World()
    world.settle()
    for name in world.pods:
        world.change(name, stage=Stage.STARTING)
    assert world.wait(10 * START_TIMEOUT_S).failures == Failures()
    world.change(world.name(1), stage=Stage.UNSCHEDULED, obstacle="no GPUs")
    status = world.settle()
    assert (status.state, status.failures) == (State.RESCHEDULING, Failures(controller=1))
    assert "no GPUs" in status.message
    assert world.pods == {}


def test_a_refusal_releases_the_partial_group_and_is_tried_again_later():
    world = World(3)
    while not (actions := world.write()):
        pass
    world.act(actions[:2])
    world.once = {"refusal": Refusal("exceeded quota", invalid=False)}
    status = world.settle()
    assert (world.pods, status.failures) == ({}, Failures())
    assert "exceeded quota" in status.message
    world.wait(1)
    assert len(set(world.created)) == 5


def test_an_edit_before_the_start_replaces_the_pods():
    world = World()
    world.settle()
    world.revision = "second"
    assert world.start().failures == Failures()
    assert set(world.pods) == set(world.created[2:])


def test_workers_that_finish_during_a_resize_are_not_run_again():
    world = started()
    world.edit(scalingConfig={"numWorkers": 3})
    world.write()
    world.succeed()
    assert (world.settle().state, world.status.attempt) == (State.FINISHED, 1)


def test_pods_that_do_not_end_by_themselves_are_ended_and_kept():
    world = started()
    world.change(world.name(0), has_running_sidecar=True)
    world.succeed()
    world.cut_off(world.name(1))
    world.settle()
    assert [pod.told_to_end for pod in world.pods.values()] == [True, False]
    assert world.wait(10).state is State.FINISHED
    assert [pod.told_to_end for pod in world.pods.values()] == [True, True]


def test_a_job_is_not_called_aborted_while_a_pod_still_runs():
    world = started()
    world.cut_off(world.name(1))
    world.edit(abort=True)
    status = world.settle()
    assert (status.state, status.reason) == (State.RUNNING, "Aborting")
    assert status.message == "Releasing the pods to abort"
    status = world.wait(10)
    assert (status.state, status.reason) == (State.ABORTED, "Aborted")
    assert status.message == "Aborted by spec.abort"


@pytest.mark.parametrize("first_error", [False, True])
def test_a_teardown_error_spoils_a_success_but_hides_no_earlier_error(first_error):
    world = started()
    world.fail(0) if first_error else world.succeed()
    while "before_controller_shutdown" not in world.hooks:
        world.act(world.write())
    world.once = {"callback_error": "callback X raised"}
    status = world.settle()
    assert status.state is State.ERRORED
    assert status.last_failure.reason == ("Exception" if first_error else "CallbackFailed")


def test_ready_lasts_through_a_restart_but_not_into_a_failure():
    world = World(maxFailures=1)
    assert true_conditions(world.settle()) == {"Reconciling"}
    world.start()
    for expected in ({"Ready"}, set()):
        world.fail(0)
        while world.status.state is State.RUNNING:
            world.act(world.write())
        assert true_conditions(world.status) == expected
        world.settle()
    assert true_conditions(world.status) == {"Failed", "Done", "Stalled"}


def test_the_status_of_a_thousand_pods_stays_small():
    world = started(1024, maxFailures=1)
    world.fail(700, "x" * 100_000, detail="y" * 100_000)
    assert len(world.settle().model_dump_json(exclude_none=True)) < 16 << 10


def test_a_passing_refusal_during_a_restart_spares_the_warm_pods():
    world = started(maxFailures=1)
    kept = world.name(0)
    world.lose(world.name(1), OOM_KILLED)
    actions = []
    while not any(isinstance(action, plan.CreatePod) for action in actions):
        world.act(actions)
        actions = world.write()
    world.once = {"refusal": Refusal("exceeded quota", invalid=False)}
    world.wait(1)
    assert (world.start().state, world.name(0)) == (State.RUNNING, kept)


def test_a_brief_disconnection_during_a_long_pull_is_no_timeout():
    world = World()
    world.settle()
    world.boot(world.name(0))
    world.change(world.name(1), stage=Stage.STARTING)
    world.wait(2 * START_TIMEOUT_S)
    world.cut_off(world.name(0))
    assert world.wait(5).failures == Failures()


def test_pods_that_keep_being_evicted_before_the_start_are_replaced_ever_more_slowly():
    world = World()
    for _ in range(3):
        world.wait(5)
        world.lose(world.name(0), EVICTED)
    status = world.settle()
    assert "was evicted" in status.message
    assert (world.wake_at - world.now).total_seconds() == 4


@pytest.mark.parametrize(("limit", "pods_left"), [(0, 2), (1, 0)])
def test_a_launch_that_no_agent_takes_is_a_failed_start(limit, pods_left):
    world = World(controllerFailureLimit=limit)
    world.settle()
    world.boot_all()
    world.deaf = set(world.pods)
    assert world.wait(20).failures == Failures(controller=1)
    assert State.RUNNING not in world.states
    assert sum(not pod.deleted_by for pod in world.pods.values()) == pods_left


def test_an_exit_that_the_kubelet_has_yet_to_explain_is_not_judged():
    world = started()
    unexplained = Loss(Budget.WORKER, "AgentExited", "lost its agent", provisional=True)
    world.change(world.name(1), stage=Stage.LINGERING, loss=unexplained)
    assert world.wait(1).failures == Failures()
    world.lose(world.name(1), EVICTED)
    assert world.settle().failures == Failures(preemption=1)
