"""What the operator and an agent tell each other.

Both directions carry whole states, not events: the operator says what it wants and the agent says
how things are, on connecting and on every change. A repeated or missed message therefore does no
harm, and a new operator needs no history. Readers ignore unknown keys, so a field with a default
can be added without a new protocol version.
"""

import dataclasses
from typing import Any, Literal

from trainshed.protocol import typed
from trainshed.protocol.checks import Checks, Trial
from trainshed.protocol.stalls import RankReport
from trainshed.protocol.steps import Steps

# An agent calls its workers quiet when they have shown no sign of progress for this long.
QUIET_AFTER_S = 2.0
RESCUE_TIMEOUT_S = 120  # unless the spec says otherwise
# The reason of a failure that came while mounted storage was away. It spends no budget.
STORAGE_UNREACHABLE = "StorageUnreachable"
# The reason of a worker that finds, too late to start over, that it should have started cold.
STANDBY_UNFIT = "StandbyUnfit"

# How a pod's workers are drained: they stop at their next checkpoint, they have been sent SIGTERM,
# both of these, they only ask for the notice, or an adapter saves their next step.
DrainKind = Literal["checkpoint", "signal", "both", "notice", "step"]
# What a program is doing that has an exception which will end it.
CleanUpStage = Literal["working", "blocked"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Replica:
    """Which of the job's replica groups a pod is in."""

    index: int
    count: int
    returning: bool = False  # it takes the place of a group that failed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lighthouse:
    """The agent that runs torchft's lighthouse, and says which group commits checkpoints."""

    pod: str
    host: str
    port: int
    term: int  # each has a higher one than the last


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teacher:
    """An agent that has run the program, and so knows what it imports."""

    pod: str
    host: str
    port: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Assignment:
    """One pod's place in one attempt. With a `replica`, ranks and sizes are those in its group."""

    world_size: int
    pod_count: int
    pod_rank: int  # the train context's node rank
    first_rank: int  # the pod's workers hold consecutive ranks from here
    leader_pod: str  # rank 0's pod, its IP address and its agent's port
    leader_host: str
    leader_port: int
    # From `before_init_train_context`: one mapping for each of the pod's workers, or none at all.
    context_args: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    drain_timeout_s: float = 120  # for a drain that the agent begins itself, on SIGTERM
    rescue_timeout_s: float = RESCUE_TIMEOUT_S
    has_stepped: bool = False  # an earlier attempt's steps were seen, so this one's first will be
    worker_failures: int = 0  # so far, as `maxFailures` counts them
    replica: Replica | None = None

    @property
    def rank_offset(self) -> int:
        """What turns a rank of this attempt into a world rank."""
        return self.replica.index * self.world_size if self.replica else 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Notice:
    """A warning that the attempt is about to end."""

    deadline: float  # Unix time. The operator may wait longer for a checkpoint.
    ranks_by_node: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # those leaving


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pins:
    """What all of a job's pods must agree on. The first pod to find out decides."""

    commit: str | None = None
    packages: list[str] | None = None  # those that were installed, each with its version


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """What the operator wants of an agent, which ignores orders for attempts before its own.

    - `run`: start this attempt's workers, once the previous attempt's are gone. An attempt that
      the agent has already started or stopped is not started again.
    - `drain`: give the workers `notice`, and let them end at their next checkpoint.
    - `continue`: take the drain back, unless the program has been told of it or a pod is leaving.
      It is only for agents whose state has named a kind of `drain`: older ones do not know it.
    - `stop`: end this attempt's workers, and answer `ended` even if it never started here. If they
      are `hung`, first log their stacks and report a `Hang` failure.
    - `exit`: end any workers and exit, with code 0 if `succeeded` and 1 if not.
    """

    verb: Literal["run", "drain", "continue", "stop", "exit"]
    attempt: int
    assignment: Assignment | None = None
    notice: Notice | None = None
    generation: int = 0  # of the spec that asks to `continue`
    hung: bool = False
    succeeded: bool = False
    lighthouse: Lighthouse | None = None  # where it is now, whatever the verb
    # For a pod that waits. It comes with a `stop` of attempt 0, which means nothing to any agent.
    teacher: Teacher | None = None
    trial: Trial | None = None  # so does this
    pins: Pins = Pins()  # those in the status, whatever the verb
    # Entries of the status's history, for one pod to store in the run's record.
    attempts: list[dict[str, Any]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a worker failed. Workers that the agent itself stopped have not failed."""

    rank: int
    reason: str  # CamelCase: Exception, ExitCode, Signal, EntrypointNotFound, ...
    summary: str  # one line that follows "rank 1 ": "raised ValueError: bad batch"
    detail: str = ""  # the end of the traceback or of the output; a few kilobytes at most
    time: float = 0.0  # Unix time
    collateral: bool = False  # it only says that a peer has gone, like a collective's broken pipe
    timed_out: bool = False  # it is collateral, and says that the wait for a peer took too long
    permanent: bool = False  # another attempt cannot help, like a missing module
    exit_code: int = 0  # the worker's own, if it has exited with another than `summary` implies
    collectives: int = 0  # for a Hang of release 0.1.0, which has no `ranks`: fewest is stuck
    later_attempt: int = 0  # one of this job's that has held the run, and so shuts this one out


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointSummary:
    path: str  # as a user would open it: with its scheme, and without credentials
    metrics: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Progress:
    """How the run stands, as rank 0 knows it. All of it is small enough for a status."""

    reports: int = 0
    metrics: dict[str, str] = dataclasses.field(default_factory=dict)  # of the latest report
    run_path: str | None = None
    checkpoint: CheckpointSummary | None = None  # the latest that is committed
    best_checkpoint: CheckpointSummary | None = None
    resumed_from: str | None = None  # the path of the checkpoint that this attempt found
    resumed_reports: int = 0  # how many of `reports` came before this attempt
    return_value: str | None = None  # JSON
    # A driver script's own FailureConfig, under Ray's names. It applies where the spec is silent.
    failure_limits: dict[str, int] = dataclasses.field(default_factory=dict)
    warning: str | None = None  # what holds the run up: "report() is waiting for rank 3"
    term: int = 0  # above 0 from the replica group that holds the run; the highest is the latest


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkerTimes:
    """Seconds that one rank has spent in this attempt."""

    rank: int
    report_s: float = 0.0
    checkpoint_sync_s: float = 0.0
    checkpoint_transfer_s: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Files:
    count: int = 0
    size: int = 0
    paths: list[str] = dataclasses.field(default_factory=list)  # the largest few


WorkDirStage = Literal["idle", "restoring", "changing", "saving"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkDir:
    """How the pod's working directory stands.

    While it is `changing` or `saving`, the pod may hold files that are on their way to storage.
    """

    stage: WorkDirStage = "idle"
    problem: str | None = None  # what keeps its files from storage for now
    unsaved: Files | None = None  # written by the program, and not on their way to storage
    path: str | None = None  # where it is kept, and the run that this is in
    run_path: str | None = None
    found: str | None = None  # in words, what was left for this attempt; None if nobody looked
    read: str | None = None  # the newest of that which the program has read; None if unknown
    inherited_from: str | None = None  # the job that had the run before this one
    trained: bool = False  # it has written a file; this is looked into only if the run is inherited
    stepped: bool = False  # only earlier agents set this
    # It has yet to store files of an attempt that has ended here, which need not be the latest.
    behind: bool = False
    warning: str | None = None
    saved_step: int | None = None  # of the newest checkpoint that the program has announced
    durable_step: int | None = None  # of the newest of which storage has every pod's part


@dataclasses.dataclass(frozen=True, kw_only=True)
class Standby:
    """The processes that have imported the program's libraries, and wait for the next attempt."""

    ready: bool = False  # there is one for each of the pod's workers
    memory: int = 0  # the bytes that they hold, and share with no worker
    problem: str | None = None  # why restarts are cold: it follows "restarts are cold because "


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preparation:
    """How far the pod is with the job's code and dependencies."""

    doing: str | None = None  # it follows "pod x is ". None once the pod is ready.
    found: Pins = Pins()
    warning: str | None = None
    checks: Checks | None = None  # None from an agent that knows of none


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentState:
    """How the agent's latest attempt stands.

    - `idle`: it has had no order yet.
    - `running`: processes of `attempt` may exist. `failure` is set as soon as there is one.
    - `ended`: none exists. `succeeded` if every worker of the pod exited with 0 by itself.
    - `terminating`: the agent got SIGTERM, so the pod is going away.
    """

    attempt: int = 0
    phase: Literal["idle", "running", "ended", "terminating"] = "idle"
    warming: bool = False  # it is idle, and its standbys have yet to learn or to import
    succeeded: bool = False
    wary: bool = False  # it is terminating, and takes no exit that SIGTERM caused for a success
    failure: Failure | None = None
    drain: DrainKind | None = None
    continued: int = 0  # the `generation` of the order that took the last drain back
    drained: bool = False  # its workers are gone, and it was a drain that ended them
    rescuing: bool = False  # its workers have been given time to save their last step
    clean_up: CleanUpStage | None = None  # working, if any of its programs is
    progressed: bool = False  # a worker has shown a sign of progress in this attempt
    quiet: bool = False  # none has for `QUIET_AFTER_S`
    # Where its ranks are, while it has long been quiet and once the attempt has ended.
    ranks: list[RankReport] = dataclasses.field(default_factory=list)
    storage_problem: str | None = None  # why a worker of the pod waits for storage
    in_step: bool = False  # its replica group has taken a step with the others
    work_dir: WorkDir = WorkDir()
    standby: Standby = Standby()
    preparation: Preparation = Preparation()
    steps: Steps | None = None
    # These two lag while the attempt runs, by a second and by ten, and are final once it ends.
    progress: Progress | None = None  # from rank 0's pod alone
    worker_times: list[WorkerTimes] = dataclasses.field(default_factory=list)


def to_json(message: Order | AgentState) -> dict[str, Any]:
    return dataclasses.asdict(message)


def parse_order(document: dict[str, Any]) -> Order:
    """Raises ValueError for one that cannot be obeyed."""
    order = typed.read(Order, document)
    if not {"run": order.assignment, "drain": order.notice}.get(order.verb, True):
        raise ValueError(f"it does not say what to {order.verb}")
    return order


def parse_assignment(document: dict[str, Any]) -> Assignment:
    return typed.read(Assignment, document)
