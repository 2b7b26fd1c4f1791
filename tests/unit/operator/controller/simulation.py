"""Random histories of faults, stale views and operator crashes, with the invariants checked.

Half of them take one step for each write, as with plug-ins. The others batch and put off writes.
"""

import collections
import dataclasses
import datetime
import multiprocessing
import random
import sys

from tests.unit.operator.controller.audit import Audit
from tests.unit.operator.controller.hardware import DOWN, SLOW, CheckingWorld
from tests.unit.operator.controller.world import (
    ECC_ERROR,
    EVICTED,
    LAUNCH_FAILURE,
    NODE_LOST,
    OOM_KILLED,
    World,
    exit_rule,
)
from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.api.status import TERMINAL_STATES, Phase, State
from trainshed_operator.controller import deferrable, machine, plan
from trainshed_operator.controller.admission.queue import Position, Rival
from trainshed_operator.controller.core import group, pod_set
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Agent, Refusal, Stage
from trainshed_operator.controller.phases import checking

FINAL_CODE, FREE_CODE = 2, 42
NODES_ERRORS = (ECC_ERROR, LAUNCH_FAILURE)


class History:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        limits = ("maxFailures", "controllerFailureLimit", "maxPreemptionFailures")
        config = {name: chance.choice([-1, -1, -1, 0, 2]) for name in limits}
        config["hangTimeoutS"] = chance.choice([None, 10])
        config["drainTimeoutS"] = chance.choice([None, None, 20])
        if chance.random() < 0.3:
            config["controllerFailureLimit"] = None
        self.per_pod = chance.choice([1, 2])
        self.checks = seed % 5 == 4  # the other worlds' agents know of no check
        if self.checks:
            config["checkNodes"] = chance.choice([True, True, None])
        kind = CheckingWorld if self.checks else World
        self.world = kind(chance.randint(1, 4) * self.per_pod, self.per_pod, **config)
        if chance.random() < 0.4:
            self.resize(elastic=True, elasticResizeMonitorIntervalS=chance.choice([0, 60]))
        self.world.drain_kind = chance.choice([*["checkpoint"] * 4, "both", "signal", None])
        if chance.random() < 0.5:
            rules = [exit_rule("FailJob", FINAL_CODE), exit_rule("Ignore", FREE_CODE)]
            self.world.edit(podFailurePolicy={"rules": rules})
        self.has_sidecars = chance.random() < 0.3
        self.final_exits = 0
        self.view = None  # an old observation, which a lagging watch may serve again
        self.crashed = False
        self.faults = 0
        self.charged_attempts = []
        self.final = None
        self.audit = Audit()
        self.defers = seed % 2 == 1
        self.sees_steps = seed % 3 > 0
        self.patience = 0.7  # the chance that a write which can wait does
        self.put_off = None  # the status that the last pass did not write
        self.tally = collections.Counter()

    def run(self, length=60):
        moves = [self.reconcile] * 12 + [self.boot] * 3 + [self.tick, self.tick, self.crash]
        moves += [
            self.world.reach_checkpoint,
            self.break_something,
            self.break_something,
            self.break_a_start,
            self.edit,
            self.contend,
            self.report,
            self.change_mind,
            self.change_health,
        ]
        if self.checks:
            moves += [self.world.measure] * 6 + [self.spoil_hardware]
            length *= 2
        for _ in range(length):
            self.random.choice(moves)()
        self.calm_down()

    def reconcile(self, act=True):
        world = self.world
        stale = self.view is not None and self.random.random() < 0.2
        self.view = self.view if stale else world.observe()
        if self.crashed:  # a new operator has yet to hear from the agents
            world.watched_since, self.crashed = world.now, False
            unheard = dict.fromkeys(world.agents, Agent())
            self.view = dataclasses.replace(world.observe(), agents=unheard)
        actions = self.write_or_defer() if self.defers else self.store(self.step())
        if act:
            if any(isinstance(a, plan.CreatePod) for a in actions) and self.random.random() < 0.1:
                actions = actions[: self.random.randrange(len(actions))]
                world.once = {"refusal": Refusal("quota", invalid=False)}
            world.act(actions)
            if any(isinstance(action, plan.CreatePod) for action in actions):
                self.view = None  # the cache takes in the answers to our own creates
        if self.view and (self.view.refusal or self.view.callback_error):
            self.view = None

    def step(self):
        return machine.step(self.world.job, self.view, self.world.now)

    def store(self, step):
        before = self.world.status
        self.world.store(step)
        self.check_step(before, step.status, step.actions)
        return step.actions

    def write_or_defer(self):
        stored, step = self.world.status, self.step()
        can_wait = step.status != stored and deferrable.is_only_progress(stored, step.status)
        if can_wait and self.random.random() < self.patience:
            self.put_off = step.status
            self.tally["writes saved"] += 1
            self.check_put_off(step)
            return self.store(dataclasses.replace(step, status=stored))
        self.put_off = None
        return self.store(step)

    def check_put_off(self, step):
        """Whichever of the two statuses a new leader finds, it does the same."""
        world = self.world
        view = dataclasses.replace(self.view, refusal=None, callback_error=None)
        jobs = (world.job, dataclasses.replace(world.job, status=step.status))
        from_stored, from_unstored = (machine.step(job, view, world.now) for job in jobs)
        assert step.actions == from_stored.actions == from_unstored.actions
        is_progress = deferrable.is_only_progress(world.status, from_unstored.status)
        assert is_progress, "a transition was put off"

    def crash(self):
        """The operator dies between its write and its actions."""
        self.reconcile(act=False)
        self.tally["writes lost"] += self.put_off is not None
        self.view, self.crashed = None, True

    def tick(self):
        self.view = None
        seconds = self.random.choice([1, 5, 30, 700])
        self.world.now += datetime.timedelta(seconds=seconds)
        if self.sees_steps and self.world.status.controller.phase is Phase.TRAINING:
            self.world.take_steps(seconds)

    def boot(self):
        for name, pod in self.world.pods.items():
            if pod.stage < Stage.RUNNING and self.random.random() < 0.8:
                self.world.boot(name, pod.node or self.random.choice("ab"))
                self.world.change(name, has_running_sidecar=self.has_sidecars)

    def spoil_hardware(self):
        hardware, part = self.world.hardware, self.random.choice([*self.world.pods, "a", "b"])
        if self.random.random() < 0.5:
            hardware.links[part] = self.random.choice([SLOW, DOWN])
        else:
            hardware.devices[part] = {"error": "wrong", "miscalculates": True}

    def break_a_start(self):
        """Or bring the late reason for a pod that was given up."""
        world, last = self.world, self.world.status.last_failure
        if last and last.reason == "PodUnreachable" and last.pod in world.pods:
            world.lose(last.pod, OOM_KILLED)
            self.faults += 1
        for name, pod in world.pods.items():
            if pod.stage < Stage.RUNNING and not pod.loss and self.random.random() < 0.4:
                strike = self.random.choice([world.stick, world.stick, world.fail_init])
                strike(name, pod.node or self.random.choice("ab"))

    def report(self):
        world = self.world
        agent = world.status.controller.pods.count and world.agents.get(world.name(0))
        if agent and agent.state.phase == "running":
            saved = CheckpointSummary(path=f"/run/{self.random.randrange(3)}")
            metrics = {"loss": str(self.random.random())}
            progress = Progress(reports=1, metrics=metrics, checkpoint=saved)
            world.tell(world.name(0), progress=progress)

    def contend(self):
        """The scheduler turns pods down, and the queue may name another job as owed the room."""
        self.world.turn_down()
        uid = self.random.choice("xyz")
        rivals = [Rival(uid, "a", "b", senior) for senior in (True, False)]
        rival = self.random.choice([None, None, *rivals])
        self.world.position = Position(behind=rival, give_way=rival is not None)

    def resize(self, elastic, **more):
        counts = sorted(self.random.randint(1, 4) * self.per_pod for _ in range(1 + elastic))
        self.world.resize(*counts, **more)

    def edit(self):
        world, draw = self.world, self.random.random()
        if draw < 0.05:
            world.edit(abort=True)
        elif draw < 0.1:
            world.once = {"callback_error": "a callback raised"}
            self.view = None
        elif draw < 0.2 and not world.status.attempt:
            world.revision += "'"
        elif draw < 0.45:
            world.edit(suspend=not world.job.spec.suspend)
        elif draw < 0.6:
            world.edit(scalingConfig={"sparePods": self.random.randint(0, 2)})
        elif draw < 0.62:
            world.edit(activeDeadlineSeconds=1000, ttlSecondsAfterFinished=10)
        elif draw < 0.9:
            self.resize(elastic=self.random.random() < 0.5)

    def change_mind(self):
        """A drain is asked for and taken back, perhaps too late."""
        world = self.world
        if world.status.controller.phase is not Phase.TRAINING:
            return
        was, size = world.job.spec.suspend, world.status.workers
        if self.random.random() < 0.5 and size > self.per_pod:
            world.resize(size - self.per_pod)
        else:
            world.edit(suspend=True)
        for _ in range(self.random.randrange(4)):
            self.reconcile()
        world.told |= self.random.random() < 0.2
        world.resize(size)
        world.edit(suspend=was)

    def change_health(self):
        node = self.random.choice("ab")
        if not self.world.ailments.pop(node, None):
            self.world.sicken(node)

    def break_something(self):
        world = self.world
        if not (count := world.status.controller.pods.count):
            return
        slot = self.random.randrange(count)
        if (name := world.name(slot)) not in world.pods:
            return
        agent = world.agents.get(name)
        training = agent and agent.state.phase == "running" and name not in world.deaf
        options = [lambda: world.lose(name, EVICTED), lambda: world.lose(name, OOM_KILLED)]
        if self.is_known(slot):
            options.append(lambda: world.vanish(name))
        options.append(lambda: world.lose(name, NODE_LOST))
        options.append(lambda: world.evict(name))
        if agent:
            options += [lambda: world.cut_off(name), lambda: world.kill_agent(name)]
        if training:
            options += [lambda: world.fail(slot), lambda: world.fail(slot, collateral=True)]
            options += [lambda: world.succeed(slot), self.hang, *[lambda: self.exit(slot)] * 4]
            options.append(lambda: self.fall_silent(slot))
            options.append(lambda: world.fail(slot, self.random.choice(NODES_ERRORS)))
            options.append(lambda: world.fail(slot, collateral=True, timed_out=True))
        if self.has_sidecars and world.pods[name].stage is Stage.RUNNING:
            options += [lambda: world.pods[name].loss or world.kill_sidecar(name)] * 3
        self.random.choice(options)()
        self.faults += 1

    def fall_silent(self, slot):
        """For long enough to be given up, if a peer misses it."""
        world, peer = self.world, (slot + 1) % self.world.status.controller.pods.count
        world.cut_off(world.name(slot))
        if peer != slot and world.name(peer) in world.agents:
            world.fail(peer, collateral=True)
        self.faults += 1
        for _ in range(3):
            self.view = None
            self.reconcile()
            world.now += datetime.timedelta(seconds=10)

    def exit(self, slot):
        code, collateral = self.random.choice([FINAL_CODE, FREE_CODE]), self.random.random() < 0.3
        self.world.exit(slot, code, collateral=collateral)
        self.final_exits += code == FINAL_CODE and not collateral

    def hang(self):
        world = self.world
        slots = range(world.status.controller.pods.count)
        world.go_quiet(*(slot for slot in slots if world.name(slot) in world.agents))

    def is_known(self, slot):
        """A pod that vanishes before it was ever seen cannot be told from one never created."""
        pods = self.world.status.controller.pods
        return pod_set.has_existed(pods, pod_set.pod_id(pods, slot))

    def check_step(self, before, after, actions):
        world = self.world
        self.audit.check(before, after, world.now)
        self.check_drain(before, after)
        self.check_failure(before, after)
        self.check_node_check(before, after)
        if self.final:
            assert (after.state, after.attempt, after.failures) == self.final
            assert not any(isinstance(action, plan.CreatePod) for action in actions)
        elif after.state in TERMINAL_STATES:
            self.final = (after.state, after.attempt, after.failures)

        raised = sum(after.failures.model_dump().values()) - sum(
            before.failures.model_dump().values()
        )
        assert raised in (0, 1)
        if raised and after.failures.controller == before.failures.controller:
            assert after.attempt not in self.charged_attempts, "one attempt was charged twice"
            self.charged_attempts.append(after.attempt)
            assert len(self.charged_attempts) <= self.faults, "a charge without a fault"

        if after.attempt > before.attempt:
            assert after.controller.phase is Phase.LAUNCHING
            config = world.job.spec.scaling_config
            assert after.workers == after.controller.pods.count * self.per_pod
            assert after.workers >= (config.min_workers or config.num_workers)
            assert after.workers <= (config.max_workers or config.num_workers)
            for slot in range(after.controller.pods.count):
                agent = self.view.agents[world.name(slot)]
                assert agent.state.phase != "running", "two attempts are live"
        pods = after.controller.pods
        ids = [pod_set.pod_id(pods, slot) for slot in range(pods.count)] + pods.spares
        assert len(ids) == len(set(ids)), "a pod has two places"
        if after.state is State.SUSPENDED:
            assert after.controller.pods.count == after.workers == 0
        holds = {condition.type for condition in after.conditions if condition.status == "True"}
        assert not {"Reconciling", "Stalled"} <= holds
        assert ("Done" in holds) == (after.state in TERMINAL_STATES)

    def check_node_check(self, before, after):
        is_on = self.world.job.spec.run_config.failure_config.check_nodes is not False
        if after.attempt > before.attempt and after.controller.barred_nodes and is_on:
            nodes = {member.node for member in group.members(self.world.job, after, self.view)}
            assert nodes.isdisjoint(after.controller.barred_nodes)
        for check in (after.controller.checks or {}).values():
            assert check.tries <= checking.MAX_TRIES
            assert after.attempt == before.attempt, "a check outlived its start"
        if self.checks and after.node_check != before.node_check:
            self.tally[f"checks {after.node_check.result}"] += 1
            assert (after.failures, after.attempt) == (before.failures, before.attempt)

    def check_failure(self, before, after):
        failure = after.last_failure
        assert min(count for _, count in after.failures) >= 0
        if after.failures.preemption < before.failures.preemption:
            self.tally["late reasons"] += 1
            assert (before.last_failure.reason, failure.reason) == ("PodUnreachable", "OOMKilled")
            assert after.failures.worker == before.failures.worker + 1
        if failure == before.last_failure:
            return
        self.tally[failure.reason] += 1
        if "says FailJob" in failure.message:
            self.tally["final codes"] += 1
            assert self.final_exits, "a secondary failure ended the job"
            assert after.controller.ending is State.ERRORED
        if "says Ignore" in failure.message:
            self.tally["free codes"] += 1
            assert (after.failures, after.controller.ending) == (before.failures, None)
        is_no_nodes = failure.reason in ("SidecarFailed", "CollectiveTimeout", "ExitCode")
        if is_no_nodes or failure.message.endswith("raised ValueError"):
            self.tally["failures that blame no node"] += 1
            blamed = [n.name for n in after.avoided_nodes or () if not (n.lost or n.leaving)]
            assert set(blamed) <= {node.name for node in before.avoided_nodes or ()}

    def check_drain(self, before, after):
        world, drain, phase = self.world, after.drain, after.controller.phase
        members = group.members(world.job, before, self.view)
        assert (drain is not None) == (phase is Phase.DRAINING)
        if drain and drain.reason == "Move" and not before.drain:
            self.tally["moves"] += 1
            assert after.failures == before.failures
            spares = group.spares(world.job, before, self.view)
            has_room = any(s.ready and s.node not in self.view.ailments for s in spares)
            config = world.job.spec.scaling_config
            may_shrink = before.workers > (config.min_workers or config.num_workers)
            assert has_room or may_shrink, "stopped for nothing"
        # A step that charges a late reason does nothing else, and the next follows at once.
        is_late_reason = after.failures.preemption < before.failures.preemption
        if drain and drain.deadline is None and not is_late_reason:
            self.tally["waits without limit"] += 1
            assert world.job.spec.run_config.failure_config.drain_timeout_s is None
            assert world.drain_kind in ("checkpoint", "both"), "no checkpoint is coming"
            assert not any(m.loss and not m.succeeded for m in members), "no pod is there for it"
        if before.controller.phase is not Phase.DRAINING or after.controller.ending:
            return
        if phase is Phase.TRAINING:
            self.tally["drains taken back"] += 1
            assert (after.state, after.attempt) == (State.RUNNING, before.attempt)
            assert (world.job.spec.suspend, after.controller.announced) == (False, False)
            assert not any(m.state.drain for m in members if m.working), "the drain goes on"
        elif phase is Phase.STOPPING and all(m.working and not m.broken for m in members):
            deadline = before.drain.deadline or world.job.spec.active_deadline_seconds
            signalled = world.drain_kind == "signal"
            assert deadline or signalled or after.controller.hung, "sound workers were stopped"

    def calm_down(self):
        """Once the faults stop, the job ends, and nothing of it is left running."""
        world = self.world
        world.edit(suspend=False)
        world.position = Position()
        for name, pod in list(world.pods.items()):
            if name in world.deaf or pod.deleted_by:
                world.lose(name, EVICTED)
                self.faults += 1
        world.deaf.clear()
        self.patience = 1  # the job must get to its end without any write that can wait
        # In some, no new pod ever starts. That ends the job too, unless it was told to go on.
        config = world.job.spec.run_config.failure_config
        has_limit = config.controller_failure_limit != -1
        strikes = [None, None, None, world.stick, world.fail_init]
        strike = self.random.choice(strikes) if has_limit else None
        if strike:  # it would put spare after spare on a node that their affinity rules out
            world.ailments.clear()
        for _ in range(1000):  # a misplaced spare is tried every 15 s, through each start timeout
            self.view = None
            is_on = world.job.spec.run_config.failure_config.check_nodes is not False
            if is_on and world.status.controller.barred_nodes:  # they are repaired
                world.edit(runConfig={"failureConfig": {"checkNodes": False}})
            before = (world.status, dict(world.pods), dict(world.agents))
            self.reconcile()
            for name in world.unplaced() if strike else ():
                strike(name, self.random.choice("abc"))
            if not strike:
                world.boot_all()
            if self.checks:
                world.measure()
            world.reach_checkpoint()
            self.report()
            for slot in range(world.status.controller.pods.count):
                agent = world.agents.get(world.name(slot))
                if agent and agent.state.phase == "running":
                    world.succeed(slot)
            if before == (world.status, world.pods, world.agents) and not world.once:
                if not world.wake_at:  # nothing would wake the operator again
                    break
                world.now = world.wake_at
        assert self.final, f"no progress: {world.status}"
        assert all(pod.stage is Stage.ENDED for pod in world.pods.values()), "a pod leaked"
        assert len(world.created) == len(set(world.created)), "a pod name was used twice"
        self.tally["starts given up"] += "maxStartFailures" in world.status.message
        self.check_hooks()
        self.check_result()

    def check_result(self):
        world = self.world
        agent = world.status.state is State.FINISHED and world.agents.get(world.name(0))
        if agent and (told := agent.state.progress):
            self.tally["results checked"] += 1
            stored = world.status.metrics, world.status.checkpoint.path
            assert stored == (told.metrics, told.checkpoint.path), "the last report was lost"

    def check_hooks(self):
        hooks, open_block = self.world.hooks, None
        for hook in hooks:
            if hook.startswith("enter "):
                assert open_block is None, hooks
                open_block = hook.removeprefix("enter ")
            elif hook.startswith("leave ") or hook == Hook.ABANDON_BLOCK:
                assert open_block, hooks
                assert hook in (f"leave {open_block}", Hook.ABANDON_BLOCK)
                open_block = None
        assert open_block is None, hooks
        aborted = self.world.status.state is State.ABORTED
        assert hooks.count(Hook.AFTER_CONTROLLER_START) == 1
        assert hooks.count(Hook.BEFORE_CONTROLLER_ABORT) == aborted
        assert hooks.count(Hook.AFTER_CONTROLLER_FINISH) == (not aborted)


def check(seed):
    """Run one history. Returns the states that the job went through, and what was tried."""
    history = History(seed)
    try:
        history.run()
    except AssertionError as error:
        raise AssertionError(f"seed {seed}: {error}") from error
    return history.world.states, history.tally


if __name__ == "__main__":
    histories = int(sys.argv[1])
    with multiprocessing.Pool() as pool:
        courses = pool.imap_unordered(check, range(histories), chunksize=500)
        outcomes = collections.Counter(states[-1].value for states, _ in courses)
    print(f"{histories} histories kept every invariant: {dict(outcomes)}")
