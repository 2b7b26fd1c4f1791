"""Tells a reconcile pass that is stuck from one that is only slow."""

import contextlib
import contextvars
from collections.abc import Iterator

from trainshed_operator.runtime import clock

# Since the pass began or one of its API calls ended. A pass over many pods may be slow, and sound.
STUCK_AFTER_S = 300

_current: contextvars.ContextVar["Watchdog | None"] = contextvars.ContextVar("pass", default=None)


def reset() -> None:
    """The pass that this code runs in, if any, is getting somewhere."""
    if (watchdog := _current.get()) and watchdog._since is not None:
        watchdog._since = clock.now()


class Watchdog:
    def __init__(self) -> None:
        self._since: float | None = None

    def is_stuck(self, now: float) -> bool:
        return self._since is not None and now - self._since > STUCK_AFTER_S

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._since = clock.now()
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            self._since = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._since = None
        try:
            yield
        finally:
            self._since = clock.now()
