"""A model of a cluster and its agents, small enough to drive the pure controller by hand."""

import dataclasses
import datetime

from tests.unit.builders import make_job
from trainshed.protocol.messages import AgentState, Failure, WorkDir
from trainshed.protocol.steps import Steps
from trainshed_operator.api.spec import Spec
from trainshed_operator.api.status import Budget
from trainshed_operator.controller import machine, plan
from trainshed_operator.controller.admission.queue import Position
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.observation import (
    Agent,
    Ailment,
    Loss,
    Observation,
    Pod,
    PodRevision,
    Stage,
)

EPOCH = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
START_TIMEOUT_S = 600
EVICTED = Loss(Budget.PREEMPTION, "Evicted", "was evicted")
NODE_LOST = Loss(Budget.PREEMPTION, "NodeLost", "lost its node", blames_node=True)
OOM_KILLED = Loss(
    Budget.WORKER, "OOMKilled", "ran out of memory", container="trainer", exit_code=137
)
SIDECAR_DEAD = Loss(
    Budget.WORKER, "SidecarFailed", "has a dead sidecar", "oops", container="side", exit_code=7
)
LAUNCH_FAILURE = "raised AcceleratorError: CUDA error: unspecified launch failure"
ECC_ERROR = "raised AcceleratorError: CUDA error: uncorrectable ECC error encountered"
INIT_FAILED = Loss(
    Budget.CONTROLLER, "InitContainerFailed", "failed", "no data", container="fetch", exit_code=3
)


class World:
    def __init__(self, workers=2, per_pod=1, **failure_config):
        self.job = make_job(
            scalingConfig={"numWorkers": workers, "workersPerPod": per_pod},
            runConfig={"failureConfig": failure_config},
        )
        self.now = self.watched_since = EPOCH
        self.revision = "first"
        self.agent = "agent"  # its hash, of which the release noted none
        self.queueing = {}  # what the pod revision says of queues
        self.pods = {}
        self.agents = {}
        self.deaf = set()  # pods whose agents the operator cannot reach
        self.notices = {}
        self.ailments = {}
        self.drain_kind = "checkpoint"  # what the agents answer a drain with; a released one, None
        self.told = False  # the program knows of the drain, so it cannot be taken back
        self.created = []
        self.states = []
        self.hooks = []
        self.once = {}  # what the next step is told beside the pods
        self.wake_at = None
        self.position = Position()
        self.claim = None

    @property
    def status(self):
        return self.job.status

    def name(self, slot):
        return pod_set.pod_name(self.job.child_prefix, self.status.controller.pods, slot)

    def edit(self, **spec):
        written = self.job.spec.model_dump(exclude_unset=True)
        for key, value in spec.items():
            written[key] = written.get(key, {}) | value if isinstance(value, dict) else value
        spec = Spec.model_validate(written)
        self.job = dataclasses.replace(self.job, spec=spec, generation=self.job.generation + 1)

    def resize(self, least, most=None, **more):
        """To a fixed size or, given two numbers, an elastic one."""
        counts = (None, least, most) if most else (least, None, None)
        fields = zip(("numWorkers", "minWorkers", "maxWorkers"), counts, strict=True)
        self.edit(scalingConfig=dict(fields) | more)

    # The operator.

    def observe(self):
        per_pod = self.job.spec.scaling_config.workers_per_pod
        return Observation(
            pod_revision=PodRevision(
                hash=self.revision,
                image="image",
                workers_per_pod=per_pod,
                agent=self.agent,
                **self.queueing,
            ),
            start_timeout=datetime.timedelta(seconds=START_TIMEOUT_S),
            watched_since=self.watched_since,
            pods=dict(self.pods),
            agents=dict(self.agents),
            ailments=dict(self.ailments),
            position=self.position,
            **self.once,
        )

    def write(self, observation=None):
        """The first half of a pass. Returns the actions, which a crash would drop."""
        return self.store(machine.step(self.job, observation or self.observe(), self.now))

    def store(self, step):
        if step.status.state is not self.status.state:
            self.states.append(step.status.state)
        if step.status.controller.hooks.sequence != self.status.controller.hooks.sequence:
            self.hooks += step.status.controller.hooks.pending
            self.watched_since = self.now  # nothing is observed while hooks run
        self.job = dataclasses.replace(self.job, status=step.status)
        self.once, self.wake_at, self.claim = {}, step.wake_at, step.claim
        return step.actions

    def act(self, actions):
        for action in actions:
            match action:
                case plan.CreatePod(name=name, slot=slot) if name not in self.pods:
                    self.created.append(name)
                    new = Pod(
                        name=name, uid=name, slot=slot, stage=Stage.UNSCHEDULED, since=self.now
                    )
                    self.pods[name] = new
                case plan.LabelPod(name=name, slot=slot) if name in self.pods:
                    self.change(name, slot=slot)
                case plan.DeletePod(name=name) if name in self.deaf & self.pods.keys():
                    self.evict(name)  # and it stays Terminating
                case plan.DeletePod(name=name):
                    self.vanish(name)
                case plan.EndPod(name=name) if name in self.pods:
                    self.change(name, stage=Stage.ENDED, told_to_end=True)
                case plan.SendOrder(pod=name, order=order):
                    self.deliver(name, order)

    def settle(self):
        """Run passes until nothing changes."""
        for _ in range(50):
            before = (self.status, dict(self.pods), dict(self.agents))
            self.act(self.write())
            if before == (self.status, self.pods, self.agents):
                return self.status
        raise AssertionError("the controller does not come to rest")

    def wait(self, seconds):
        """Let time pass. As in the operator, the controller steps only when it asked to."""
        self.settle()
        end = self.now + datetime.timedelta(seconds=seconds)
        while self.wake_at and self.wake_at <= end:
            self.now = self.wake_at
            self.settle()
        self.now = end
        return self.status

    # The cluster.

    def change(self, name, **fields):
        self.pods[name] = dataclasses.replace(self.pods[name], **fields)

    def boot(self, name, node="node"):
        self.change(name, stage=Stage.RUNNING, node=node, ip=f"ip-{name}", port=1, since=self.now)
        self.change(name, obstacle=None, stuck_on=None, activity=None, short_of=frozenset())
        self.agents[name] = Agent(state=AgentState(), connected=True)

    def boot_all(self, node=None):
        for name, pod in self.pods.items():
            if pod.stage < Stage.RUNNING:
                self.boot(name, node or f"node of {name}")

    def unplaced(self):
        return [name for name, pod in self.pods.items() if pod.stage is Stage.UNSCHEDULED]

    def turn_down(self, *names):
        """The scheduler finds no room for these pods, or for any that is waiting."""
        for name in names or self.unplaced():
            self.change(name, obstacle="Insufficient gpu.", short_of=frozenset({"gpu"}))

    def stick(self, name, node="node", reason="ImagePullBackOff"):
        """Its kubelet keeps failing to start it."""
        self.change(name, stage=Stage.STARTING, node=node, obstacle=reason, stuck_on=reason)

    def fail_init(self, name, node="node"):
        self.change(name, stage=Stage.ENDED, node=node, loss=INIT_FAILED, stuck_on=None)

    def start(self):
        self.settle()
        self.boot_all()
        return self.settle()

    def lose(self, name, loss):
        self.change(name, stage=Stage.ENDED, loss=loss)

    def sicken(self, node):
        self.ailments[node] = (Ailment("its condition KernelDeadlock is True"),)

    def kill_sidecar(self, name):
        """Its agent and its workers live on."""
        self.change(name, loss=SIDECAR_DEAD, has_running_sidecar=False)

    def evict(self, name):
        self.change(name, loss=EVICTED, deleted_by=self.now + datetime.timedelta(seconds=120))

    def vanish(self, name):
        self.pods.pop(name, None)
        self.agents.pop(name, None)

    def cut_off(self, name):
        self.deaf.add(name)
        self.agents[name] = dataclasses.replace(
            self.agents[name], connected=False, problem="mute", disconnected_at=self.now
        )

    def kill_agent(self, name):
        """Its pod's status does not say so yet."""
        self.cut_off(name)
        self.agents[name] = dataclasses.replace(self.agents[name], absent=True)

    # The agents.

    def tell(self, name, **fields):
        state = dataclasses.replace(self.agents[name].state, **fields)
        self.agents[name] = dataclasses.replace(
            self.agents[name], state=state, failure_heard_at=self.now
        )

    def deliver(self, name, order):
        if name in self.deaf or name not in self.agents or self.pods[name].stage != Stage.RUNNING:
            return
        state = self.agents[name].state
        if order.verb == "exit":
            self.change(
                name, stage=Stage.LINGERING if self.pods[name].has_running_sidecar else Stage.ENDED
            )
        elif order.attempt > state.attempt:
            phase = "running" if order.verb == "run" else "ended"
            kept = WorkDir(unsaved=state.work_dir.unsaved)
            self.agents[name] = Agent(
                state=AgentState(attempt=order.attempt, phase=phase, work_dir=kept), connected=True
            )
            self.notices.pop(name, None)
            self.told = False
        elif order.verb == "drain":
            self.notices[name] = order.notice
            if state.phase != "ended" and not state.drain and self.drain_kind:
                self.tell(name, drain=self.drain_kind, continued=0)
        elif order.verb == "continue":
            assert self.drain_kind, "a released agent got an order that it does not know"
            if state.phase == "running" and state.drain == "checkpoint" and not self.told:
                self.notices.pop(name, None)
                self.tell(name, drain=None)
            if not self.agents[name].state.drain and state.continued != order.generation:
                self.tell(name, continued=order.generation)
        elif order.verb == "stop" and order.attempt == state.attempt and state.phase == "running":
            self.tell(name, phase="ended")

    def take_steps(self, count, step_s=1, skew_s=0, **fields):
        """The running pods tell of so many more steps, the last of which ends now."""
        now = self.now.timestamp() + skew_s
        groups = self.status.controller.replicas
        for slot in range(self.status.controller.pods.count):
            agent = self.agents.get(name := self.name(slot))
            if not (agent and agent.connected and agent.state.phase == "running"):
                continue
            leads = slot % groups.pods_per_group == 0 if groups else slot == 0
            known = agent.state.steps or Steps(leads=leads, has_optimizer=True)
            if fields.get("loop", known.loop or "train-0-1") != known.loop:
                begun = {"loop": "train-0-1", "start": 0, "saved": None} | fields
                known = dataclasses.replace(known, step=begun["start"] or 0, **begun)
            told = {
                "count": known.count + count,
                "step": known.step + count,
                "seconds": known.seconds + count * step_s,
                "first_at": known.first_at or (count and now - (count - 1) * step_s),
                "last_at": now,
                "step_s": step_s,
                "period_s": step_s,
            }
            state = dataclasses.replace(
                agent.state, steps=dataclasses.replace(known, **told | fields)
            )
            self.agents[name] = dataclasses.replace(agent, state=state, clock_lag_s=-skew_s)

    def train(self, seconds, **fields):
        """A step each second, unless `step_s` says otherwise."""
        self.wait(seconds)
        self.take_steps(round(seconds / fields.get("step_s", 1)), **fields)
        return self.settle()

    def succeed(self, *slots):
        for slot in slots or range(self.status.controller.pods.count):
            self.tell(self.name(slot), phase="ended", succeeded=True)

    def reach_checkpoint(self):
        """The workers that have notice end there."""
        for name in self.notices.keys() & self.agents.keys() - self.deaf:
            if self.agents[name].state.phase == "running":
                self.tell(name, phase="ended", drained=True)
        self.notices = {}

    def go_quiet(self, *slots, progressed=True):
        for name in map(self.name, slots):
            self.tell(name, quiet=True, progressed=progressed)
            self.agents[name] = dataclasses.replace(self.agents[name], quiet_since=self.now)

    def fail(self, slot, summary="raised ValueError", reason="Exception", **fields):
        failure = Failure(rank=slot, reason=reason, summary=summary, **fields)
        self.tell(self.name(slot), phase="ended", failure=failure)

    def exit(self, slot, code, **fields):
        self.fail(slot, f"exited with code {code}", "ExitCode", **fields)


class Replicated(World):
    def __init__(self, groups=3, pods=1, per_pod=1, storage=None, **failure_config):
        super().__init__(groups * pods * per_pod, per_pod, **{"maxFailures": -1} | failure_config)
        self.orders = {}
        self.edit(
            backendConfig={"framework": "torchft", "workersPerReplicaGroup": pods * per_pod},
            runConfig={"storagePath": storage},
        )
        assert self.start().state == "Running"
        self.hooks, self.states = [], []

    def deliver(self, name, order):
        self.orders[name] = order
        if order.verb not in ("drain", "continue"):
            self.notices.pop(name, None)
        super().deliver(name, order)

    def order(self, slot):
        return self.orders[self.name(slot)]

    def running(self):
        """The attempt that each slot's agent is running, or 0."""
        agents = map(self.agents.get, map(self.name, range(self.status.controller.pods.count)))
        return [a.state.attempt if a and a.state.phase == "running" else 0 for a in agents]

    def heal(self, slot):
        self.tell(self.name(slot), in_step=True)
        return self.settle()


def exit_rule(action, *values, operator="In", container=None):
    codes = {"containerName": container, "operator": operator, "values": list(values)}
    return {"action": action, "onExitCodes": codes}


def started(*args, **options):
    world = World(*args, **options)
    assert world.start().state == "Running"
    return world


def true_conditions(status):
    return {condition.type for condition in status.conditions if condition.status == "True"}
