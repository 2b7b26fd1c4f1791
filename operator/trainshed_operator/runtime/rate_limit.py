"""A token bucket that says how long to wait. No I/O."""


class RateLimit:
    """Callers are served in the order in which they ask."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._gap_s, self._burst_s = 1 / per_second, burst / per_second
        self._latest = float("-inf")

    def reserve(self, now: float) -> float:
        """Take a token. Returns the seconds until it may be used."""
        self._latest = max(self._latest, now - self._burst_s) + self._gap_s
        return max(self._latest - now, 0)
