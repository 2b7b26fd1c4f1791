"""The operator's own endpoints: /metrics, /healthz and /readyz."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable

import prometheus_client
from aiohttp import web

from trainshed.protocol.redaction import without_credentials
from trainshed_operator.app.health import Health
from trainshed_operator.runtime import clock

logger = logging.getLogger(__name__)

DEFAULT_PORT = 8080


@contextlib.asynccontextmanager
async def serving(
    port: int | None, health: Health, set_gauges: Callable[[], None]
) -> AsyncIterator[None]:
    """They are served by the loop that does the work, so a loop that is stuck fails its probes."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    application = web.Application()
    application.router.add_get("/metrics", functools.partial(_metrics, set_gauges))
    application.router.add_get("/healthz", functools.partial(_probe, health.liveness))
    application.router.add_get("/readyz", functools.partial(_probe, health.readiness))
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, port=port or DEFAULT_PORT).start()
        except OSError as error:
            if port:
                raise
            logger.warning("no metrics are served, so choose another --port: %s", error)
        yield
    finally:
        await runner.cleanup()


async def _metrics(set_gauges: Callable[[], None], _: web.Request) -> web.Response:
    set_gauges()
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
    body = await asyncio.to_thread(prometheus_client.generate_latest)  # a second, at 1,000 jobs
    return web.Response(body=body, headers=headers)


async def _probe(find_troubles: Callable[[float], list[str]], _: web.Request) -> web.Response:
    if troubles := find_troubles(clock.now()):
        return web.Response(status=503, text=without_credentials("\n".join(troubles)) + "\n")
    return web.Response(text="ok\n")
