"""The thread that uploads a rank's `ASYNC` checkpoints, and their backlog."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from trainshed.ipc import draining
from trainshed.runtime import background
from trainshed.training.upload import storing

MAX_BACKLOG = 3  # the one under way included

_DRAIN_POLL_S = 0.1


class Overtaken(BaseException):
    """Ends an upload, which begins again after a newer one. No retry or handler may catch it."""


class Uploader:
    """Does one upload at a time: the oldest, but in a drain, whose time may run out, the newest."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._changed = threading.Condition()
        self._backlog: list[Callable[[], None]] = []  # oldest first
        self._running: Callable[[], None] | None = None
        self._paused = False
        self._started = False

    def make_room(self, fits: Callable[[], bool]) -> bool:
        """Waits until the backlog can take one more. False if it never will, or in a drain."""
        with self._changed:
            while not draining.is_under_way():
                if len(self._backlog) < MAX_BACKLOG and fits():
                    return True
                if not self._backlog:
                    break
                self._changed.wait(_DRAIN_POLL_S)
        return False

    def submit(self, upload: Callable[[], None]) -> None:
        with self._changed:
            self._backlog.append(upload)
            self._changed.notify_all()
        if not self._started:
            self._started = True
            background.start(self._work)

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """For an upload in the caller's thread, which is the newest of all."""
        try:
            with self._changed:
                while self._backlog and not draining.is_under_way():
                    self._changed.wait(_DRAIN_POLL_S)
                self._paused = True
                self._changed.wait_for(lambda: self._running is None)
            with storing.here():
                yield
        finally:
            with self._changed:
                self._paused = False
                self._changed.notify_all()

    def check_overtaken(self) -> None:
        """For the upload under way to call, wherever it can stop."""
        with self._changed:
            is_behind = self._running not in (None, *self._backlog[-1:])
            if self._running and (self._paused or (is_behind and draining.is_under_way())):
                raise Overtaken

    @storing.here()
    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog and not self._paused)
                upload = self._running = self._backlog[-1 if draining.is_under_way() else 0]
            is_over = True
            try:
                upload()
            except Overtaken:
                is_over = False
            except BaseException as error:
                self._on_error(error)
            with self._changed:
                self._running = None
                if is_over:
                    self._backlog.remove(upload)
                self._changed.notify_all()
