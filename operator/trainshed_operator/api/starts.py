"""What the controller remembers of pods that do not start."""

import datetime

from trainshed_operator.api.model import Model


class FailedStarts(Model):
    count: int
    """How many tries in a row have failed."""
    serial: int
    """Pods up to this serial belong to those tries."""
    node: str | None = None
    """Where the latest failed."""


class Stuck(Model):
    pod: str
    """A pod that its node cannot start."""
    since: datetime.datetime
    """When that was first seen."""
