"""A TrainJob's status: what users read, and the controller's own part."""

import datetime
import enum
from typing import Literal

from pydantic import Field

from trainshed_operator.api.drain import Drain
from trainshed_operator.api.gpu_defaults import GpuDefaults
from trainshed_operator.api.ledger import Ledger
from trainshed_operator.api.model import JsonObject, JsonValue, Model
from trainshed_operator.api.node_check import Checking, NodeCheck
from trainshed_operator.api.pinned_defaults import PinnedDefaults
from trainshed_operator.api.record import Attempt, Files, Goodput, Progress, Recovery
from trainshed_operator.api.replicas import Replicas
from trainshed_operator.api.runtime_ref import TakenRuntime
from trainshed_operator.api.slowness import SlowMove, SlowRank, SlowWait
from trainshed_operator.api.stall import Stall
from trainshed_operator.api.starts import FailedStarts, Stuck
from trainshed_operator.api.suspicion import Moves, Suspicion
from trainshed_operator.api.time_use import TimeUse

FORMAT_VERSION = 1


class State(enum.StrEnum):
    INITIALIZING = "Initializing"
    SCHEDULING = "Scheduling"
    RESCHEDULING = "Rescheduling"
    RUNNING = "Running"
    PREEMPTING = "Preempting"
    RESTARTING = "Restarting"
    RESIZING = "Resizing"
    SUSPENDED = "Suspended"
    SHUTTING_DOWN = "ShuttingDown"
    FINISHED = "Finished"
    ERRORED = "Errored"
    ABORTED = "Aborted"


TERMINAL_STATES = frozenset({State.FINISHED, State.ERRORED, State.ABORTED})


class Budget(enum.StrEnum):
    WORKER = "worker"
    CONTROLLER = "controller"
    PREEMPTION = "preemption"


class Phase(enum.StrEnum):
    """Where the worker group is in its life, which is finer than the job's state."""

    DOWN = "Down"  # no group, though pods of the last one may be waiting for the next
    SELECTING = "Selecting"  # asking the callbacks for a label selector
    PLACING = "Placing"  # creating pods and waiting for their agents
    LAUNCHING = "Launching"  # the agents are being told to start
    TRAINING = "Training"
    DRAINING = "Draining"  # the workers have notice, and are heading for a checkpoint
    STOPPING = "Stopping"  # every agent is asked to stop and say what it saw
    STOPPED = "Stopped"
    CLOSING = "Closing"  # the group's shutdown
    ABORTING = "Aborting"
    RELEASING = "Releasing"  # the job is ending with no group to shut down


# In these the workers may be running.
LIVE_PHASES = frozenset({Phase.LAUNCHING, Phase.TRAINING, Phase.DRAINING, Phase.STOPPING})


class Failures(Model):
    worker: int = 0
    """Counted against maxFailures."""
    controller: int = 0
    """Counted against controllerFailureLimit."""
    preemption: int = 0
    """Counted against maxPreemptionFailures."""


class LastFailure(Model):
    reason: str
    """The kind of failure, such as Exception, Signal, OOMKilled or Evicted."""
    message: str
    """What happened, with the end of the traceback if there is one."""
    rank: int | None = None
    """The rank that failed first. For a whole pod, its lowest rank."""
    pod: str | None = None
    """Its pod."""
    node: str | None = None
    """Its node."""
    attempt: int = 0
    """The attempt that failed, or the one before a start that failed."""
    budget: Budget | None = None
    """The counter that it raised. Unset for an error that no retry can fix."""
    time: datetime.datetime | None = None
    """When it was counted."""


class Checkpoint(Model):
    path: str
    """Its directory or file."""
    step: int | None = None
    """Its step. Set only for the latest that Transformers or Lightning has saved."""
    metrics: dict[str, str] = Field(default_factory=dict)
    """What rank 0 reported with it, or had logged by then."""
    time: datetime.datetime | None = None
    """When the operator learnt of it."""


class Standby(Model):
    ready: bool = False
    """A restart would be warm: every worker and every spare pod has a process that waits with the
    program's libraries imported."""
    memory_bytes: int = 0
    """What those processes hold, over all pods, to within a tenth."""
    message: str | None = None
    """Why restarts are cold."""


class Condition(Model):
    type: str
    """Running, Suspended, Succeeded, Failed, Done, Ready, Reconciling or Stalled."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str = ""
    """Why, in a sentence."""
    last_transition_time: datetime.datetime
    """When status last changed."""


class PodSet(Model):
    """The pods that should exist. A pod is named after its slot and a serial, which only rises."""

    count: int = 0
    """How many slots there are."""
    revision: str = ""
    """A hash of all that the pods were made from."""
    agent: str | None = None
    """A hash of the agent that they run. The first release noted none."""
    label_selector: dict[str, str] | None = None
    """A callback's replacement for scalingConfig.labelSelector."""
    base_serial: int = 0
    """The serial of every slot that is not in replacements."""
    replacements: dict[str, str] = Field(default_factory=dict)
    """The ids of pods that replaced another or were added, by slot."""
    spares: list[str] = Field(default_factory=list)
    """The ids of the spare pods, and of those to grow into."""
    last_serial: int = 0
    """The highest serial given out."""
    seen_serial: int = -1
    """Pods up to this serial have existed, so one that is missing is lost."""
    group_size: int | None = None
    """How many of them queued together, in a queue that counts them. Any others queue alone."""
    requeues: int | None = None
    """How often the job has left that queue, to join it anew."""


class Hooks(Model):
    """Callback hooks that the last transition owes, stored so that a crash cannot skip them."""

    sequence: int = 0
    """How many transitions have owed hooks."""
    pending: list[str] = Field(default_factory=list)
    """The hooks not yet known to have run, in order."""
    previous_state: State | None = None
    """The state before that transition."""
    block_started: datetime.datetime | None = None
    """When the group's latest start or shutdown began."""


class Streak(Model):
    """The latest worker failures that were alike."""

    error: int = 0
    """A hash of the error and of the checkpoint that the attempt left."""
    errors: int = 0
    """How often in a row that has come."""
    node: str | None = None
    """Where the latest began, if that may have been its cause."""
    rank: int | None = None
    """The rank of the first that began there."""
    node_failures: int = Field(0, alias="strikes")
    """How many in a row began there."""


class Growth(Model):
    """The latest times that the job set out to grow into new room."""

    checkpoint: int = 0
    """A hash of the checkpoint that it had the last time."""
    streak: int = 0
    """How often in a row it had that one."""


class AvoidedNode(Model):
    name: str
    """The node."""
    reason: str
    """Why new pods keep off it."""
    strict: bool = True
    """False once a pod has fitted nowhere else, which makes it a preference."""
    lost: bool = False
    """It went away or evicted a pod, so it may come back sound."""
    leaving: bool | None = None
    """Pods that are there work on until others are ready to take their places."""


class ControllerStatus(Model):
    # Each group names the module under `controller` that owns it. The rules in `phases` also
    # set and clear other groups' fields when a start, an attempt or a suspension begins or ends.

    version: int = FORMAT_VERSION
    """The format of this status."""

    # core.draft, within the table in core.transitions
    phase: Phase = Phase.DOWN
    """Where the worker group is in its life."""
    since: datetime.datetime | None = None
    """When that phase began."""

    # core.pod_set
    pods: PodSet = Field(default_factory=PodSet)
    """The pods that should exist."""

    # phases.starting: what the first start fixes
    pod_defaults: PinnedDefaults | None = None
    """The administrator's defaults that are fixed at the first start."""
    default_storage: str | None = None
    """The runtime's or the cluster's storage, if the job took it, fixed at the first start."""
    gpu_defaults: GpuDefaults | None = None
    """The cluster's defaults for GPU workers, which are fixed at the first start."""

    # run.pins
    commit_source: str | None = None
    """A hash of what status.commit was found from."""
    packages_source: str | None = None
    """The same for status.packages."""

    # Set only on a client's request for a storage pod, which is no job.
    storage_pod: JsonObject | None = None
    """The pod with which a user can reach this spec's storage."""
    operator: JsonObject | None = None
    """The operator's release and settings, if `trainshed doctor` has made the request."""

    # run.files
    file_holders: list[str] | None = None
    """The pods that hold the unsaved files."""

    # run.resuming
    inherited_from: str | None = None
    """Whose run the job has taken over, until it has trained in it."""
    trained: bool | None = None
    """It has trained in a run that it took over."""

    # run.replicas, and phases.repairs for the groups that are being replaced
    replicas: Replicas | None = None
    """The replica groups of the latest attempt, if it had any."""

    # machine
    hooks: Hooks = Field(default_factory=Hooks)
    """Callback hooks that are owed."""

    # phases.starting: the back-off, which failures.crash_loop sets too
    setbacks: int = 0
    """Refusals and failed starts in a row, which set the back-off."""
    not_before: datetime.datetime | None = None
    """When the back-off ends."""

    # phases.checking
    checks: dict[str, Checking] | None = None
    """The checks before the next start, of the job or of replica groups."""
    checked_nodes: int | None = None
    """A hash of the nodes that the latest start with checkNodes had."""
    barred_nodes: list[str] | None = None
    """The nodes on which a device has miscalculated. No worker starts there."""
    nodes_to_leave: dict[str, str] | None = None
    """Nodes that have failed a check and must serve for one start, each with the reason."""

    # scaling.spares
    spares_not_before: datetime.datetime | None = None
    """When to try again after a spare pod failed or was refused."""
    spares_setback: str | None = None
    """What happened to it."""

    # scaling.slow_nodes
    slow_wait: SlowWait | None = None
    """How long the job has waited for slow ranks."""
    slow_moves: list[SlowMove] | None = None
    """The nodes that it has left for them."""

    # scaling.slot_assignment
    gathering_since: datetime.datetime | None = None
    """Since when there are enough pods to start or to grow, while more may come."""
    most_pods: int | None = None
    """The most pods that the spec allowed when this attempt began."""

    # scaling.resizing
    growth: Growth = Field(default_factory=Growth)
    """The latest times that the job set out to grow."""

    # scaling.yielding: the limit on holding part of a group
    partial_since: datetime.datetime | None = None
    """Since when a job that had no time limit holds part of the pods that it needs."""

    # failures.node_exclusion
    unfitted_since: datetime.datetime | None = None
    """Since when a pod finds no room away from the avoided nodes."""

    # scaling.yielding: the job's dealings with the admission queue
    yielded_since: datetime.datetime | None = Field(None, alias="asideSince")
    """Since when the job leaves free room to another."""
    gave_way_to: list[str] = Field(default_factory=list)
    """The uids of the jobs that it has been charged for giving way to, since it last started."""

    # phases.starting: the clocks
    active_since: datetime.datetime | None = None
    """When the job was first seen or last resumed, for activeDeadlineSeconds."""
    launched_at: datetime.datetime | None = None
    """When this attempt began."""

    # phases.draining and phases.stopping: how the attempt is ending
    announced: bool = False
    """This attempt was drained, so workers that merely stopped have not failed."""
    pressed_since: datetime.datetime | None = None
    """Since when that drain cannot wait for a distant checkpoint, as after an eviction."""
    overran: bool = False
    """That drain ran out of time before a checkpoint."""
    hung: bool = False
    """This attempt is stopped for hangTimeoutS."""

    # failures.failed_starts and failures.stuck_pods
    failed_starts: FailedStarts | None = None
    """The tries that have failed since workers last started."""
    stuck: Stuck | None = None
    """The pod whose failure to start is being timed."""

    # failures.crash_loop
    streak: Streak | None = None
    """The latest worker failures that were alike."""

    # failures.suspicion
    suspicion: Suspicion | None = None
    """Why the pods are to be tested before the next attempt."""

    # scaling.moves
    moves: Moves | None = None
    """The latest drains that took the job off a node."""

    # phases.suspending and phases.ending: where the job is bound
    suspending: bool = False
    """The pods are being released for Suspended."""
    ending: State | None = None
    """The terminal state that the job is bound for."""

    # run.progress
    progress_written: datetime.datetime | None = None
    """When the run's progress was last written."""
    script_limits: dict[str, int] | None = None
    """A driver script's own FailureConfig, which applies where the spec is silent."""

    # status.goodput
    ledger: Ledger | None = None
    """The steps that have been counted."""

    # status.history
    start_seconds: float = 0
    """Time taken by the worker group's successful starts."""
    shutdown_seconds: float = 0
    """Time taken by its shutdowns."""


class Status(Model):
    """How the job is doing. Only the operator writes it."""

    state: State | None = None
    """The controller's state. Finished, Errored and Aborted are final."""
    reason: str = ""
    """What is happening, in one word."""
    message: str = ""
    """What is happening and, if the job is stuck, why."""
    drain: Drain | None = None
    """The drain that is under way, if any."""
    attempt: int = 0
    """How often the workers have been started: 1 for the first start."""
    workers: int = 0
    """The present world size or, while the job waits for pods, the size that it waits for."""
    workers_per_pod: int | None = None
    """Workers in each pod, fixed at the first start."""
    image: str | None = None
    """The workers' image, fixed at the first start."""
    runtime: TakenRuntime | None = None
    """The runtime that the job took, fixed at the first start."""
    commit: str | None = None
    """The commit of code.git that all pods have."""
    packages: list[str] | None = None
    """What all pods have installed for spec.dependencies, with the versions."""
    spare_pods: int | None = None
    """Spare pods that are ready."""
    avoided_nodes: list[AvoidedNode] | None = None
    """Nodes that were lost, failed, or are unhealthy or slow. The job's new pods keep off them."""
    node_check: NodeCheck | None = None
    """The latest check of the pods' devices and links."""
    slow_ranks: list[SlowRank] | None = None
    """Ranks that stay slower than their peers and hold them back: at most the 16 slowest."""
    failures: Failures = Field(default_factory=Failures)
    """Failures so far, by budget."""
    last_failure: LastFailure | None = None
    """The root cause of the latest failure."""
    stall: Stall | None = None
    """Which rank the others wait for, while no rank makes progress."""
    history: list[Attempt] | None = None
    """The first attempt and the latest nine, oldest first."""
    restarts: dict[str, int] | None = None
    """How often workers were stopped to be started again, by cause."""
    recovery: Recovery | None = None
    """How long the workers have taken from a fault to their next step. Where steps cannot be seen,
    it only tells of workers that are down."""
    goodput: Goodput | None = None
    """How much of the job's time went into steps that it kept. Unset if no steps can be seen."""
    time_use: TimeUse | None = None
    """The stages that the job's time has gone into, from its creation to its end."""
    progress: Progress | None = None
    """How far the training has come. Unset if no torch optimizer's steps can be seen."""
    standby: Standby | None = None
    """Whether restarts are warm."""
    warnings: list[str] | None = None
    """What may not work: a library's untested version, a hook that does not fit it, or a limit that
    the namespace has put on the pods."""
    reports: int | None = None
    """How many times the workers have called report()."""
    metrics: dict[str, str] | None = None
    """Rank 0's latest report, and what Transformers or Lightning has logged: a few seconds old, or
    more if many jobs report at once. It is final once the job has ended. Long ones are cut."""
    loss: str | None = None
    """The one of the metrics that seems to be the training loss, to five digits."""
    run_path: str | None = None
    """The run's directory, which ray.train.Result.from_path opens. For pvc://claim/dir, mount
    the claim and give it dir under the mount."""
    checkpoint: Checkpoint | None = None
    """The latest committed checkpoint: the one that a restart resumes from."""
    best_checkpoint: Checkpoint | None = None
    """The best by checkpointConfig's score, or by the framework's own choice."""
    work_dir_path: str | None = None
    """Where the program's working directory is kept."""
    unsaved_files: Files | None = None
    """What the program has written that is only in its pods, and will be lost with them."""
    lost_files: Files | None = None
    """What it wrote that has been lost so."""
    return_value: JsonValue = None
    """What rank 0's function returned, if it is small."""
    start_time: datetime.datetime | None = None
    """When the workers were first started."""
    completion_time: datetime.datetime | None = None
    """When the job ended."""
    observed_generation: int = -1
    """The metadata.generation that this status reflects; -1 until the operator has seen the job."""
    conditions: list[Condition] = Field(default_factory=list)
    """Done is the one to wait for. Ready, Reconciling and Stalled serve Helm and Flux."""
    controller: ControllerStatus = Field(default_factory=ControllerStatus)
    """The controller's internal state. Not for programs to read."""
