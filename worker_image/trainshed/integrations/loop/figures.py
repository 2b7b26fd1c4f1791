"""The metrics that a loop logs. A tensor is read once a second, since that waits for its GPU."""

import numbers
import time
from typing import Any

from trainshed.ipc import steps

_INTERVAL_S = 1.0

_waiting: dict[str, Any] = {}
_due = 0.0


def add(metrics: dict[str, Any]) -> None:
    for name, value in metrics.items():
        shape = getattr(value, "shape", None)
        is_single = shape is not None and all(size == 1 for size in shape)
        if not (is_single or isinstance(value, numbers.Number | str)):
            found = f"a {type(value).__name__}" if shape is None else f"of shape {tuple(shape)}"
            raise TypeError(f"the metric {name!r} is {found}, and not one number or a text")
        _waiting[name] = value.detach() if hasattr(value, "detach") else value
    if time.monotonic() >= _due or not steps.is_in_call():
        flush()


def flush() -> None:
    global _due
    _due = time.monotonic() + _INTERVAL_S
    steps.note_metrics({n: v.item() if hasattr(v, "item") else v for n, v in _waiting.items()})
    _waiting.clear()
