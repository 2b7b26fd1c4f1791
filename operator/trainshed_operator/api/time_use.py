"""Where a job's time has gone, from its creation to its end.

The record holds the stages that the job has been in, and changes only with the stage. The stage
Training is divided by the job's goodput, so steps and repeated work are stored in one place.
"""

import datetime
import enum
from typing import NamedTuple

from pydantic import Field

from trainshed_operator.api.model import Model
from trainshed_operator.api.record import Goodput


class TimeStage(enum.StrEnum):
    QUEUEING = "Queueing"
    START_UP = "StartUp"
    NO_STEPS_SEEN = "NoStepsSeen"
    TRAINING = "Training"
    RECOVERY = "Recovery"
    SUSPENDED = "Suspended"
    SHUTDOWN = "Shutdown"
    UNRECORDED = "Unrecorded"  # under an operator that kept no such record


_BEFORE_STEPS = TimeStage.NO_STEPS_SEEN, TimeStage.START_UP, TimeStage.RECOVERY


class TimeParts(NamedTuple):
    """In seconds, which add up to the job's time."""

    queueing: float
    start_up: float
    steps: float
    saves: float
    slow_ranks: float
    recovery: float
    repeated: float
    other: float  # while it trained: evaluations, say
    no_steps_seen: float
    suspended: float
    shutdown: float
    unrecorded: float


class TimeUse(Model):
    stage: TimeStage
    """The stage that the job is in."""
    since: datetime.datetime
    """When that began."""
    seconds: dict[str, float] = Field(default_factory=dict)
    """The time of each stage until then."""
    save_seconds: float = 0
    """The part of all Training for which saves have held up the steps."""
    away: float | None = None
    """The share of the replica groups that are in Recovery while the others train."""
    first_step_in: TimeStage | None = None
    """The stage that still holds this attempt's first step, whose time is not known yet."""

    def stages(self, moment: datetime.datetime) -> dict[str, float]:
        """The time of each stage at a later moment, if nothing has happened since."""
        seconds = dict.fromkeys(map(str, TimeStage), 0.0) | self.seconds
        passed, away = max((moment - self.since).total_seconds(), 0), self.away or 0
        seconds[self.stage] += passed * (1 - away)
        seconds[TimeStage.RECOVERY] += passed * away
        return seconds

    def parts(self, goodput: Goodput | None, moment: datetime.datetime) -> TimeParts:
        seconds = self.stages(moment)
        training = seconds.pop(TimeStage.TRAINING)
        if goodput is None:
            seconds[TimeStage.NO_STEPS_SEEN] += training
            training = 0
        figures = (goodput or Goodput(time=moment)).at(moment)
        seconds["saves"] = self.save_seconds if goodput else 0
        room = training - figures.lost_seconds - seconds["saves"]
        # The steps since the last that was heard of are a guess, which a save may have belied.
        heard = goodput.productive_seconds if goodput else 0
        productive = min(figures.productive_seconds, max(room, heard))
        other = room - productive
        # If the steps do not fit, an attempt's training began earlier than we were able to tell.
        for name in filter(None, (self.first_step_in, *_BEFORE_STEPS, "saves", *seconds)):
            lent = min(max(-other, 0), seconds[name])
            seconds[name], other = seconds[name] - lent, other + lent
        return TimeParts(
            queueing=seconds[TimeStage.QUEUEING],
            start_up=seconds[TimeStage.START_UP],
            steps=productive - figures.waiting_seconds,
            saves=seconds["saves"],
            slow_ranks=figures.waiting_seconds,
            recovery=seconds[TimeStage.RECOVERY],
            repeated=figures.lost_seconds,
            other=max(other, 0),
            no_steps_seen=seconds[TimeStage.NO_STEPS_SEEN],
            suspended=seconds[TimeStage.SUSPENDED],
            shutdown=seconds[TimeStage.SHUTDOWN],
            unrecorded=seconds[TimeStage.UNRECORDED],
        )
