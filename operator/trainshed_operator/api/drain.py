"""What a status says of a drain that is under way."""

import datetime
import enum

from trainshed_operator.api.model import Model


class DrainReason(enum.StrEnum):
    PREEMPTION = "Preemption"
    SUSPENSION = "Suspension"
    RESIZE = "Resize"
    MOVE = "Move"


class DrainMethod(enum.StrEnum):
    """From the one that asks least of the program."""

    CHECKPOINT = "Checkpoint"
    STEP = "Step"
    SIGNAL_AND_CHECKPOINT = "SignalAndCheckpoint"
    NOTICE = "Notice"
    SIGNAL = "Signal"


class Drain(Model):
    reason: DrainReason
    """Why the workers are asked to stop. Move takes the job off a node in avoidedNodes."""
    method: DrainMethod | None = None
    """How: they save their next step, stop at their next checkpoint, have been sent SIGTERM, or are
    only told by get_preemption_info(). Unset until the pods have answered."""
    deadline: datetime.datetime | None = None
    """When they are stopped regardless, or the first of them goes with its pod or its node. Unset
    if the job waits for as long as it takes."""
