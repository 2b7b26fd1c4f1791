"""Keeps the watches running, kopf's and our own: when one breaks, all are started again."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from trainshed_operator.kube import client, clock, sight, startup, tasks
from trainshed_operator.kube.client import ApiError, Client
from trainshed_operator.kube.jobs import Jobs
from trainshed_operator.kube.kopf_watch import KopfWatch
from trainshed_operator.kube.pod_watch import PodWatch
from trainshed_operator.kube.routes import NODES
from trainshed_operator.kube.sweeper import Sweeper

logger = logging.getLogger(__name__)

FIRST_RESTART_S = 0.5
LONGEST_RESTART_S = 8
CHECK_INTERVAL_S = 15


class Watcher:
    def __init__(self, api: Client, jobs: Jobs, seen: sight.Sight, sweeper: Sweeper) -> None:
        self._api, self._jobs, self._sight, self._sweeper = api, jobs, seen, sweeper
        self.warm = asyncio.Event()  # set once everything has been listed
        self._kopf = KopfWatch(api, jobs, seen)
        seen.on_listed = self._on_listed
        # From a version that a restore has taken back, a watch is accepted and then says nothing.
        seen.on_resumed = sweeper.hasten

    async def watch_forever(self, take_signals_back: Callable[[], None]) -> None:
        delay = FIRST_RESTART_S
        while True:
            started = clock.now()
            try:
                await startup.check_crd(self._api)  # kopf looks for it once
                await self._look_at_nodes()
                self._sight.trouble = None
                await self._watch(take_signals_back)
            except ApiError as error:
                self._sight.trouble = error.message
            except Exception as error:
                logger.warning("the watches have ended, and will be started again: %r", error)
            if clock.now() - started > sight.BLIND_AFTER_S:
                delay = FIRST_RESTART_S
            await asyncio.sleep(delay)
            delay = min(delay * 2, LONGEST_RESTART_S)

    async def _watch(self, take_signals_back: Callable[[], None]) -> None:
        """Until a watch breaks, the caches start over, or the right to list nodes changes."""
        jobs, with_nodes = self._jobs, self._jobs.positions.sees_nodes
        jobs.needs_listing.clear()
        self._sight.expect(jobs.routes(), clock.now())
        async with self._kopf.running(with_nodes) as kopf_tasks:
            take_signals_back()
            pod_watches = (PodWatch(self._api, jobs, self._sight, each) for each in jobs.namespaces)
            work = [jobs.needs_listing.wait(), *(watch.run_forever() for watch in pod_watches)]
            own_tasks = [asyncio.create_task(each) for each in work]
            try:
                await self._supervise([*kopf_tasks, *own_tasks], with_nodes)
            finally:
                await tasks.cancel(*own_tasks)

    async def _supervise(self, running: list[asyncio.Task[Any]], with_nodes: bool) -> None:
        while not self._sight.has_abandoned_watch(clock.now()):
            done, _ = await asyncio.wait(
                running, timeout=CHECK_INTERVAL_S, return_when=asyncio.FIRST_COMPLETED
            )
            if self._jobs.needs_listing.is_set():
                return
            if done:
                errors = [task.exception() for task in done if not task.cancelled()]
                raise next(filter(None, errors), RuntimeError("kopf has stopped"))
            if not with_nodes or self._sight.is_denied(NODES):
                await self._look_at_nodes()
                if self._jobs.positions.sees_nodes != with_nodes:
                    return

    async def _look_at_nodes(self) -> None:
        """The right to is optional, and may be given or taken at any time."""
        positions = self._jobs.positions
        try:
            await self._api.call("GET", client.path("nodes"), query={"limit": "1"})
            positions.sees_nodes = True
        except ApiError as error:
            if error.code == 403 and positions.sees_nodes:
                logger.warning("nodes cannot be listed, so jobs that wait for room are not queued")
                positions.sees_nodes = False

    def _on_listed(self) -> None:
        self._sweeper.hasten()
        if self._sight.is_warm():
            self.warm.set()
