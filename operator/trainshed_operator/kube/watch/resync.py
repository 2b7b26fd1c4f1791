"""Makes up for events that never came, by comparing the cache with lists of names and versions.

A re-list brings no event for what was deleted while a watch was down, and a watch may lose others.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from trainshed_operator.api import names
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Body, Client
from trainshed_operator.kube.api.routes import NODES, Route
from trainshed_operator.kube.cache import restores
from trainshed_operator.kube.reconcile.jobs import Jobs
from trainshed_operator.kube.watch.watch_health import WatchHealth
from trainshed_operator.runtime import tasks

logger = logging.getLogger(__name__)

INTERVAL_S = 30
LISTED_PER_SECOND = 40  # on average: a list costs the API server about 0.5 ms for each object
EVENTS_HEAD_START_S = 2  # they tell more than a list does, and cost no further call
MISSES_IN_A_ROW = 2


class Resync:
    def __init__(self, api: Client, jobs: Jobs, watch_health: WatchHealth) -> None:
        self._api, self._jobs, self._watch_health = api, jobs, watch_health
        self._hastened = asyncio.Event()
        self._misses = 0
        self._interval_s: float = INTERVAL_S

    def hasten(self) -> None:
        self._hastened.set()

    def troubles(self, _: float) -> Iterator[str]:
        if self._misses >= MISSES_IN_A_ROW:
            yield f"the watches miss changes, which are found only every {self._interval_s:.0f} s"

    async def run_forever(self) -> None:
        waited_s = 0
        while True:
            if hastened := await tasks.wait_for(self._hastened, INTERVAL_S):
                await asyncio.sleep(EVENTS_HEAD_START_S)  # one resync serves all the re-lists
            waited_s += INTERVAL_S
            if hastened or waited_s >= self._interval_s:
                waited_s = 0
                self._hastened.clear()
                await self._resync()
            self._jobs.tidy()

    async def catch_up_on_jobs(self) -> None:
        """For a new leader. By a stale status it would delete the pods that a newer one made."""
        for namespace in self._jobs.namespaces:
            try:
                await self._resync_jobs(namespace, await self._list(Route(names.PLURAL, namespace)))
            except ApiError as error:
                if error.code != 403 or not self._watch_health.is_denied(
                    Route(names.PLURAL, namespace)
                ):
                    raise

    async def _resync(self) -> None:
        listings = {}
        for route in self._jobs.routes():
            with _tolerating(route):
                if not self._watch_health.is_listing(route):  # its end will bring us back
                    listings[route] = await self._list(route)
        await asyncio.sleep(EVENTS_HEAD_START_S)
        missed = False
        for route, listing in listings.items():
            with _tolerating(route):
                if route == NODES:
                    self._jobs.keep_only_nodes(*listing)
                else:
                    resync = self._resync_pods if route.resource == "pods" else self._resync_jobs
                    missed |= await resync(route.namespace, listing)
        self._misses = self._misses + 1 if missed else 0
        listed = sum(len(items) for items, _ in listings.values())
        self._interval_s = INTERVAL_S if missed else max(INTERVAL_S, listed / LISTED_PER_SECOND)

    async def _list(self, route: Route) -> tuple[list[Body], str]:
        query = {"labelSelector": names.JOB_UID_LABEL} if route.resource == "pods" else {}
        versions = {} if route == NODES else self._jobs.versions(route)
        known = restores.Known(versions, self._watch_health.position(route))
        listing = await self._api.list(client.path(*route), query, metadata_only=True)
        if known.is_ahead_of(*listing):
            self._jobs.restored.set()
            raise ApiError(409, "its state has gone back")
        return listing

    async def _resync_jobs(self, namespace: str | None, listing: tuple[list[Body], str]) -> bool:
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

    async def _resync_pods(self, namespace: str | None, listing: tuple[list[Body], str]) -> bool:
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
