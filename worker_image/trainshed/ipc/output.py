"""Tells the program's own output from that of a heartbeat, which comes from another thread."""

import contextlib
import functools
import io
import sys
import threading
from collections.abc import Callable


class _Writes:
    count = 0  # by the main thread
    main_was_last = True


_writes = _Writes()


def watch() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):  # there is none
            stream.write = _counting(stream.write)  # type: ignore[method-assign]


def count(*, runs_a_command: bool) -> int:
    """It grows with the output of the main thread, and while that may be written unseen."""
    is_reopened = any(
        type(stream) is io.TextIOWrapper and "write" not in vars(stream)
        for stream in (sys.stdout, sys.stderr)
    )
    _writes.count += (runs_a_command or is_reopened) and _writes.main_was_last
    return _writes.count


def _counting(write: Callable[[str], int]) -> Callable[..., int]:
    # It uses no global: a program may print while the interpreter clears its modules.
    writes, main_thread, this_thread = _writes, threading.main_thread().ident, threading.get_ident

    @functools.wraps(write)
    def count_and_write(text: str) -> int:
        writes.main_was_last = this_thread() == main_thread
        writes.count += writes.main_was_last
        return write(text)

    return count_and_write
