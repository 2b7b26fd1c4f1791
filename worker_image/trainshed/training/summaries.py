"""Shortens what a program reports to what fits in a status, quickly however large it is."""

import collections
import dataclasses
import itertools
import json
import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

from trainshed.checkpoints.metrics import json_safe
from trainshed.protocol import redaction

MAX_METRICS = 32
MAX_METRIC_CHARACTERS = 64
MAX_RETURN_VALUE_CHARACTERS = 2048
_MAX_VISITED = 512
_MOST_RECORDED = 10_000
_LONGEST_URL = 2048
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)


class _Repr(reprlib.Repr):
    def repr_str(self, text: str, level: int) -> str:
        """It keeps a string's two ends, which in a URL are the password and the signature."""
        return super().repr_str(redaction.without_credentials(text[:_LONGEST_URL]), level)


_abridge = _Repr().repr


def of_metrics(metrics: Mapping[Any, Any]) -> dict[str, str]:
    """Nested keys are joined with `/`. Numbers come first, then text, then all else."""
    groups: tuple[dict[str, str], ...] = ({}, {}, {})
    for name, value in itertools.islice(_walk(metrics), _MAX_VISITED):
        if len(groups[0]) == MAX_METRICS:
            break
        if name is not None:
            group, text = _describe(value)
            groups[group][_shorten(name)] = _shorten(text)
    return dict(itertools.islice((groups[0] | groups[1] | groups[2]).items(), MAX_METRICS))


def scalars(metrics: Mapping[Any, Any]) -> dict[str, object]:
    """All the numbers and texts, for the run's record."""
    found: dict[str, object] = {}
    for name, value in itertools.islice(_walk(metrics), _MOST_RECORDED):
        if name is not None and (described := _describe(value))[0] < 2:
            group, text = described
            found[name] = text[:_LONGEST_URL] if group else _number(text)
    return found


def _number(text: str) -> float:
    if text in ("True", "False"):
        return text == "True"
    return int(text) if text.lstrip("-").isdigit() else float(text)


def of_return_value(value: object) -> str | None:
    if value is None:
        return None
    if not _has_too_many_items(value):
        text = json.dumps(json_safe(value))
        if len(text) <= MAX_RETURN_VALUE_CHARACTERS:
            return text
    return json.dumps(f"(a {type(value).__name__}, too large for a status)")


def _has_too_many_items(value: object) -> bool:
    """Looks before converting: a model's weights, as lists, would not fit in memory."""
    room, pending = MAX_RETURN_VALUE_CHARACTERS, [value]
    while pending and room >= 0:
        item = pending.pop()
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            item = [getattr(item, field.name, None) for field in dataclasses.fields(item)]
        if isinstance(item, (Mapping, *_COLLECTIONS)):
            room -= len(item)
            children = item.values() if isinstance(item, Mapping) else item
            pending += itertools.islice(children, max(room, 0))
        else:
            room -= math.prod(_shape(item)) - 1
    return room < 0


def _shape(value: object) -> tuple[int, ...]:
    shape = getattr(value, "shape", ())
    is_plain = isinstance(shape, tuple) and all(type(size) is int for size in shape)
    return tuple(shape) if is_plain else ()


def _walk(metrics: Mapping[Any, Any]) -> Iterator[tuple[str | None, object]]:
    """Shallow keys first. A mapping comes without a name, so that even a cycle uses up visits."""
    pending = collections.deque([("", metrics)])
    while pending:
        prefix, mapping = pending.popleft()
        for key, value in mapping.items():
            name = f"{prefix}{key}"
            if type(value) is not float and isinstance(value, Mapping):
                pending.append((f"{name[:MAX_METRIC_CHARACTERS]}/", value))
                yield None, value
            else:
                yield name, value


def _describe(value: Any) -> tuple[int, str]:
    if type(value) is float or (type(value) is int and abs(value) < 2**64):
        return 0, repr(value)
    if isinstance(value, _COLLECTIONS):
        return 2, _abridge(value)
    if isinstance(value, bytes | bytearray):
        return 2, f"<{len(value)} bytes>"
    if math.prod(shape := _shape(value)) != 1:
        return 2, f"<{type(value).__name__} of shape {shape}>"
    plain = json_safe(value)
    while isinstance(plain, list) and len(plain) == 1:
        plain = plain[0]
    if isinstance(plain, int | float):
        return 0, repr(plain)
    return (1, plain) if isinstance(plain, str) else (2, _abridge(plain))


def _shorten(text: str) -> str:
    if len(text) <= MAX_METRIC_CHARACTERS:
        return text
    # Before the cut: a password that has lost the `@` after it no longer looks like one.
    text = redaction.without_credentials(text[:_LONGEST_URL])
    if len(text) <= MAX_METRIC_CHARACTERS:
        return text
    return text[: MAX_METRIC_CHARACTERS - 3] + "..."
