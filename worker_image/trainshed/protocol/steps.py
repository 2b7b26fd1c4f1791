"""What an agent tells the operator of a program's training steps."""

import dataclasses
from typing import Literal

from trainshed.protocol.pace import Pace

MAX_WARNINGS = 8
UNKNOWN_WEIGHTS = "?"

# Reports stand in for steps in a program that has no torch optimizer.
Source = Literal["adapter", "optimizer", "report"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Saved:
    path: str
    step: int = 0
    metrics: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Saves:
    """How long they have held up the steps, since the first step."""

    seconds: float = 0.0
    latest_s: float = 0.0  # of those with no step between them and the last
    ended_at: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Steps:
    """In this attempt, by the pod's first rank. Times are Unix times, by the pod's clock."""

    count: int = 0  # in all of its loops
    seconds: float = 0.0  # what those took, at the median time of a step
    first_at: float = 0.0
    last_at: float = 0.0
    sent_at: float = 0.0  # from which the operator works out how far that clock is off
    leads: bool = False  # the rank is 0
    has_optimizer: bool = False
    resting: bool = False  # the next step is overdue
    hidden: bool = False  # a CUDA graph takes the steps, unseen
    saves: Saves = Saves()

    # The latest loop: one training call, or one optimizer's steps.
    loop: str = ""  # PROGRAM-ARGUMENTS-NUMBER, by which a later attempt finds it again
    source: Source = "optimizer"
    start: int | None = None  # None if it has loaded weights of an unknown step, and counts from 0
    weights: str = ""  # a hash of those
    step: int | None = None
    total: int | None = None
    saved: int | None = None  # the step at which it last saved
    step_s: float = 0.0  # each step's share of `seconds`
    period_s: float = 0.0  # the mean time from step to step, with saves and evaluations

    # From an adapter.
    metrics: dict[str, str] = dataclasses.field(default_factory=dict)
    checkpoint: Saved | None = None
    best_checkpoint: Saved | None = None
    resumed_from: str | None = None
    kept_dir: str | None = None  # the working directory, as those three name it
    warnings: list[str] = dataclasses.field(default_factory=list)  # of all the pod's ranks
    paces: list[Pace] = dataclasses.field(default_factory=list)  # the same
