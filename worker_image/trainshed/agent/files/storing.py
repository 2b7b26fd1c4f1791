"""Brings the working directory's changes to storage: while the workers run, and after them."""

import asyncio
import math
import time
from collections.abc import Callable

from trainshed import errors
from trainshed.agent import log
from trainshed.workdir import tree
from trainshed.workdir.io_thread import SUPERSEDED, IoThread
from trainshed.workdir.levels import Span
from trainshed.workdir.strategy import Strategy

RETRY_INTERVAL_S = 5.0
# Storage that is full or refuses may be mended, and meanwhile the pod holds the only copy.
REFUSAL_TIMEOUT_S = 600.0
# A restart mostly comes within this. It would have to wait until an upload has come to a halt.
RESTART_PAUSE_S = 3.0
ORDER_TIMEOUT_S = 30.0  # rank 0's pod may claim the next attempt before this one hears of it
REMOVAL_TIMEOUT_S = 60.0  # for the other pods' saves, once the agent is to exit
_FEW_FILES = 32  # these, and a small size, are stored before anyone would notice


class Storing:
    def __init__(
        self,
        strategy: Strategy,
        io: IoThread,
        on_change: Callable[[], None],
        on_problem: Callable[[str | None], None],
        on_failure: Callable[[errors.PermanentError], None],
    ) -> None:
        self.is_behind = False  # as in `WorkDir.behind`
        self._strategy = strategy
        self._io = io
        self._on_change = on_change
        self._on_problem = on_problem
        self._on_failure = on_failure
        self._task: asyncio.Task[None] | None = None
        self._not_before = math.inf
        self._has_trouble = False
        self._tell: Callable[[Span | None, bool], None] | None = None
        self._told: tuple[Span | None, bool] | None = None
        self._is_alone = True  # no other pod will store more, as far as this one can learn
        self._news = asyncio.Event()
        self._hurry = asyncio.Event()

    def give_way(self) -> None:
        """To the next attempt, whose plan takes over what is not stored."""
        self.note_alone()
        if self._task:
            self._task.cancel()
            self._task = None

    def begin(self, tell: Callable[[Span | None, bool], None]) -> None:
        """`tell` passes on what this pod has stored, and whether that is its last."""
        self._tell, self._told = tell if self._strategy.copies else None, None
        self._not_before, self._is_alone = 0, False
        self.is_behind = self._has_trouble = False
        self._announce(is_last=False)

    def note_common(self, common: int, highest: int, is_last: bool) -> None:
        if self._tell:
            # A pod that announces no checkpoint must not hold up the others' removals for ever.
            self._strategy.highest_level = highest
            self._strategy.common_level = max(common, self._strategy.common_level)
            self._is_alone |= is_last
            self._on_change()
            self._news.set()

    def note_alone(self) -> None:
        self._tell, self._is_alone = None, True
        self._news.set()

    def start(self) -> None:
        """Right after a look, before the program changes the files that it found."""
        if not (self._task and not self._task.done()) and time.monotonic() >= self._not_before:
            self._task = asyncio.create_task(self._store())

    def halt(self, *, may_defer: bool) -> None:
        """The workers are being stopped."""
        self._not_before = math.inf
        if self._task and may_defer and self._is_worth_deferring():
            self._task.cancel()

    async def finish(self, *, finished: bool, may_defer: bool) -> None:
        """After the last look. Raises `PermanentError` if the files cannot be kept."""
        self.halt(may_defer=may_defer)
        defers = may_defer and self._is_worth_deferring()
        if not defers:
            if self._task:
                await asyncio.wait([self._task])
            try:
                await self._save(finished, patience_s=ORDER_TIMEOUT_S * self.is_behind)
            finally:
                self.is_behind = False
        if defers or self._awaits_others():
            self.is_behind = True
            self._task = asyncio.create_task(self._catch_up(defers))

    async def flush(self) -> None:
        """Before the agent exits."""
        self._hurry.set()
        if self._task:
            timer = asyncio.get_running_loop().call_later(REMOVAL_TIMEOUT_S, self.note_alone)
            await asyncio.wait([self._task])
            timer.cancel()

    def _awaits_others(self) -> bool:
        """Until they have stored their parts, removals wait and the newest step is not durable."""
        strategy = self._strategy
        is_unconfirmed = strategy.copies and strategy.level > max(strategy.common_level, 0)
        return is_unconfirmed or strategy.next_gate < math.inf

    def _is_worth_deferring(self) -> bool:
        """Files are carried over one restart at most, or a crash loop would never store any."""
        if not self._strategy.copies or self._has_trouble or not self._strategy.stored_span:
            return False
        files = tree.only_files(self._strategy.unsaved()).values()
        return len(files) > _FEW_FILES or sum(entry.size for entry in files) > tree.SMALL_BYTES

    async def _store(self) -> None:
        try:
            await self._io.once(self._strategy.store)
            self._note_trouble(None)
            self._announce(is_last=False)
        except errors.PermanentError as error:
            if error.reason == SUPERSEDED:
                self._not_before = math.inf
                self._on_failure(error)
            else:
                self._not_before = max(self._not_before, time.monotonic() + RETRY_INTERVAL_S)
                self._note_trouble(error.summary)

    async def _catch_up(self, has_files: bool) -> None:
        strategy = self._strategy
        try:
            if has_files:
                await is_set_within(self._hurry, RESTART_PAUSE_S)
                await self._save(False, ORDER_TIMEOUT_S)
            while self._awaits_others():
                if strategy.common_level >= strategy.next_gate:
                    await self._save(False, ORDER_TIMEOUT_S)
                elif self._is_alone:
                    break  # the next attempt's plan decides on these removals
                else:
                    self._news.clear()
                    await self._news.wait()
        except errors.PermanentError as error:
            log.say(f"giving up the last save: {error.summary}")
        self.is_behind = False
        self._on_change()

    async def _save(self, finished: bool, patience_s: float) -> None:
        """`patience_s` is how long to go on when another attempt seems to have the run."""
        began = time.monotonic()
        while True:
            try:
                await self._io.through_outages(lambda: self._strategy.save(finished=finished))
                self._note_trouble(None)
                self._announce(is_last=True)
                return
            except errors.PermanentError as error:
                if not self._strategy.copies:
                    return  # no file depends on it
                is_superseded = error.reason == SUPERSEDED
                is_over = time.monotonic() - began >= (
                    patience_s if is_superseded else REFUSAL_TIMEOUT_S
                )
                if is_over or not is_superseded:
                    self._note_trouble(error.summary)
                if is_over:
                    self._announce(is_last=True)
                    raise
            await asyncio.sleep(RETRY_INTERVAL_S)

    def _note_trouble(self, problem: str | None) -> None:
        self._has_trouble = problem is not None
        self._on_problem(problem)

    def _announce(self, *, is_last: bool) -> None:
        told, self._told = self._told, (self._strategy.stored_span, is_last)
        if self._tell and told != self._told:
            self._tell(*self._told)
        self._on_change()


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    """Not by `wait_for`, which can swallow a cancellation before Python 3.12."""
    waiting = asyncio.create_task(event.wait())
    try:
        await asyncio.wait([waiting], timeout=seconds)
    finally:
        waiting.cancel()
    return event.is_set()
