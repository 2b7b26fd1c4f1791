"""Which rank holds a running job up."""

import datetime

from trainshed_operator.api.model import Model


class Stall(Model):
    reason: str
    """NoProgress if it may only be busy; LeftEarly or CollectiveMismatch if it cannot go on."""
    message: str
    """Where that rank is, and what the others wait in."""
    since: datetime.datetime
    """When any rank last made progress."""
    rank: int | None = None
    """The rank that the others wait for. Unset if none stands out."""
    pod: str | None = None
    """Its pod."""
    node: str | None = None
    """Its node."""
    stack: str | None = None
    """The end of its main thread's stack, or of two ranks' that disagree."""
