"""What a status says of ranks that hold the others back."""

import datetime

from trainshed_operator.api.model import Model


class SlowRank(Model):
    rank: int
    """The rank."""
    node: str
    """Its node."""
    pod: str
    """Its pod."""
    percent_slower: int
    """How much longer it works in a step than its peers, apart from waiting."""
    since: datetime.datetime
    """When it was named."""
    message: str
    """Whether the job moves off that node, or why not."""

    def __str__(self) -> str:
        return f"rank {self.rank} on node {self.node} is {self.percent_slower}% slower"


class SlowWait(Model):
    seconds: float = 0
    """How much longer the job's steps have taken for its slow ranks."""
    counted: int | None = None
    """The steps of this attempt that this covers. Unset while no rank is slow."""


class SlowMove(Model):
    rank: int
    """The slow rank."""
    node: str
    """The node that the job has left for it, or is leaving."""
    followed: bool = False
    """The rank was slow on another node too."""
