"""In a worker, each call to storage outlasts an outage. Elsewhere the error is the caller's."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from trainshed.checkpoints import outages

P = ParamSpec("P")
T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Call:
    thread: int
    moved_at: float | None  # None in others' code, of which only an error says that it waits
    error: str | None = None  # the first since it last moved


_calls: list[Call] = []
_is_on = False


def begin() -> None:
    global _is_on
    _is_on = True


def calls() -> list[Call]:
    """Those under way, in any thread."""
    return _calls.copy()


def through_outages(operation: Callable[[], T], *, is_ours: bool = True) -> T:
    """Runs an idempotent operation."""
    if not _is_on:
        return operation()
    call = Call(threading.get_ident(), time.monotonic() if is_ours else None)

    def note(error: Exception) -> None:
        call.error = call.error or str(error)

    _calls.append(call)
    try:
        return outages.wait_out(operation, note)
    finally:
        _calls.remove(call)


def outlasts_outages(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return through_outages(lambda: function(*args, **kwargs))

    return call


def note_movement() -> None:
    """This thread's transfer is long, but not stuck."""
    for call in calls():
        if call.thread == threading.get_ident() and call.moved_at is not None:
            call.moved_at, call.error = time.monotonic(), None
