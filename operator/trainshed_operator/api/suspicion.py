"""What the controller remembers of nodes that it doubts."""

import datetime

from pydantic import Field

from trainshed_operator.api.model import Model


class Suspicion(Model):
    reason: str
    """The latest ground for it."""
    nodes: list[str] = Field(default_factory=list)
    """The nodes in doubt. Empty if it may be any of them, or a link."""


class Moves(Model):
    count: int
    """How many have followed closely on each other."""
    time: datetime.datetime
    """When the latest began."""
