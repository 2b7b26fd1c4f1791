"""Lists and watches TrainJobs and nodes with kopf, as nothing but a source of events.

`kopf.operator()` would end the process, and every task in it, on the first error that it does not
retry. So its tasks are run here. It has no word for "the listing is over" or "the watch is alive"
either: that is read off the HTTP session that it is given.
"""

import asyncio
import contextlib
import itertools
import math
import types
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from typing import Any

import aiohttp
import kopf

from trainshed_operator.api import names
from trainshed_operator.kube import client, clock, own_metrics, routes, sight, tasks
from trainshed_operator.kube.client import Client
from trainshed_operator.kube.jobs import Jobs
from trainshed_operator.kube.routes import Route

WATCH_GAP_S = 0.5  # the least time between the openings of two watches of one collection


class KopfWatch:
    def __init__(self, api: Client, jobs: Jobs, seen: sight.Sight) -> None:
        self._api, self._jobs, self._sight = api, jobs, seen
        self._sessions: list[aiohttp.ClientSession] = []
        self._opened_at: dict[Route, float] = {}

    @contextlib.asynccontextmanager
    async def running(self, with_nodes: bool) -> AsyncIterator[Collection[asyncio.Task[Any]]]:
        """Gives kopf's root tasks. If one of them ends, the watches are broken."""
        namespaces = self._jobs.namespaces
        roots = await kopf.spawn_tasks(
            registry=self._registry(with_nodes),
            settings=_settings(),
            clusterwide=None in namespaces,
            namespaces=[each for each in namespaces if each],
            standalone=True,
            identity="trainshed",  # type: ignore[arg-type]  # or it looks us up in /etc/passwd
        )
        try:
            yield roots
        finally:
            await _stop(roots)
            await self._close_sessions()

    def _registry(self, with_nodes: bool) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry, id="login", backoff=2)(self._log_in)
        # The group is named because Kubeflow has the same plural.
        self._handle(registry, (names.GROUP, names.VERSION, names.PLURAL), self._jobs.on_job)
        if with_nodes:
            self._handle(registry, ("", "v1", "nodes"), self._jobs.positions.note_node)
        return registry

    def _handle(
        self, registry: kopf.OperatorRegistry, kind: tuple[str, str, str], take: Callable[..., None]
    ) -> None:
        by_namespace = None not in self._jobs.namespaces

        @kopf.on.event(*kind, registry=registry, id=kind[2])
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            if event["type"]:
                namespace = event["object"]["metadata"].get("namespace") if by_namespace else None
                self._sight.note_event(Route(kind[2], namespace), clock.now())
            take(event["object"], gone=event["type"] == "DELETED")

    async def _log_in(self, **_: Any) -> kopf.AiohttpSession:
        if self._sessions:  # kopf asks again after each 401, with no pause
            await self._close_sessions()
            await asyncio.sleep(1)
        await self._api.log_in()
        info = await _connection_info(self._api.configuration)
        tracing = aiohttp.TraceConfig()
        tracing.on_request_start.append(self._on_request)
        tracing.on_request_end.append(self._on_outcome)
        tracing.on_request_exception.append(self._on_outcome)
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=info.as_ssl_context()),
            headers=info.as_http_headers() | {"User-Agent": client.USER_AGENT},
            proxy=info.proxy_url,
            trace_configs=[tracing],
        )
        self._sessions.append(session)
        return kopf.AiohttpSession(server=info.server, aiohttp_session=session)

    async def _close_sessions(self) -> None:
        while self._sessions:
            await self._sessions.pop().close()

    async def _on_request(self, _: object, request: types.SimpleNamespace, sent: Any) -> None:
        if "watch" in sent.url.query:
            route = routes.parse(sent.url.path)
            self._sight.note_position(route, sent.url.query.get("resourceVersion", "0"))
            # kopf opens the next watch as soon as one ends, even if each ends at once.
            await asyncio.sleep(self._opened_at.get(route, -math.inf) + WATCH_GAP_S - clock.now())
            self._opened_at[route] = clock.now()
        request.sent_at = clock.now()

    async def _on_outcome(self, _: object, request: types.SimpleNamespace, outcome: Any) -> None:
        response, url, now = getattr(outcome, "response", None), outcome.url, clock.now()
        code = response.status if response is not None else 0
        route, is_watch = routes.parse(url.path), "watch" in url.query
        method = "WATCH" if is_watch else "GET"
        own_metrics.count_request(method, url.path, code, now - request.sent_at)
        self._sight.note_answer(route, code, now, to_list=not is_watch)
        if is_watch and response is not None and response.ok:
            response.content.on_eof(lambda: self._sight.note_end(route, now, clock.now()))


async def _stop(roots: Collection[asyncio.Task[Any]]) -> None:
    """When one watch fails, kopf leaves the others running, and counts on the process's end."""
    await tasks.cancel(*roots)
    # A watcher waits for its helpers as it ends, and hangs if they are cancelled with it.
    await tasks.cancel(*(t for t in _kopf_tasks() if t.get_name().startswith("watcher for")))
    await tasks.cancel(*_kopf_tasks())


def _kopf_tasks() -> Iterator[asyncio.Task[Any]]:
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame and frame.f_globals.get("__name__", "").startswith("kopf."):
            yield task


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
    settings.process.ultimate_exiting_timeout = None  # or a restart would end in a SIGKILL
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.queueing.idle_timeout = 0.1  # or every object keeps a task and its body for 5 s
    settings.watching.chunk_size = 25  # kopf holds the loop for a whole page, and restarts wait
    settings.watching.server_timeout = sight.WATCH_S  # must be an int
    settings.watching.client_timeout = sight.WATCH_S + 5  # for a connection that died silently
    settings.watching.reconnect_backoff = 0.5
    settings.networking.connect_timeout = 5
    settings.networking.request_timeout = 30
    settings.networking.error_backoffs = _EndlessBackoffs()
    return settings


async def _connection_info(configuration: Any) -> kopf.ConnectionInfo:
    """Our client's credentials, so that the watches and the writes reach the same cluster."""
    header = (await configuration.auth_settings()).get("BearerToken", {}).get("value") or ""
    scheme, _, token = header.rpartition(" ")
    return kopf.ConnectionInfo(
        server=configuration.host,
        ca_path=configuration.ssl_ca_cert,
        insecure=not configuration.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=configuration.cert_file,
        private_key_path=configuration.key_file,
        proxy_url=configuration.proxy,
    )
