"""How long a program's saves hold up its steps."""

import contextlib
import threading
import time
from collections.abc import Iterator

from trainshed.protocol.steps import Saves


class Stopwatch:
    """From the first step on. A save in the background holds up nothing, and is not timed."""

    def __init__(self) -> None:
        self.saves = Saves()
        self._threads: tuple[int | None, ...] = ()
        self._is_running = self._has_stepped = False

    def note_step(self) -> None:
        self._threads = threading.get_ident(), threading.main_thread().ident
        self._has_stepped = True

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A save within another counts once."""
        if self._is_running or threading.get_ident() not in self._threads:
            yield
            return
        self._is_running, started = True, time.time()
        try:
            yield
        finally:
            now, known = time.time(), self.saves
            took_s = max(now - started, 0)
            self.saves = Saves(
                seconds=known.seconds + took_s,
                latest_s=took_s + (0 if self._has_stepped else known.latest_s),
                ended_at=now,
            )
            self._is_running = self._has_stepped = False
