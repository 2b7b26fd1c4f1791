"""The end of an interpreter: how a program ended where no runner saw it, and what delays it."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from trainshed.runtime import background

_THREAD_WAIT_S = 5.0

_requested: SystemExit | None = None


def watch() -> None:
    """For an interpreter that our runner does not run."""

    # An exit hook can see an uncaught exception, but not the code given to `sys.exit`.
    def note_and_exit(code: int | str | None = None, /) -> NoReturn:
        global _requested
        request = SystemExit(code)
        if threading.current_thread() is threading.main_thread():
            _requested = request if code else None
        raise request

    sys.exit = note_and_exit


def error() -> BaseException | None:
    """For exit hooks: what the program is ending with, if not success."""
    return getattr(sys, "last_value", None) or _requested


def before_thread_pools_close(call: Callable[[], object]) -> None:
    """They refuse new work before any `atexit` hook runs."""
    import concurrent.futures.thread  # noqa: F401 (the hook registered last runs first)

    getattr(threading, "_register_atexit", atexit.register)(call)


def abandon_threads_soon() -> None:
    """A function has returned. As under Ray, the threads that it left do not keep it alive."""

    def abandon() -> None:
        time.sleep(_THREAD_WAIT_S)
        others = set(threading.enumerate()) - {threading.main_thread()}
        if names := sorted(thread.name for thread in others if not thread.daemon):
            note = f"trainshed: the function has returned; not waiting for {', '.join(names)}"
            try:
                sys.stdout.flush()
                print(note, file=sys.stderr, flush=True)
            finally:
                os._exit(0)

    background.start(abandon)
