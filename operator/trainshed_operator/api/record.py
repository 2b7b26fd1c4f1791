"""What a status keeps of a job's past: its attempts, restarts, steps, recoveries and goodput."""

import datetime
import enum

from pydantic import Field

from trainshed_operator.api.model import Model


class RestartCause(enum.StrEnum):
    """A closed set, unlike a failure's reason, which an agent may choose. So it can be a label."""

    EXCEPTION = "Exception"
    EXIT_CODE = "ExitCode"
    SIGNAL = "Signal"
    OOM_KILLED = "OOMKilled"
    HANG = "Hang"
    OTHER_FAILURE = "OtherFailure"
    START_FAILURE = "StartFailure"
    PREEMPTION = "Preemption"
    NODE_LOST = "NodeLost"
    NETWORK = "Network"
    RESIZE = "Resize"
    DRAIN = "Drain"


class Attempt(Model):
    attempt: int
    """Its number."""
    workers: int
    """Its world size."""
    start_time: datetime.datetime
    """When its workers were started."""
    resumed_from: str | None = None
    """The checkpoint that it found, or the newest kept file that it read. Unset if neither."""
    end_time: datetime.datetime | None = None
    """When it ended. Unset while it runs."""
    reason: str | None = None
    """Why it ended: a failure's reason, Finished, Aborted, Suspended, Resized, Drained,
    GroupReplaced or Restored."""
    message: str | None = None
    """The same, in one short line."""
    rank: int | None = None
    """The rank that failed first."""


class Files(Model):
    count: int = 0
    """How many files there are."""
    size: int = 0
    """Their bytes."""
    paths: list[str] = Field(default_factory=list)
    """The largest few, relative to the working directory."""


class Progress(Model):
    step: int = 0
    """The latest training step, as the framework or the optimizer numbers it."""
    total_steps: int | None = None
    """The step at which the present train() or fit() ends, if the framework knows."""
    estimated_end_time: datetime.datetime | None = None
    """When it gets there, at this attempt's pace. Unset while the workers are down."""
    saved_step: int | None = None
    """The step of the newest checkpoint, which may be in the pods alone."""
    durable_step: int | None = None
    """The step of the newest checkpoint that is whole in storage. Unset without storage."""


class Goodput(Model):
    productive_seconds: float = 0
    """The steps that the job has kept, times the median time of a step."""
    elapsed_seconds: float = 0
    """Time since the workers first ran, less each suspension and the wait for pods after it."""
    lost_seconds: float = 0
    """The time of steps that a restart has repeated, or that were unsaved when the job failed or
    was aborted."""
    unsaved_seconds: float = 0
    """The part of productiveSeconds since the program last saved."""
    waiting_seconds: float = 0
    """The part of productiveSeconds for which a slow rank has held up the others."""
    time: datetime.datetime
    """When these figures were true. They are not rewritten just because time passes."""
    rate: float | None = None
    """Productive seconds in each second since: 0 while no steps are taken. Unset while
    the clock stands still."""

    def at(self, moment: datetime.datetime) -> "Goodput":
        """The figures at a later moment, if nothing has happened since."""
        passed = 0 if self.rate is None else max((moment - self.time).total_seconds(), 0)
        gained = passed * (self.rate or 0)
        elapsed = round(self.elapsed_seconds + passed, 3)
        return Goodput(
            productive_seconds=min(round(self.productive_seconds + gained, 3), elapsed),
            elapsed_seconds=elapsed,
            lost_seconds=self.lost_seconds,
            unsaved_seconds=round(self.unsaved_seconds + gained, 3),
            waiting_seconds=self.waiting_seconds,
            time=max(moment, self.time),
            rate=self.rate,
        )

    def ratio(self, moment: datetime.datetime) -> float | None:
        """From 0 to 1. None until some time has elapsed."""
        then = self.at(moment)
        return then.productive_seconds / then.elapsed_seconds if then.elapsed_seconds else None


class Recovery(Model):
    count: int = 0
    """How often all workers have come back after a failure or a preemption."""
    total_seconds: float = 0
    """How long that took in all, from each fault to the next training step."""
    last_seconds: float | None = None
    """How long it took the last time."""
    since: datetime.datetime | None = None
    """When the recovery that is under way began."""
