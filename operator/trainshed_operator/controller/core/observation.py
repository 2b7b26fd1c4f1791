"""All that the controller is told about the world."""

import dataclasses
import datetime
import enum
from collections.abc import Mapping
from typing import NamedTuple

from trainshed.protocol.messages import AgentState
from trainshed_operator.api.gpu_defaults import GpuDefaults
from trainshed_operator.api.pinned_defaults import PinnedDefaults
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.admission import fit, queue
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.verdict import Verdict


class Stage(enum.IntEnum):
    """How far a pod has come."""

    UNSCHEDULED = 0
    STARTING = 1  # on a node, but the trainer container has not run yet
    RUNNING = 2
    LINGERING = 3  # the trainer has exited, but the pod still holds its resources
    ENDED = 4


@dataclasses.dataclass(frozen=True)
class Loss:
    """Why a pod can serve no further attempt."""

    budget: Budget | None  # None if a new pod would fare no better
    reason: str
    summary: str  # follows "pod NAME ": "was evicted"
    detail: str = ""
    blames_node: bool = False
    provisional: bool = False  # the kubelet gives its reasons only once the whole pod has ended
    container: str | None = None  # the one that failed and its code, for podFailurePolicy
    exit_code: int | None = None

    @property
    def is_sidecars(self) -> bool:
        """The pod's agent and workers outlive such a loss."""
        return self.reason == Reason.SIDECAR_FAILED

    @property
    def is_preemption(self) -> bool:
        return self.budget is Budget.PREEMPTION


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pod:
    name: str
    uid: str
    stage: Stage
    since: datetime.datetime  # when it was created or, once RUNNING, when the trainer started
    slot: int | None = None  # by its label; None for a spare
    node: str | None = None
    ip: str | None = None
    port: int = 0
    obstacle: str | None = None  # why it is not running yet, according to Kubernetes
    stuck_on: str | None = None  # the kubelet's reason, if it tries to start the pod and fails
    gated: bool = False  # the scheduler may not look at it yet
    activity: str | None = None  # or what it is busy with, as in "is pulling its image"
    needs: fit.Needs | None = None
    short_of: frozenset[str] = frozenset()  # the resources that the scheduler could not find
    loss: Loss | None = None
    deleted_by: datetime.datetime | None = None  # set once it is being deleted
    has_running_sidecar: bool = False  # a plain one, which keeps the pod from ending
    has_native_sidecar: bool = False
    suspect: Loss | None = None  # a native sidecar that is down, and to blame if a worker fails
    told_to_end: bool = False
    groups: tuple[tuple[str, str], ...] = ()  # each scheduler callback's name, and its group's
    finalizers: tuple[str, ...] = ()
    secret: str | None = None  # the names of the two that bring it its key and its job
    config_map: str | None = None
    imposed_limits: tuple[tuple[str, str], ...] = ()  # the trainer's that the job did not set

    @property
    def is_lost(self) -> bool:
        """By more than a sidecar's death, with which it may be kept."""
        return self.loss is not None and not self.loss.is_sidecars


@dataclasses.dataclass(frozen=True)
class NodeNotice:
    """Of a node that its cloud may take back."""

    seconds: int  # that its pods then have
    given_at: datetime.datetime | None = None  # set if it is going, and no one evicts its pods


class Ailment(NamedTuple):
    """A sign that a node is unhealthy."""

    summary: str
    taint: fit.Taint | None = None  # a job that tolerates this does not mind
    silent_since: datetime.datetime | None = None  # set if its kubelet has only gone unheard


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent:
    """The latest message from a pod's agent. It is kept when the connection breaks."""

    state: AgentState | None = None
    failure_heard_at: datetime.datetime | None = None
    quiet_since: datetime.datetime | None = None  # when it said so, by our clock
    clock_lag_s: float = 0  # how far its pod's clock is behind ours, if it has told of steps
    connected: bool = False
    disconnected_at: datetime.datetime | None = None
    problem: str | None = None  # why it is not connected
    absent: bool = False  # its pod's address answers, but the agent is not there


@dataclasses.dataclass(frozen=True)
class Refusal:
    """Why the pods were not created."""

    message: str
    invalid: bool  # the job itself is at fault, so asking again cannot help
    reason: Reason = Reason.PODS_REFUSED


@dataclasses.dataclass(frozen=True, kw_only=True)
class PodRevision:
    """What pods made now would be made from."""

    hash: str
    image: str
    workers_per_pod: int
    agent: str | None = None  # a hash. It is not in the revision, so an upgrade replaces no pod.
    pod_defaults: PinnedDefaults | None = None
    default_storage: str | None = None
    gpu_defaults: GpuDefaults | None = None
    commit_source: str | None = None  # as in the status. None if there is nothing to pin.
    packages_source: str | None = None
    held: bool = False  # a queue or a gang scheduler places the group, all or nothing
    exact_count: int = 0  # the group's size, if the queue deletes any pod beyond it
    conflict: str | None = None  # what the spec asks for that it cannot serve


@dataclasses.dataclass(frozen=True, kw_only=True)
class Observation:
    pod_revision: PodRevision
    start_timeout: datetime.timedelta
    # When this operator took the job on, or last waited for its hooks. Agents cannot have
    # answered orders that it had yet to send.
    watched_since: datetime.datetime
    pods: Mapping[str, Pod] = dataclasses.field(default_factory=dict)
    agents: Mapping[str, Agent] = dataclasses.field(default_factory=dict)
    notices: Mapping[str, NodeNotice] = dataclasses.field(default_factory=dict)  # by node
    ailments: Mapping[str, tuple[Ailment, ...]] = dataclasses.field(default_factory=dict)  # too
    refusal: Refusal | None = None
    queue_message: str | None = None  # why a queue or a gang scheduler keeps the pods waiting
    verdict: Verdict = dataclasses.field(default_factory=Verdict)
    position: queue.Position = dataclasses.field(default_factory=queue.Position)
    callback_error: str | None = None
    callback_selector: dict[str, str] | None = None  # from on_controller_start_worker_group
