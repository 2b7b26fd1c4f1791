"""The check of a job's nodes: what users read of it, and what the controller remembers."""

import datetime
from typing import Literal

from pydantic import Field

from trainshed_operator.api.model import Model


class FailedPod(Model):
    pod: str
    """The pod."""
    node: str
    """Its node."""
    message: str
    """What was measured there, beside what its peers reached."""
    replaced: bool
    """False if the job trains with it, for the reason that the message gives."""


class NodeCheck(Model):
    result: Literal["Passed", "Failed", "Inconclusive"]
    """Failed if a pod was shown to be at fault. Inconclusive if a test was not made, or went badly
    with no culprit."""
    cause: str
    """Why the nodes were checked."""
    message: str
    """What was measured."""
    time: datetime.datetime
    """When the check ended."""
    seconds: float
    """How long it took."""
    failed_pods: list[FailedPod] | None = None
    """The latest eight pods that have failed this check or an earlier one."""


class Checking(Model):
    """The latest check of pods that have yet to start their workers."""

    cause: str
    """Why it is made."""
    tries: int
    """How many checks these pods and those that they replaced have begun."""
    pods: int
    """A hash of the pods' names."""
    started: datetime.datetime
    """When it began."""
    round: int | None = None
    """The round that is under way. Unset once the check has ended."""
    since: datetime.datetime
    """When that round began."""
    busy: list[int] = Field(default_factory=list)
    """The slots whose pods were storing files, and so may have slow links."""
