"""Tells the program's own output from that of a heartbeat, which comes from another thread."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable

_writes = 0  # by the main thread
_main_wrote_last = True


def watch() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):  # there is none
            stream.write = _counting(stream.write)  # type: ignore[method-assign]


def count(*, runs_a_command: bool) -> int:
    """It grows with the output of the main thread, and while that may be a command's."""
    global _writes
    _writes += runs_a_command and _main_wrote_last
    return _writes


def _counting(write: Callable[[str], int]) -> Callable[..., int]:
    main_thread, this_thread = threading.main_thread, threading.get_ident

    @functools.wraps(write)
    def count_and_write(text: str) -> int:
        global _writes, _main_wrote_last
        _main_wrote_last = this_thread() == main_thread().ident
        _writes += _main_wrote_last
        return write(text)

    return count_and_write
