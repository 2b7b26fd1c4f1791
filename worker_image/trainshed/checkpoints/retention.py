"""Which checkpoints are best, and which are kept. Pure."""

import dataclasses
import enum
import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

# What to validate with: True for the trainer's defaults, or {"fn_kwargs": ..., "timeout_s": ...}.
ValidationSpec = bool | dict[str, Any]
Rank = tuple[bool, float, int]

MISSING = object()


class Status(str, enum.Enum):
    COMMITTED = "COMMITTED"
    PENDING_VALIDATION = "PENDING_VALIDATION"
    VALIDATED = "VALIDATED"
    VALIDATION_TIMEOUT = "VALIDATION_TIMEOUT"
    VALIDATION_FAILED = "VALIDATION_FAILED"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """A committed checkpoint. Treat `metrics` and `validation` as read-only."""

    serial: int  # identifies it within the run, and grows with each report
    name: str  # the directory that was asked for
    directory: str  # where it is, relative to the run directory
    report_index: int
    metrics: dict[str, Any]
    status: Status = Status.COMMITTED
    validation: ValidationSpec = False  # while it is pending

    @functools.cached_property
    def metrics_size(self) -> int:
        return len(json.dumps(self.metrics))


@dataclasses.dataclass(frozen=True)
class Retention:
    """Ray's `CheckpointConfig`. The default keeps everything, in the order of the reports."""

    num_to_keep: int | None = None
    score_attribute: str | None = None
    score_order: str = "max"

    def __post_init__(self) -> None:
        keep = self.num_to_keep
        if keep is not None and (not isinstance(keep, int) or keep < 1):
            raise ValueError(f"num_to_keep must be None or an integer of at least 1, not {keep!r}")
        if self.score_order not in ("max", "min"):
            raise ValueError(
                f"checkpoint_score_order must be 'max' or 'min', not {self.score_order!r}"
            )

    def score(self, entry: Entry) -> object:
        """The entry's score as reported, or MISSING. `a/b` also finds `b` nested in `a`."""
        return _look_up(entry.metrics, self.score_attribute) if self.score_attribute else MISSING

    def rank(self, entry: Entry) -> Rank:
        """Sorts worst first: NaN, then no usable score, then by score; the newer wins a tie."""
        score = self.score(entry)
        # Ray stores NaN as null.
        if score is None or (isinstance(score, float) and math.isnan(score)):
            return False, -math.inf, entry.serial
        if not isinstance(score, int | float):
            return True, -math.inf, entry.serial
        return True, score if self.score_order == "max" else -score, entry.serial

    def evictions(self, ranked: Sequence[Entry], latest_serial: int) -> list[Entry]:
        """All but the best `num_to_keep`, sparing the latest and those awaiting validation."""
        if self.num_to_keep is None:
            return []
        return [
            entry
            for entry in ranked[: -self.num_to_keep]
            if entry.serial != latest_serial and entry.status is not Status.PENDING_VALIDATION
        ]


def _look_up(metrics: Mapping[str, Any], path: str) -> object:
    if path in metrics and not isinstance(metrics[path], dict):
        return metrics[path]
    # Keys may hold slashes themselves, so each slash is tried as the step down.
    for index, letter in enumerate(path):
        inner = metrics.get(path[:index]) if letter == "/" else None
        if isinstance(inner, dict) and (found := _look_up(inner, path[index + 1 :])) is not MISSING:
            return found
    return MISSING
