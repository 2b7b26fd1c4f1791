"""Whether the API server is there, as the calls on the leader's Lease find it."""

import logging
import math

from trainshed_operator.kube.api.client import ApiError

logger = logging.getLogger(__name__)


class ApiHealth:
    def __init__(self) -> None:
        self.error: ApiError | None = None  # of the latest call
        self.error_since = math.inf
        self._up_since = math.inf
        self._outage_began = self._last_outage = -math.inf

    def note(self, error: ApiError | None, now: float) -> None:
        if error and not self.error:
            logger.warning("cannot use the API server, and will keep trying: %s", error)
            self.error_since = now
        elif self.error and not error:
            logger.info("the API server is back after %.0f s", now - self.error_since)
            self.error_since = math.inf
        was_out, self.error = self.error and self.error.is_outage, error
        if error and error.is_outage:
            if not was_out:
                self._outage_began = now
            self._up_since, self._last_outage = math.inf, now
        else:  # a refusal is an answer too
            self._up_since = min(self._up_since, now)

    def up_for(self, now: float) -> float:
        """How long we have had answers without a break."""
        return max(now - self._up_since, 0)

    def since_outage(self, now: float) -> float:
        return now - self._last_outage

    def since_outage_began(self, now: float) -> float:
        return now - self._outage_began
