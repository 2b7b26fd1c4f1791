"""Makes up for events that never came, by comparing the cache with lists of names and versions.

A re-list brings no event for what was deleted while a watch was down, and a watch may lose others.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from trainshed_operator.api import names
from trainshed_operator.kube import client, rewinds, tasks
from trainshed_operator.kube.client import ApiError, Body, Client
from trainshed_operator.kube.jobs import Jobs
from trainshed_operator.kube.routes import NODES, Route
from trainshed_operator.kube.sight import Sight

logger = logging.getLogger(__name__)

INTERVAL_S = 30
LISTED_PER_SECOND = 40  # on average: a list costs the API server about 0.5 ms for each object
EVENTS_HEAD_START_S = 2  # they tell more than a list does, and cost no further call
MISSES_IN_A_ROW = 2


class Sweeper:
    def __init__(self, api: Client, jobs: Jobs, sight: Sight) -> None:
        self._api, self._jobs, self._sight = api, jobs, sight
        self._hastened = asyncio.Event()
        self._misses = 0
        self._interval_s: float = INTERVAL_S

    def hasten(self) -> None:
        self._hastened.set()

    def troubles(self, _: float) -> Iterator[str]:
        if self._misses >= MISSES_IN_A_ROW:
            yield f"the watches miss changes, which are found only every {self._interval_s:.0f} s"

    async def sweep_forever(self) -> None:
        waited_s = 0
        while True:
            if hastened := await tasks.wait_for(self._hastened, INTERVAL_S):
                await asyncio.sleep(EVENTS_HEAD_START_S)  # one sweep serves all the re-lists
            waited_s += INTERVAL_S
            if hastened or waited_s >= self._interval_s:
                waited_s = 0
                self._hastened.clear()
                await self._sweep()
            self._jobs.tidy()

    async def catch_up_on_jobs(self) -> None:
        """For a new leader. By a stale status it would delete the pods that a newer one made."""
        for namespace in self._jobs.namespaces:
            try:
                await self._mend_jobs(namespace, await self._list(Route(names.PLURAL, namespace)))
            except ApiError as error:
                if error.code != 403 or not self._sight.is_denied(Route(names.PLURAL, namespace)):
                    raise

    async def _sweep(self) -> None:
        listings, fresh_starts = {}, self._jobs.fresh_starts
        for route in self._jobs.routes():
            with _tolerating(route):
                if not self._sight.is_listing(route):  # its end will bring us back
                    listings[route] = await self._list(route)
        await asyncio.sleep(EVENTS_HEAD_START_S)
        missed = False
        for route, listing in listings.items():
            if self._jobs.fresh_starts != fresh_starts:  # the watches' new lists bring us back
                return
            with _tolerating(route):
                if route == NODES:
                    self._jobs.positions.keep_only_nodes(*listing)
                else:
                    mend = self._mend_pods if route.resource == "pods" else self._mend_jobs
                    missed |= await mend(route.namespace, listing)
        self._misses = self._misses + 1 if missed else 0
        listed = sum(len(items) for items, _ in listings.values())
        self._interval_s = INTERVAL_S if missed else max(INTERVAL_S, listed / LISTED_PER_SECOND)

    async def _list(self, route: Route) -> tuple[list[Body], str]:
        query = {"labelSelector": names.JOB_UID_LABEL} if route.resource == "pods" else {}
        versions = {} if route == NODES else self._jobs.versions(route)
        known = rewinds.Known(versions, self._sight.position(route))
        fresh_starts = self._jobs.fresh_starts
        listing = await self._api.list(client.path(*route), query, metadata_only=True)
        if self._jobs.fresh_starts == fresh_starts and known.is_ahead_of(*listing):
            self._jobs.start_afresh()
            self._sight.forget_positions()
        return listing

    async def _mend_jobs(self, namespace: str | None, listing: tuple[list[Body], str]) -> bool:
        """Returns whether a change had been missed."""
        self._jobs.keep_only(*listing, namespace)
        stale = [item["metadata"] for item in listing[0] if self._jobs.is_unseen(item["metadata"])]
        await client.in_batches(self._read_job(metadata) for metadata in stale)
        return bool(stale)

    async def _read_job(self, metadata: Body) -> None:
        where = client.path(names.PLURAL, metadata["namespace"], metadata["name"])
        body = await self._api.find("GET", where)
        if not body or body["metadata"]["uid"] != metadata["uid"]:
            self._jobs.on_job({"metadata": metadata}, gone=True)
        if body:
            self._jobs.on_job(body)

    async def _mend_pods(self, namespace: str | None, listing: tuple[list[Body], str]) -> bool:
        for uid in self._jobs.pods.keep_only(*listing, namespace):
            self._jobs.wake(uid)
        missed = False
        for (where, job_uid), stale in self._jobs.stale_pods(listing[0]).items():
            selector = {"labelSelector": f"{names.JOB_UID_LABEL}={job_uid}"}
            for pod in (await self._api.list(client.path("pods", where), selector))[0]:
                missed |= pod["metadata"]["name"] in stale  # and not just deleted since
                self._jobs.on_pod(pod)
        return missed


@contextlib.contextmanager
def _tolerating(route: Route) -> Iterator[None]:
    try:
        yield
    except ApiError as error:  # if it lasts, the watches have it too, and health reports it
        logger.debug("cannot list %s: %s", route, error)
