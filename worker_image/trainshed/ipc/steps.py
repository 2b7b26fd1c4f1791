"""What a framework's adapter knows of the training, for the status. Every rank may call these."""

from collections.abc import Mapping
from typing import Any

_known: dict[str, Any] = {}


def begin(step: int, total: int | None, resumed_from: str | None) -> None:
    """A training call starts from `step`. Until `end`, the adapter counts the steps."""
    _known.update(step=step, total=total, resumed_from=resumed_from)


def note_step(step: int) -> None:
    _known.update(step=step)


def end() -> None:
    _known.update(ended=True)


def note_metrics(metrics: Mapping[str, object]) -> None:
    """They are merged with the earlier ones. Values are plain numbers or text, never tensors."""
    _known.setdefault("metrics", {}).update(metrics)


def note_checkpoint(path: str) -> None:
    """It is whole, and a restart would resume from it."""
    _known.update(checkpoint=path)


def note_best_checkpoint(path: str, metrics: Mapping[str, object]) -> None:
    _known.update(best=(path, metrics))


def warn(text: str) -> None:
    """What the status must say of a library: a version is untested, or a hook does not fit."""
    _known.setdefault("warnings", []).append(text)
