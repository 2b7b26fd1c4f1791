"""Whether one agent keeps to the protocol and to its rate limit. No I/O; the time is passed in."""

import math

from trainshed.protocol import framing, pacing

CUT_OFF_S = 5.0  # between connections to an agent that is cut off
VIOLATION_LIFETIME_S = 30.0  # how long a violation is held against it
# Each attempt costs several status writes and Events, and a job may be allowed any number.
ATTEMPTS_PER_SECOND = 0.5
ATTEMPTS_BURST = 30


class RateLimit:
    def __init__(self, now: float) -> None:
        self._states = pacing.Allowance(pacing.COST_PER_SECOND, pacing.BURST, now)
        self._attempts = pacing.Allowance(ATTEMPTS_PER_SECOND, ATTEMPTS_BURST, now)
        self._attempt = 0
        self._violated_at = -math.inf
        self._cut_off_reason: str | None = None

    def admit(self, cost: float, attempt: int, now: float) -> float:
        """Pay for a state, or raise. Returns how long to wait before reading the next."""
        pause_s = 0.0
        if attempt > self._attempt:
            self._attempt = attempt
            self._states.spend(-pacing.ATTEMPT_GRANT, now)
            pause_s = self._attempts.spend(1, now)
        if self._states.spend(cost, now):
            raise framing.ProtocolError(
                f"its messages are over the limit of {pacing.COST_PER_SECOND:.0f} a second"
            )
        return pause_s

    def note_violation(self, what: str, now: float) -> None:
        """The first only costs the connection: after we stall, a backlog looks like a flood."""
        if now - self._violated_at > VIOLATION_LIFETIME_S:
            self._cut_off_reason = None
            self._states = pacing.Allowance(pacing.COST_PER_SECOND, pacing.BURST, now)
        elif not self._cut_off_reason:
            self._cut_off_reason = f"cut off for breaking the protocol: {what}"
        self._violated_at = now

    def cut_off_reason(self, now: float) -> str | None:
        return self._cut_off_reason if now - self._violated_at <= VIOLATION_LIFETIME_S else None
