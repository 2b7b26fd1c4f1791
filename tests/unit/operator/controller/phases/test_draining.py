"""How long a drain waits, what the status says of it, and how it is taken back."""

import dataclasses
import datetime

import pytest

from tests.unit.operator.controller.world import EPOCH, NODE_LOST, OOM_KILLED, Replicated, started
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.api.status import Budget, Failures, Phase, State
from trainshed_operator.controller.core.observation import Agent, Loss

DAY = 86400


def suspend(world):
    world.edit(suspend=True)


def shrink(world):
    world.resize(1)


def grow(world):
    world.resize(3)
    world.start()


def evict(world):
    world.evict(world.name(1))


def draining(begin=suspend, kind="checkpoint", **config):
    world = started(**config)
    world.drain_kind = kind
    begin(world)
    assert world.settle().controller.phase is Phase.DRAINING
    return world


def take_back(world):
    world.edit(suspend=False)
    world.resize(2)
    return world.settle()


def after(seconds):
    return EPOCH + datetime.timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("begin", "kind", "said", "message"),
    [
        (suspend, "checkpoint", ("Suspension", "Checkpoint", None), "Suspending at the next"),
        (suspend, "both", ("Suspension", "SignalAndCheckpoint", None), "handles SIGTERM"),
        (suspend, "signal", ("Suspension", "Signal", after(120)), "SIGTERM, and have until 00:02"),
        (suspend, "notice", ("Suspension", "Notice", after(120)), "get_preemption_info()"),
        (suspend, None, ("Suspension", None, after(120)), "have until 00:02:00 UTC"),
        (shrink, "signal", ("Resize", "Signal", after(120)), "from 2 to 1 worker: the workers"),
        (evict, "checkpoint", ("Preemption", "Checkpoint", after(120)), "evicted; stopping at"),
    ],
)
def test_the_status_says_why_and_how(begin, kind, said, message):
    world = draining(begin, kind)
    drain = world.status.drain
    assert (drain.reason, drain.method, drain.deadline) == said
    assert message in world.status.message
    assert (world.wait(119).drain, world.wait(1).drain is None) == (drain, bool(drain.deadline))


@pytest.mark.parametrize("begin", [suspend, shrink, grow])
def test_a_planned_drain_waits_for_a_checkpoint_however_far_off(begin):
    world = draining(begin)
    assert world.wait(DAY).controller.phase is Phase.DRAINING
    world.reach_checkpoint()
    status = world.settle()
    assert (status.drain, status.controller.overran, status.failures) == (None, False, Failures())
    assert status.history[0].reason in ("Suspended", "Resized")


@pytest.mark.parametrize("begin", [suspend, shrink])
def test_a_wait_without_limit_says_what_it_waits_for_and_how_to_end_it(begin):
    world = draining(begin)
    assert "the program has yet to save one through report()" in world.status.message
    assert "set runConfig.failureConfig.drainTimeoutS" in world.status.message
    world.tell(world.name(0), progress=Progress(checkpoint=CheckpointSummary(path="/run/a")))
    world.settle()
    assert "at the next checkpoint; the wait has no limit unless" in world.wait(5).message
    world.tell(world.name(0), storage_problem="connection refused")
    assert "is waiting for storage: connection refused" in world.wait(DAY).message
    world.edit(runConfig={"failureConfig": {"drainTimeoutS": 2 * DAY}})
    assert "no limit" not in world.settle().message


def test_a_limit_that_is_set_during_the_wait_ends_it():
    world = draining()
    world.wait(1000)
    world.edit(runConfig={"failureConfig": {"drainTimeoutS": 1100}})
    assert world.wait(99).drain.deadline == after(1100)
    assert "steps since their last checkpoint are lost" in world.wait(1).message


def test_the_jobs_deadline_limits_the_wait_and_the_job_is_still_suspended():
    world = draining(lambda world: world.edit(suspend=True, activeDeadlineSeconds=5000))
    assert (world.wait(4999).state, world.wait(1).state) == (State.RUNNING, State.SUSPENDED)


@pytest.mark.parametrize("heard", [True, False])
def test_a_new_operator_goes_on_waiting(heard):
    world = started()
    suspend(world)
    world.settle() if heard else world.act(world.write())
    world.now = world.watched_since = after(DAY)
    world.write(dataclasses.replace(world.observe(), agents=dict.fromkeys(world.agents, Agent())))
    assert world.wait(DAY).drain.deadline is None


def test_a_drain_that_the_released_operator_began_keeps_its_deadline():
    world = draining(kind=None)
    world.job = dataclasses.replace(
        world.job, status=world.status.model_copy(update={"drain": None})
    )
    assert (world.wait(119).drain.reason, world.wait(1).state) == ("Suspension", State.SUSPENDED)


@pytest.mark.parametrize("begin", [suspend, shrink])
def test_an_eviction_during_the_wait_has_a_deadline_of_its_own(begin):
    world = draining(begin)
    world.wait(1000)
    evict(world)
    status = world.wait(119)
    assert (status.state, status.drain.reason) == (State.PREEMPTING, "Preemption")
    assert status.drain.deadline == after(1120)
    assert world.wait(1).failures == Failures(preemption=1)


def test_the_wait_outlasts_a_passing_break_in_the_operators_connections():
    world = draining()
    heard = dict(world.agents)
    world.wait(1000)
    world.cut_off(world.name(0)), world.cut_off(world.name(1))
    assert world.wait(119).controller.phase is Phase.DRAINING
    world.agents, world.deaf = heard, set()
    assert world.wait(DAY).controller.phase is Phase.DRAINING
    world.cut_off(world.name(0)), world.cut_off(world.name(1))
    assert world.wait(200).state is State.SUSPENDED


@pytest.mark.parametrize("stalled", [False, True])
def test_replica_groups_that_lack_one_are_waited_for_while_they_train(stalled):
    world = Replicated()
    world.vanish(world.name(2))
    world.settle()
    suspend(world)
    world.settle()
    if stalled:
        world.go_quiet(0, 1)
    assert (world.wait(200).state is State.SUSPENDED) == stalled


def test_a_hang_ends_the_wait_and_is_counted():
    world = draining(hangTimeoutS=300, maxFailures=1)
    world.go_quiet(0, 1)
    assert "no rank has made progress since" in world.wait(100).message
    status = world.wait(200)
    assert (status.state, status.last_failure.reason) == (State.SUSPENDED, "Hang")


def test_abort_does_not_wait():
    world = draining()
    world.edit(abort=True)
    assert (world.settle().state, world.status.drain) == (State.ABORTED, None)


@pytest.mark.parametrize("begin", [suspend, shrink, grow])
def test_a_drain_that_is_taken_back_costs_no_restart(begin):
    world = draining(begin)
    for _ in range(2):
        take_back(world)
        world.reach_checkpoint()
        status = world.wait(DAY)
        assert (status.state, status.reason, status.attempt) == (State.RUNNING, "Running", 1)
        assert (status.drain, status.restarts, len(world.pods)) == (None, None, 2)
        begin(world)
        assert world.settle().drain


def test_a_fault_after_that_is_counted_as_any_other():
    world = draining(maxFailures=1)
    take_back(world)
    world.fail(0, collateral=True)
    assert world.wait(5).failures == Failures(worker=1)


@pytest.mark.parametrize("kind", ["checkpoint", "both", "signal", None])
def test_workers_that_have_been_told_are_restarted_in_their_pods(kind):
    world = draining(kind=kind)
    world.told = True
    assert take_back(world).controller.phase is Phase.DRAINING
    assert "Suspending" not in world.status.message
    world.reach_checkpoint()
    status = world.settle()
    assert (status.state, status.attempt, status.failures) == (State.RUNNING, 2, Failures())
    assert len(world.created) == 2


def test_an_answer_to_an_earlier_resume_does_not_end_a_later_drain():
    world = draining()
    world.edit(suspend=False)
    world.act(world.write())
    answered = world.observe()
    suspend(world)
    world.act(world.write(answered))
    world.edit(suspend=False)
    world.write(answered)
    assert world.status.controller.phase is Phase.DRAINING
    assert (world.settle().drain, world.notices) == (None, {})


def test_replica_groups_go_on_too():
    world = Replicated()
    suspend(world)
    world.wait(DAY)
    world.edit(suspend=False)
    assert (world.settle().drain, world.notices, world.running()) == (None, {}, [1, 1, 1])


@pytest.mark.parametrize("begin", [suspend, shrink, evict])
def test_workers_that_complete_during_a_drain_have_finished(begin):
    world = draining(begin)
    world.succeed()
    status = world.wait(30)
    assert (status.state, status.attempt, status.failures) == (State.FINISHED, 1, Failures())


@pytest.mark.parametrize("verdict", [None, Loss(Budget.WORKER, "AgentExited", "exited with 137")])
def test_a_host_that_signals_every_process_is_a_preemption(verdict):
    world = started()
    dying = world.name(1)
    world.fail(1, "was killed by SIGTERM", "Signal")
    world.tell(dying, phase="terminating")
    world.settle()
    world.lose(dying, verdict) if verdict else world.cut_off(dying)
    assert world.wait(10).failures == Failures(preemption=1)


@pytest.mark.parametrize("terminating", [False, True])
def test_a_late_oom_is_still_one(terminating):
    world = started()
    dying = world.name(1)
    if terminating:
        world.tell(dying, phase="terminating")
        world.settle()
    world.kill_agent(dying)
    world.fail(0, "lost its connection to rank 1", "PeerLost", collateral=True)
    assert world.wait(100).failures == Failures()
    assert f"pod {dying} has lost its agent, and the kubelet has yet" in world.status.message
    world.lose(dying, OOM_KILLED)
    status = world.wait(30)
    assert (status.state, status.reason) == (State.ERRORED, "OOMKilled")
    assert status.failures == Failures(worker=1)


@pytest.mark.parametrize(("verdict", "waited_s"), [(NODE_LOST, 15), (None, 302)])
def test_the_wait_for_the_kubelets_reason_ends_with_the_node_or_in_time(verdict, waited_s):
    world = started()
    world.kill_agent(world.name(1))
    world.fail(0, "lost its connection to rank 1", "PeerLost", collateral=True)
    world.wait(waited_s - 1)
    assert world.status.failures == Failures()
    if verdict:
        world.change(world.name(1), loss=verdict)
    assert world.wait(1).failures == Failures(preemption=1)
