"""When one job's passes are due, how long they take, and whether one of them is stuck."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator

from trainshed_operator.kube import clock, own_metrics, tasks
from trainshed_operator.kube.rationing import Ticket

# Since the pass began or one of its API calls ended. A pass over many pods may be slow, and sound.
STUCK_AFTER_S = 300

_in_pass: contextvars.ContextVar["Pace | None"] = contextvars.ContextVar("pass", default=None)


def note_progress() -> None:
    """Tell the pass that this code runs in, if any, that it is getting somewhere."""
    if (pace := _in_pass.get()) and pace._busy_since is not None:
        pace._busy_since = clock.now()


class Pace:
    def __init__(self, progress: Ticket) -> None:
        self._progress = progress
        self._progress_timer: asyncio.TimerHandle | None = None
        self._dirty = asyncio.Event()
        self._due_since = 0.0
        self._busy_since: float | None = None

    @property
    def is_due(self) -> bool:
        return self._dirty.is_set()

    def is_stuck(self, now: float) -> bool:
        return self._busy_since is not None and now - self._busy_since > STUCK_AFTER_S

    def wake(self) -> None:
        if not self.is_due:
            self._due_since = clock.now()
            self._dirty.set()

    def wake_for_progress(self) -> None:
        """For progress, which a thousand jobs may tell of every second."""
        if not (self.is_due or self._progress_timer):
            self._take_progress_turn()

    def _take_progress_turn(self) -> None:
        self._progress_timer = None
        if wait_s := self._progress.wait_s(clock.now()):
            loop = asyncio.get_running_loop()
            self._progress_timer = loop.call_later(wait_s, self._take_progress_turn)
        else:
            self.wake()

    async def sleep(self, seconds: float | None) -> None:
        await tasks.wait_for(self._dirty, seconds)
        await asyncio.sleep(0)  # a job that is always due must still let the others run

    @contextlib.contextmanager
    def one_pass(self) -> Iterator[None]:
        self._busy_since = started = clock.now()
        if self.is_due:
            own_metrics.QUEUE_WAIT.observe(started - self._due_since)
        self._dirty.clear()
        token = _in_pass.set(self)
        try:
            yield
        finally:
            _in_pass.reset(token)
            self._busy_since = None
            own_metrics.RECONCILE.observe(clock.now() - started)

    @contextlib.contextmanager
    def in_hooks(self) -> Iterator[None]:
        """A plug-in may block its job for ever, and that is no reason to restart the operator."""
        self._busy_since = None
        try:
            yield
        finally:
            self._busy_since = clock.now()
