"""The worker group as the controller sees it: each slot with its pod, agent and ranks."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trainshed.protocol.messages import AgentState, Failure, Files, WorkDir
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.replicas import RepairPhase
from trainshed_operator.api.status import Budget, Status
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.observation import (
    Agent,
    Loss,
    Observation,
    Pod,
    Stage,
)
from trainshed_operator.controller.core.reasons import Reason

_UNHEARD = Agent()
_STORING = ("changing", "saving")
BETWEEN_ATTEMPTS = (RepairPhase.STOPPED, RepairPhase.PLACING)
VANISHED = Loss(Budget.PREEMPTION, Reason.POD_DELETED, "was deleted")
# A host that shuts down without the kubelet's help ends its containers so, and gives no reason.
TERMINATED = Loss(Budget.PREEMPTION, Reason.TERMINATED, "was sent SIGTERM by its host")


class Member(NamedTuple):
    """A tuple, since every step makes one for each pod, and a frozen dataclass is slow to make."""

    slot: int | None  # None for a spare
    id: str
    name: str
    pod: Pod | None
    agent: Agent
    loss: Loss | None
    state: AgentState | None  # the agent's state, if that is about the current attempt
    replica_group: int | None = None
    awaiting_replacement: bool = (
        False  # its replica group is between attempts, while the others train
    )

    @property
    def node(self) -> str | None:
        return self.pod.node if self.pod else None

    @property
    def uncreated(self) -> bool:
        return self.pod is None and self.loss is None

    @property
    def reachable(self) -> bool:
        return self.pod is not None and self.pod.stage is Stage.RUNNING and self.agent.connected

    @property
    def ready(self) -> bool:
        """Whether it could start an attempt now."""
        pod = self.pod
        running = pod is not None and pod.stage is Stage.RUNNING and not (self.loss or pod.stuck_on)
        state = self.agent.state if self.agent.connected else None
        return running and state is not None and state.phase in ("idle", "ended")

    @property
    def warm(self) -> bool:
        """Whether its workers would start without a wait for imports."""
        return self.ready and not (self.agent.state and self.agent.state.warming)

    @property
    def succeeded(self) -> bool:
        return self.state is not None and self.state.succeeded

    @property
    def failure(self) -> Failure | None:
        return self.state.failure if self.state else None

    @property
    def broken(self) -> bool:
        """Whether it can no longer do its part of the current attempt."""
        stopped = self.state is not None and self.state.phase != "running"
        return not (self.succeeded or self.awaiting_replacement) and bool(
            self.loss or self.failure or stopped
        )

    @property
    def working(self) -> bool:
        """Whether its workers may be running, where we can still talk to them."""
        alive = self.pod is not None and self.pod.stage is Stage.RUNNING and not self.agent.problem
        over = self.state is not None and (self.state.phase == "ended" or self.state.drained)
        return alive and not (over or self.succeeded or self.awaiting_replacement)

    @property
    def terminating(self) -> bool:
        return self.state is not None and self.state.phase == "terminating"

    @property
    def taken(self) -> bool:
        """Whether its pod is being taken away, or has been."""
        return self.loss.is_preemption if self.loss else self.terminating

    @property
    def leaving(self) -> bool:
        """Whether its pod is being taken away with notice."""
        if self.agent.connected:
            return self.taken and (self.working or self.drained)
        # The kubelet's SIGTERM begins a drain, even if we have not reached the agent.
        deleted = bool(self.pod and self.pod.deleted_by and self.pod.stage is Stage.RUNNING)
        return self.taken and deleted

    @property
    def dying(self) -> bool:
        """Whether its agent has ended, and the kubelet has yet to say why."""
        if self.pod and self.loss:
            return self.loss.provisional and not self.pod.has_running_sidecar
        return self.pod is not None and self.agent.absent

    @property
    def drained(self) -> bool:
        return self.state is not None and self.state.drained

    @property
    def heard(self) -> bool:
        return self.agent.state is not None

    @property
    def unsaved(self) -> Files | None:
        """What would be lost with its pod."""
        return self.agent.state.work_dir.unsaved if self.agent.state else None

    @property
    def storing(self) -> bool:
        """Whether it has files that are yet to reach storage, and is there to send them."""
        if not (self.reachable and self.state):
            return False
        told = self.state.work_dir
        # With a dead sidecar it stays a member until they are stored, or can be named as lost.
        may_fail = bool(self.loss and self.loss.is_sidecars and told.behind)
        return (told.stage in _STORING or may_fail) and not cannot_store(self.loss, told)

    @property
    def sending(self) -> bool:
        """Whether it is storing, and storage takes what it sends."""
        told = self.agent.state and self.agent.state.work_dir
        return bool((self.storing or self.behind) and told and not told.problem)

    @property
    def behind(self) -> bool:
        """Whether it stores the files of an attempt that has ended. A restart need not wait."""
        return self.reachable and self.agent.state is not None and self.agent.state.work_dir.behind

    @property
    def saving(self) -> bool:
        """Whether its workers are gone, and only their files are left to send."""
        return self.storing and self.state is not None and self.state.work_dir.stage != "changing"

    @property
    def rescuing(self) -> bool:
        state = self.state if self.reachable else None
        return state is not None and (state.rescuing or state.clean_up == "working")

    @property
    def settled(self) -> bool:
        """Whether the current attempt is known to be over here."""
        if self.storing:
            return False
        ended = self.state is not None and self.state.phase == "ended"
        if self.loss and not self.succeeded and not (self.loss.is_sidecars and self.reachable):
            return not self.loss.provisional
        return ended or self.succeeded or self.awaiting_replacement or self.pod is None

    def describe_taking(self) -> str:
        return f"pod {self.name} {self.loss.summary if self.loss else 'is terminating'}"


def members(job: TrainJob, status: Status, observation: Observation) -> list[Member]:
    pods = status.controller.pods
    ids = ((slot, pod_set.pod_id(pods, slot)) for slot in range(pods.count))
    return _look_up(ids, job, status, observation)


def spares(job: TrainJob, status: Status, observation: Observation) -> list[Member]:
    ids = ((None, identifier) for identifier in status.controller.pods.spares)
    return _look_up(ids, job, status, observation)


def _look_up(
    ids: Iterable[tuple[int | None, str]], job: TrainJob, status: Status, observation: Observation
) -> list[Member]:
    prefix, replicas, found = job.child_prefix, status.controller.replicas, []
    for slot, identifier in ids:
        name = f"{prefix}-{identifier}"
        pod = observation.pods.get(name)
        agent = observation.agents.get(name, _UNHEARD)
        if pod and pod.stuck_on and pod.stage is Stage.RUNNING and _is_the_releases(status):
            pod = dataclasses.replace(pod, stuck_on=None)  # it is a sidecar that cannot start
        if pod:
            loss = _loss(pod, agent) if pod.loss or pod.suspect else None
            if loss and loss.is_sidecars and _is_kept(job, status, identifier, agent, loss):
                loss = None
        else:
            loss = VANISHED if pod_set.has_existed(status.controller.pods, identifier) else None
        attempt, replica_group, awaiting_replacement = status.attempt, None, False
        if replicas and slot is not None:
            replica_group = slot // replicas.pods_per_group
            attempt = replicas.attempt_of(replica_group)
            awaiting_replacement = replicas.phase_of(replica_group) in BETWEEN_ATTEMPTS
        current = (
            agent.state is not None
            and 0 < agent.state.attempt == attempt
            and not awaiting_replacement
        )
        state = agent.state if current else None
        found.append(
            Member(
                slot, identifier, name, pod, agent, loss, state, replica_group, awaiting_replacement
            )
        )
    return found


def _loss(pod: Pod, agent: Agent) -> Loss | None:
    """What the pod's status says, in the light of what its agent does."""
    loss = pod.loss or (pod.suspect if _has_failed(agent) else None)
    terminating = agent.state is not None and agent.state.phase == "terminating"
    # SIGKILL follows SIGTERM when a host has waited long enough, and is then no crash.
    if loss and loss.reason == Reason.AGENT_EXITED and terminating:
        return dataclasses.replace(TERMINATED, provisional=loss.provisional)
    # When a whole pod ends, the kubelet may tell of its sidecar first.
    has_just_gone = agent.absent and agent.state and not agent.problem
    is_ending = pod.stage is Stage.RUNNING and (terminating or has_just_gone)
    return None if loss and loss.is_sidecars and is_ending else loss


def _is_kept(job: TrainJob, status: Status, identifier: str, agent: Agent, loss: Loss) -> bool:
    """Whether a pod with a dead sidecar is worth more than a new one."""
    policy = job.spec.pod_failure_policy
    matched = policy.match(loss.container, loss.exit_code) if policy else None
    if matched and matched[1] == "FailJob":
        return False
    if _is_the_releases(status):
        return True
    if agent.state is None:
        return identifier in (status.controller.file_holders or ())
    told = agent.state.work_dir
    return bool(told.unsaved) and not (_has_failed(agent) or cannot_store(loss, told))


def _is_the_releases(status: Status) -> bool:
    """Release 0.1.0 let a job do without its sidecars, and its agent tells of no files."""
    return status.controller.pods.agent is None


def _has_failed(agent: Agent) -> bool:
    return bool(agent.state and agent.state.failure and not agent.state.failure.collateral)


def cannot_store(loss: Loss | None, told: WorkDir) -> bool:
    """Whether storage may have been served by a sidecar that has died, so no wait can help."""
    return bool(loss and loss.is_sidecars and told.problem)


def in_rank_order(group: Sequence[Member]) -> list[Member]:
    """As in Ray, each node holds a contiguous block of ranks. Slot 0 always has rank 0."""
    if group and group[0].replica_group is not None:
        return list(group)  # a replacement inherits its ranks, on whichever node it lands
    by_node: dict[str | None, list[Member]] = {}
    for member in group:
        by_node.setdefault(member.node, []).append(member)
    return [member for on_node in by_node.values() for member in on_node]


def first_rank(group: Sequence[Member], member: Member, workers_per_pod: int) -> int | None:
    """None if the ranks cannot be worked out any more, because a pod has left no trace."""
    if member.replica_group is not None and member.slot is not None:
        return member.slot * workers_per_pod
    nodes_matter = member.slot != 0 and len(group) > 2
    if nodes_matter and any(other.node is None for other in group):
        return None
    return in_rank_order(group).index(member) * workers_per_pod
