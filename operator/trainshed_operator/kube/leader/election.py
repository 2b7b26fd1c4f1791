"""Who leads: the rules alone. No I/O, and the time is passed in.

A leader may act for `ACT_FOR_S` from the moment that it *sent* its last accepted claim. A rival
waits `DURATION_S` from the moment that it *received* that claim. The sending comes first, so the
leader has stopped when the rival starts. Each measures an interval on its own steady clock, and the
times written in the Lease are compared only for equality. The API server accepts one of two claims
on the same version.
"""

import dataclasses
import math

DURATION_S = 15
ACT_FOR_S = 10  # the rest is for writes in flight, and for clocks that run at different rates


@dataclasses.dataclass(frozen=True)
class Record:
    """What the Lease says."""

    holder: str | None  # None once it is released
    renewal: str  # differs from one claim to the next
    duration_s: float = DURATION_S


class Election:
    """One candidate's view."""

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.term = 0  # a term is one unbroken stretch as leader
        self.deadline = -math.inf
        self._record: Record | None = None
        self._record_since = -math.inf
        self._exists = False

    @property
    def rival(self) -> str | None:
        holder = self._record.holder if self._record else None
        return None if holder == self.identity else holder

    def leads(self, term: int, now: float) -> bool:
        """Once this is False for a term, it stays so."""
        return term == self.term and now < self.deadline

    def observe(self, record: Record | None, now: float) -> None:
        """`record` has just been read. A Lease that was deleted still binds us to its holder."""
        changed = record != self._record if record else self._exists
        if changed:
            self._record, self._record_since = record or self._record, now
        self._exists = record is not None
        if record and record.holder != self.identity:
            self.resign()

    def may_claim(self, now: float, *, rival_is_dead: bool = False) -> bool:
        if self._record is None or self.rival is None or rival_is_dead:
            return True
        return now >= self._record_since + max(self._record.duration_s, DURATION_S)

    def won(self, record: Record, sent_at: float, now: float) -> None:
        """The API server has accepted the claim that we sent at `sent_at`."""
        self.observe(record, now)
        if now >= self.deadline:
            self.term += 1
        self.deadline = sent_at + ACT_FOR_S

    def resign(self) -> None:
        self.deadline = -math.inf
