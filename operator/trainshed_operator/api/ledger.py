"""What the controller remembers of a job's steps, to tell which of them a restart repeats."""

import datetime

from pydantic import Field

from trainshed_operator.api.model import Model
from trainshed_operator.api.record import Goodput


class Loop(Model):
    key: str
    """Hashes of the program's name and arguments, and the loop's number in that program."""
    attempt: int
    """The latest attempt that ran it."""
    start: int
    """The step from which that attempt began."""
    weights: str | None = None
    """A hash of the weights that it loaded."""
    step: int
    """The latest step."""
    saved: int
    """The step of the latest save."""
    step_seconds: float
    """The time of a step."""


class Fault(Model):
    time: datetime.datetime
    """When it struck."""
    attempt: int
    """The latest attempt at that time."""


class Ledger(Model):
    unseen: Goodput | None = None
    """The job's clock, for as long as no steps can be seen."""
    loops: list[Loop] = Field(default_factory=list)
    """The latest training calls, or runs of one optimizer's steps, oldest first."""
    count: int = 0
    """The steps that have been booked of the last loop's attempt."""
    seconds: float = 0
    """Their time."""
    save_seconds: float = 0
    """The time of that attempt's saves that has been booked."""
    offset: int = 0
    """What turns the numbers of the last loop's steps into the run's."""
    stepped_at: datetime.datetime | None = None
    """When the latest step was taken."""
    by_reports: bool | None = None
    """The program has no optimizer, so its reports stand in for steps."""
    hidden: bool | None = None
    """A CUDA graph takes the steps, unseen."""
    fault: Fault | None = None
    """The fault that no step has followed yet."""
