"""Marks the threads that checkpoints are waiting for, and that so must not wait for one."""

import contextlib
import contextvars
from collections.abc import Iterator

_is_storing = contextvars.ContextVar("is_storing", default=False)


@contextlib.contextmanager
def here() -> Iterator[None]:
    token = _is_storing.set(True)
    try:
        yield
    finally:
        _is_storing.reset(token)


def is_here() -> bool:
    return _is_storing.get()
