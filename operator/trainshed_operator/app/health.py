"""What /healthz and /readyz say. Each is a list of troubles, and empty when all is well.

Liveness asks whether a restart could help, if only by handing the Lease to the standby. So an
outage of the API server never fails it. Readiness asks whether this replica could lead now.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from trainshed_operator.kube.api.api_health import ApiHealth
from trainshed_operator.kube.api.client import NotLeaderError
from trainshed_operator.kube.watch.watch_health import STALE_AFTER_S, WatchHealth
from trainshed_operator.runtime import clock

logger = logging.getLogger(__name__)

RESTART_AFTER_S = 2 * STALE_AFTER_S
NO_CONTACT_S = 10
REPORT_INTERVAL_S = 1

Check = Callable[[float], Iterable[str]]


class Health:
    def __init__(self, api_health: ApiHealth, watch_health: WatchHealth) -> None:
        self.stuck_checks: list[Check] = []
        self.stale_checks: list[Check] = [watch_health.stale_watches]
        self._api_health, self._watch_health = api_health, watch_health
        self._dead_tasks: list[str] = []

    def run_in_background(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that must run until it is cancelled."""
        task = asyncio.create_task(work, name=name)
        task.add_done_callback(self._note_end)
        return task

    def liveness(self, now: float) -> list[str]:
        troubles = self._stuck(now)
        shut_out_for = max(
            self._watch_health.all_stale_for(now), now - self._api_health.error_since
        )
        if min(shut_out_for, self._api_health.up_for(now)) > RESTART_AFTER_S:
            troubles += self._stale(now)
        return troubles

    def troubles(self, now: float) -> list[str]:
        return self._stuck(now) + self._stale(now)

    def readiness(self, now: float) -> list[str]:
        # Or a tenant could take every replica out of service by closing its own namespace.
        tolerated = self._watch_health.stale_in_some_namespaces(now)
        troubles = [each for each in self.troubles(now) if each not in tolerated]
        return troubles or ([] if self._watch_health.is_warm() else ["the cache is not filled yet"])

    async def report_forever(self) -> None:
        """A probe's answer is soon gone, so the log gets each trouble once."""
        known: set[str] = set()
        while True:
            await asyncio.sleep(REPORT_INTERVAL_S)
            troubles = self.troubles(clock.now())
            if new := [trouble for trouble in troubles if trouble not in known]:
                logger.warning("in trouble: %s", "; ".join(new))
            elif known and not troubles:
                logger.info("the trouble is over")
            known = known.union(troubles) if troubles else set()

    def _stuck(self, now: float) -> list[str]:
        return self._dead_tasks + [each for check in self.stuck_checks for each in check(now)]

    def _stale(self, now: float) -> list[str]:
        troubles = [each for check in self.stale_checks for each in check(now)]
        if (error := self._api_health.error) and now - self._api_health.error_since > NO_CONTACT_S:
            why = "the API server is down, or out of reach" if error.is_outage else error.message
            troubles.append(f"cannot use the API server: {why}")
        return troubles

    def _note_end(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if not (task.cancelling() or isinstance(error, NotLeaderError)):
            self._dead_tasks.append(f"the task that {task.get_name()} has died")
            logger.error("%s", self._dead_tasks[-1], exc_info=error)
