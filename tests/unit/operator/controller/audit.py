"""Invariants of a status's history and times, against a stopwatch that sees every step."""

import itertools

from trainshed_operator.api.record import RestartCause
from trainshed_operator.api.status import LIVE_PHASES, Phase
from trainshed_operator.controller.status import history

NO_RECORD = dict.fromkeys(("history", "restarts", "recovery", "goodput", "time_use"))
ROUNDING_S = 0.05
FIRST_STEP_S = 1  # it is part of a recovery, and productive too


class Audit:
    def __init__(self):
        self.last_step = None
        self.ticking = False
        self.elapsed = self.trained = 0
        self.first_attempt = self.created = None

    def check(self, before, after, now):
        if any(getattr(before, field) != getattr(after, field) for field in NO_RECORD):
            rest = [status.model_copy(update=NO_RECORD) for status in (before, after)]
            assert rest[0] != rest[1], "the record caused a write of its own"
        self.check_history(after)
        self.check_restarts(before, after)
        self.check_goodput(before, after, now)
        self.check_time_use(after, now)

    def check_time_use(self, status, now):
        self.created, end = self.created or now, status.completion_time or now
        parts = status.time_use.parts(status.goodput, end)
        assert min(parts) >= 0
        assert abs(sum(parts) - (end - self.created).total_seconds()) < ROUNDING_S
        assert not parts.unrecorded
        if status.goodput:
            training = parts.steps + parts.slow_ranks + parts.saves + parts.repeated + parts.other
            assert training < status.goodput.at(end).elapsed_seconds + ROUNDING_S

    def check_history(self, status):
        entries = status.history or []
        assert bool(entries) == bool(status.attempt)
        assert len(entries) <= history.MAX_ATTEMPTS
        if not entries:
            return
        self.first_attempt = self.first_attempt or entries[0].attempt
        assert entries[0].attempt == self.first_attempt
        for earlier, later in itertools.pairwise(entries):
            assert earlier.attempt < later.attempt
            assert earlier.start_time <= earlier.end_time <= later.start_time
        assert (entries[-1].end_time is None) == (status.controller.phase in LIVE_PHASES)
        assert all(bool(entry.reason) == bool(entry.end_time) for entry in entries)
        assert status.controller.replicas or entries[-1].attempt == status.attempt

    def check_restarts(self, before, after):
        old, new = before.restarts or {}, after.restarts or {}
        assert set(new) <= set(RestartCause)
        assert all(new[cause] >= count for cause, count in old.items())
        assert sum(new.values()) - sum(old.values()) in (0, 1)
        assert after.controller.replicas or sum(new.values()) <= after.attempt

    def check_goodput(self, before, after, now):
        passed, self.last_step = (now - (self.last_step or now)).total_seconds(), now
        self.elapsed += passed * self.ticking
        self.trained += passed * (before.controller.phase in LIVE_PHASES)
        controller = after.controller
        stopped = bool(controller.ending or controller.suspending)
        self.ticking = not stopped and (self.ticking or controller.phase is Phase.TRAINING)
        if controller.ledger is None:
            assert (self.ticking, after.goodput) == (False, None)
            self.elapsed = 0
            return
        assert (after.goodput is None) != (controller.ledger.unseen is None)
        stored = after.goodput or controller.ledger.unseen
        figures = stored.at(now)
        assert abs(figures.elapsed_seconds - self.elapsed) < ROUNDING_S
        assert 0 <= figures.productive_seconds <= figures.elapsed_seconds
        ran = stored.productive_seconds + stored.lost_seconds
        assert ran < self.trained + ROUNDING_S, "time counts in which no worker ran"
        assert figures.lost_seconds >= (before.goodput or figures).lost_seconds
        if after.recovery:
            assert self.ticking or not after.recovery.since
            assert after.recovery.count <= after.attempt
            if not controller.replicas:
                idle = after.recovery.total_seconds - after.recovery.count * FIRST_STEP_S
                assert idle < self.elapsed - ran + ROUNDING_S
