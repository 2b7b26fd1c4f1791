"""What the operator does while it holds the Lease, and only then."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Iterator

import prometheus_client

from trainshed_operator.app import health
from trainshed_operator.callbacks import events, metrics
from trainshed_operator.kube.api.client import ApiError
from trainshed_operator.kube.cache.agent_config_maps import AgentConfigMaps
from trainshed_operator.kube.gangs import orphaned_groups
from trainshed_operator.kube.leader.lease import Lease, Term
from trainshed_operator.kube.reconcile.event_poster import EventPoster
from trainshed_operator.kube.reconcile.jobs import Jobs
from trainshed_operator.kube.services import Services
from trainshed_operator.kube.watch.resync import Resync
from trainshed_operator.runtime import clock, tasks

logger = logging.getLogger(__name__)

RETRY_INTERVAL_S = 0.5


@dataclasses.dataclass(kw_only=True)
class Leader:
    lease: Lease
    jobs: Jobs
    resync: Resync
    health: health.Health
    services: Services  # each term gets a copy that is fenced, and has the built-in callbacks
    _catching_up_since: float = dataclasses.field(default=math.inf, init=False)

    def stuck(self, now: float) -> Iterator[str]:
        if now - self._catching_up_since > health.RESTART_AFTER_S:
            yield "it holds the Lease, but cannot list the jobs to take them on"

    async def lead_forever(self) -> None:
        """A leader that loses the Lease becomes a standby: an exit would only cost it its cache."""
        while True:
            term = await self.lease.next_term()
            work = self.health.run_in_background("leads", self._serve(term))
            try:
                await self.lease.outlast(term)
            finally:
                await tasks.cancel(work)
            logger.warning("the Lease is lost, so this operator has stopped acting")

    async def _serve(self, term: Term) -> None:
        self._catching_up_since = clock.now()
        try:
            await self._catch_up()
        finally:
            self._catching_up_since = math.inf
        api = self.services.client.fenced(term.is_live)
        poster, jobs_series = EventPoster(api), prometheus_client.CollectorRegistry()
        services = dataclasses.replace(
            self.services,
            client=api,
            agents=AgentConfigMaps(),
            post_event=poster.post,
            may_act=term.is_live,
            built_in_callbacks=[
                functools.partial(events.EventsCallback, post=poster.post),
                *metrics.callbacks(jobs_series),
            ],
        )
        async with contextlib.AsyncExitStack() as stack:
            prometheus_client.REGISTRY.register(jobs_series)
            stack.callback(prometheus_client.REGISTRY.unregister, jobs_series)
            releasing = orphaned_groups.release_forever(services, self.jobs.namespaces)
            cleaning = services.agents.clean_up_forever(api, self.jobs.agents_in_use)
            stack.push_async_callback(
                tasks.cancel,
                self.health.run_in_background("deletes unused agents", cleaning),
                self.health.run_in_background("posts Events", poster.run()),
                self.health.run_in_background("frees deleted jobs' quota", releasing),
            )
            stack.push_async_callback(self.jobs.stand_by)
            self.jobs.lead(services)
            logger.info("leading as %s; jobs: %d", self.lease.identity, len(self.jobs))
            await asyncio.Event().wait()

    async def _catch_up(self) -> None:
        while True:
            try:
                return await self.resync.catch_up_on_jobs()
            except ApiError as error:
                logger.warning("cannot take the jobs on before they are listed: %s", error)
                await asyncio.sleep(RETRY_INTERVAL_S)
