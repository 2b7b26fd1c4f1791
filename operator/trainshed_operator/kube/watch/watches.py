"""Lists and watches TrainJobs, their pods and nodes with kopf, and feeds the caches.

kopf has no word for "the listing is over" or "the watch is alive", so those are read off the HTTP
session that it is given.
"""

import asyncio
import itertools
import logging
import math
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any

import aiohttp
import kopf

from trainshed_operator.api import names
from trainshed_operator.kube.api import routes
from trainshed_operator.kube.api.client import Client
from trainshed_operator.kube.api.routes import NODES, Route
from trainshed_operator.kube.reconcile.jobs import Jobs
from trainshed_operator.kube.watch import watch_health
from trainshed_operator.kube.watch.resync import Resync
from trainshed_operator.kube.watch.watch_health import WatchHealth
from trainshed_operator.runtime import clock, own_metrics, tasks

logger = logging.getLogger(__name__)

WATCH_GAP_S = 0.5  # the least time between the openings of two watches of one collection
NODES_DENIED_GAP_S = 10  # the right to list nodes may be given at any time
CHECK_INTERVAL_S = 15


class Watches:
    def __init__(self, api: Client, jobs: Jobs, health: WatchHealth, resync: Resync) -> None:
        self.warm = asyncio.Event()  # set once everything has been listed
        self._api, self._jobs, self._health, self._resync = api, jobs, health, resync
        self._roots: Collection[asyncio.Task[Any]] = ()
        self._sessions: list[aiohttp.ClientSession] = []
        self._opened_at: dict[Route, float] = {}
        health.on_listed = self._on_listed
        # From a version that a restore has taken back, a watch is accepted and then says nothing.
        health.on_resumed = resync.hasten

    async def start(self) -> None:
        """Not by `kopf.operator()`, which cancels every task of the process when it ends."""
        namespaces = self._jobs.namespaces
        self._health.expect(self._jobs.routes(), clock.now())
        self._roots = await kopf.spawn_tasks(
            registry=self._registry(),
            settings=_settings(),
            clusterwide=None in namespaces,
            namespaces=[each for each in namespaces if each],
            standalone=True,
            identity="trainshed",  # type: ignore[arg-type]  # or it looks us up in /etc/passwd
        )

    async def stop(self) -> None:
        await tasks.cancel(*self._roots)
        await self._close_sessions()

    async def until_broken(self) -> str:
        """Returns why the caches can no longer be kept up to date."""
        restored = asyncio.create_task(self._jobs.restored.wait())
        try:
            while not self._health.has_abandoned_watch(clock.now()):
                done, _ = await asyncio.wait(
                    [restored, *self._roots],
                    timeout=CHECK_INTERVAL_S,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if restored in done:
                    return "the API server's state has gone back, as after a restore"
                if done:
                    errors = (task.exception() for task in done if not task.cancelled())
                    return f"the watches have ended ({next(filter(None, errors), None)!r})"
            return "a watch is no longer retried"
        finally:
            restored.cancel()

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry, id="login", backoff=2)(self._log_in)
        # The group is named because Kubeflow has the same plural.
        self._handle(registry, (names.GROUP, names.VERSION, names.PLURAL), self._jobs.on_job)
        self._handle(registry, ("", "v1", "pods"), self._jobs.on_pod)
        self._handle(registry, ("", "v1", "nodes"), self._jobs.on_node)
        return registry

    def _handle(
        self, registry: kopf.OperatorRegistry, kind: tuple[str, str, str], take: Callable[..., None]
    ) -> None:
        """By `on.event` alone: kopf's other handlers write to the object."""
        by_namespace = None not in self._jobs.namespaces

        @kopf.on.event(*kind, registry=registry, id=kind[2])
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            if event["type"]:
                namespace = event["object"]["metadata"].get("namespace") if by_namespace else None
                self._health.note_event(Route(kind[2], namespace), clock.now())
            take(event["object"], gone=event["type"] == "DELETED")

    def _on_listed(self) -> None:
        self._resync.hasten()
        if self._health.is_warm():
            self.warm.set()

    async def _log_in(self, **_: Any) -> kopf.AiohttpSession:
        if self._sessions:  # kopf asks again after each 401, with no pause
            await self._close_sessions()
            await asyncio.sleep(1)
        tracing = aiohttp.TraceConfig()
        tracing.on_request_start.append(self._on_request)
        tracing.on_request_end.append(self._on_outcome)
        tracing.on_request_exception.append(self._on_outcome)
        session = await self._api.open_session(trace_configs=[tracing])
        self._sessions.append(session)
        return kopf.AiohttpSession(server=self._api.configuration.host, aiohttp_session=session)

    async def _close_sessions(self) -> None:
        while self._sessions:
            await self._sessions.pop().close()

    async def _on_request(self, _: object, request: types.SimpleNamespace, sent: Any) -> None:
        route, query = routes.parse(sent.url.path), sent.url.query
        if route == NODES and self._health.is_denied(NODES) and "continue" not in query:
            await asyncio.sleep(NODES_DENIED_GAP_S)
        if "watch" in query:
            self._health.note_position(route, query.get("resourceVersion", "0"))
            # kopf opens the next watch as soon as one ends, even if each ends at once.
            await asyncio.sleep(self._opened_at.get(route, -math.inf) + WATCH_GAP_S - clock.now())
            self._opened_at[route] = clock.now()
        request.sent_at = clock.now()

    async def _on_outcome(self, _: object, request: types.SimpleNamespace, outcome: Any) -> None:
        response, url, now = getattr(outcome, "response", None), outcome.url, clock.now()
        code = response.status if response is not None else 0
        route, is_watch = routes.parse(url.path), "watch" in url.query
        method = "WATCH" if is_watch else "GET"
        own_metrics.count_request(method, route.resource, code, now - request.sent_at)
        self._health.note_answer(route, code, now, to_list=not is_watch)
        if route == NODES:
            self._note_right_to_nodes()
        if response is not None and response.ok:
            if is_watch:
                response.content.on_eof(lambda: self._health.note_end(route, now, clock.now()))
            else:
                self._health.note_page(route, now, first="continue" not in url.query)

    def _note_right_to_nodes(self) -> None:
        positions, denied = self._jobs.positions, self._health.is_denied(NODES)
        if denied and positions.sees_nodes:
            logger.warning("nodes cannot be listed, so jobs that wait for room are not queued")
        positions.sees_nodes = not denied


class _NoDiffBase(kopf.DiffBaseStorage):
    """Spares kopf a deep copy of every object, for diffs that `on.event` handlers never see."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class _EndlessBackoffs:
    """Each watch outlasts a 403, a 429 or a 5xx by itself, and disturbs no other."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain((0.2, 0.5, 1), itertools.repeat(2))


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # scanning needs the right to list CRDs
    settings.process.ultimate_exiting_timeout = None  # or it would send us a SIGKILL
    # kopf removes this one from whatever it watches, and its default is other operators' too.
    settings.persistence.finalizer = f"{names.GROUP}/unused"
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.queueing.idle_timeout = 0.1  # or every object keeps a task and its body for 5 s
    settings.watching.label_selectors["", "v1", "pods"] = names.JOB_UID_LABEL
    settings.watching.chunk_size = 25  # kopf holds the loop for a whole page, and restarts wait
    settings.watching.server_timeout = watch_health.WATCH_S  # must be an int
    settings.watching.client_timeout = watch_health.WATCH_S + 5  # if the connection is dead
    settings.watching.reconnect_backoff = 0.5
    settings.networking.connect_timeout = 5
    settings.networking.request_timeout = 30
    settings.networking.error_backoffs = _EndlessBackoffs()
    return settings
