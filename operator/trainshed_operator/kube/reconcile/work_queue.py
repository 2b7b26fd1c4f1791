"""When one job's next reconcile pass is due.

A change makes it due at once. Progress, which a thousand jobs may report every second, waits for a
token of the rate limit that all jobs share. A token is good for one pass and its write.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from trainshed.protocol.pacing import Allowance
from trainshed_operator.runtime import clock, own_metrics, tasks


class WorkQueue:
    def __init__(self, progress_limit: Allowance) -> None:
        self._limit = progress_limit
        self._awaits_token = False  # one at most, so that the line stays short
        self._token_for_next_pass = self._token_for_this_pass = False
        self._dirty = asyncio.Event()
        self._due_since = 0.0

    @property
    def is_due(self) -> bool:
        return self._dirty.is_set()

    def wake(self) -> None:
        if not self.is_due:
            self._due_since = clock.now()
            self._dirty.set()

    def wake_for_progress(self) -> None:
        if not self.is_due and self._take_token():
            self._wake_with_token()

    def may_write_progress(self) -> bool:
        """If not, a pass that may is due once its token has come."""
        return self._token_for_this_pass or self._take_token()

    async def sleep(self, seconds: float | None) -> None:
        await tasks.wait_for(self._dirty, seconds)
        await asyncio.sleep(0)  # a job that is always due must still let the others run

    @contextlib.contextmanager
    def one_pass(self) -> Iterator[None]:
        started = clock.now()
        if self.is_due:
            own_metrics.QUEUE_WAIT.observe(started - self._due_since)
        self._dirty.clear()
        self._token_for_this_pass, self._token_for_next_pass = self._token_for_next_pass, False
        try:
            yield
        finally:
            own_metrics.RECONCILE.observe(clock.now() - started)

    def _take_token(self) -> bool:
        if self._awaits_token:
            return False
        if wait_s := self._limit.spend(1, clock.now()):
            self._awaits_token = True
            asyncio.get_running_loop().call_later(wait_s, self._wake_with_token)
        return not wait_s

    def _wake_with_token(self) -> None:
        self._awaits_token, self._token_for_next_pass = False, True
        self.wake()
