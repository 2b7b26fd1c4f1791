"""The check of a group's nodes. The operator pairs the pods for each round, and they measure."""

import dataclasses
from collections.abc import Callable
from typing import Literal

MAX_ROUNDS = 6
TCP = "TCP"  # the medium of pods that use no backend of torch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Partner:
    pod: str
    host: str
    port: int  # its agent's


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """One pod's part in one round."""

    check: int  # no two of a job's checks have the same
    round: int
    partner: Partner | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Device:
    """One of the pod's GPUs or, if it has none, its CPU."""

    name: str = ""  # the model
    is_gpu: bool = False
    speed: float = 0  # operations a second, at its best. 0 if it is shared, and so may be any.
    error: str | None = None
    miscalculates: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    round: int
    devices: list[Device] = dataclasses.field(default_factory=list)  # none if it did not start
    partner: str | None = None  # None if no link was tried
    medium: str = TCP  # or a backend of torch
    speed: float = 0  # bytes a second from the partner, at its best
    error: str | None = None  # the link's


@dataclasses.dataclass(frozen=True, kw_only=True)
class Copy:
    """A pod's save, which this pod has whole: its own, or one that it keeps."""

    name: str  # the directory, the attempt and the pod's rank
    time: float  # a later one of the same name supersedes it
    is_at_risk: bool  # it may have files that reach storage only through the next attempt


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checks:
    """All that a pod has measured in its latest check, so that a new operator can go on with it."""

    stage: Literal["preparing", "ready", "unable"] = "preparing"
    check: int = 0
    patience_s: float = 0  # the longest that a round can take here
    readings: list[Reading] = dataclasses.field(default_factory=list)
    copies: list[Copy] = dataclasses.field(default_factory=list)  # those at risk first

    def with_errors(self, change: Callable[[str], str]) -> "Checks":
        def changed(reading: Reading) -> Reading:
            devices = [
                dataclasses.replace(device, error=device.error and change(device.error))
                for device in reading.devices
            ]
            error = reading.error and change(reading.error)
            return dataclasses.replace(reading, devices=devices, error=error)

        return dataclasses.replace(self, readings=list(map(changed, self.readings)))
