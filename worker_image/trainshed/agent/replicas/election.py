"""Decides which replica group reports and commits for the job. All have the same model.

The role stays with its holder until that is lost, or leaves the checkpoints to another group: many
programs save on one rank only, and theirs must not be dropped for being in the wrong group.
"""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable

from trainshed.ipc.replica_group import TERMS_PER_LIGHTHOUSE

PATIENCE_S = 5.0  # for the holder to come with the checkpoint that another group has come with
READING_S = 600.0  # the longest that a group which never reports keeps old checkpoints in being
OUTCOME_WAIT_S = 30.0


@dataclasses.dataclass(eq=False)
class Seat:
    """One group's rank 0, for as long as it is connected."""

    group: int
    checkpoints_seen: int  # how many the holders had brought when it last brought one
    reading_until: float
    saves: bool  # it has been let to commit a checkpoint
    unsaved: int = 0
    finished: bool = False


class Arbiter:
    def __init__(self, term: int, patience_s: float = PATIENCE_S) -> None:
        self._term = term * TERMS_PER_LIGHTHOUSE
        self._patience_s = patience_s
        self._seats: set[Seat] = set()
        self._holder: Seat | None = None
        self._checkpoints = 0
        self._changed = asyncio.Event()

    def join(self, group: int, *, reading: bool, held: bool) -> Seat:
        """A group that `held` the run under the last lighthouse may still be writing to it."""
        until = time.monotonic() + READING_S if reading else 0
        seat = Seat(group, self._checkpoints, until, saves=held)
        self._seats.add(seat)
        if held and not (self._holder and self._holder.saves):
            self._appoint(seat)
        return seat

    def leave(self, seat: Seat) -> None:
        self._seats.discard(seat)
        if seat is self._holder and (seat.unsaved or not seat.finished):
            self._holder = None
        self._note_change()

    async def report(self, seat: Seat, *, checkpoint: bool) -> int:
        """The term in which `seat` holds the run, or 0 if this report is left to another."""
        seat.reading_until = 0
        if checkpoint:
            await self._until(lambda: self._is_decided(seat), self._patience_s)
        if self._falls_to(seat) or (checkpoint and self._has_stopped_saving(seat)):
            self._appoint(seat)
        if checkpoint and seat is self._holder:
            seat.saves = True
            seat.unsaved += 1
            self._checkpoints += 1
            self._note_change()
        if checkpoint:
            seat.checkpoints_seen = self._checkpoints
        return self._term if seat is self._holder else 0

    def finish(self, seat: Seat) -> int:
        """As `report`. The holder has the run to close, which counts as a save."""
        if self._holder is None:
            self._appoint(seat)
        seat.finished = True
        if seat is not self._holder:
            return 0
        seat.unsaved += 1
        self._note_change()
        return self._term

    def saved(self, seat: Seat) -> None:
        seat.unsaved = max(seat.unsaved - 1, 0)
        self._note_change()

    async def await_outcome(self) -> None:
        def is_closed() -> bool:
            return not self._holder or (self._holder.finished and not self._holder.unsaved)

        await self._until(is_closed, OUTCOME_WAIT_S)

    def has_readers(self) -> bool:
        """Whether a group may be loading the checkpoint that it found when it started."""
        now = time.monotonic()
        return any(seat.reading_until > now for seat in self._seats)

    def _falls_to(self, seat: Seat) -> bool:
        """Until there are checkpoints the role costs nothing to move, so it goes towards rank 0."""
        holder = self._holder
        return not holder or (seat.group < holder.group and not (holder.saves or holder.finished))

    def _has_stopped_saving(self, seat: Seat) -> bool:
        """Not while it is writing: a new holder would take the run from under it."""
        writing = self._holder and self._holder.unsaved
        return self._checkpoints == seat.checkpoints_seen and not writing

    def _is_decided(self, seat: Seat) -> bool:
        holder, matched = self._holder, self._checkpoints > seat.checkpoints_seen
        closed = bool(holder and holder.finished and not holder.unsaved)
        return seat is holder or matched or closed or self._falls_to(seat)

    def _appoint(self, seat: Seat) -> None:
        if seat is not self._holder:
            self._holder = seat
            self._term += 1

    def _note_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, holds: Callable[[], bool], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not holds() and (left_s := deadline - time.monotonic()) > 0:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), left_s)
