"""Posts Events in the background: a job never waits for one, and losing one does no harm."""

import asyncio
import contextlib
import datetime
import logging

from trainshed_operator.api import names
from trainshed_operator.callbacks.events import Event
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Body, Client
from trainshed_operator.runtime import tasks

logger = logging.getLogger(__name__)

BACKLOG = 10_000
# A job's Events keep their order, and short jobs' do not pile up. More queues could take all the
# calls that `CallLimits` keeps from creations.
QUEUES = 4


class EventPoster:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._loop = asyncio.get_running_loop()
        self._queues = [asyncio.Queue[Body](BACKLOG // QUEUES) for _ in range(QUEUES)]

    def post(self, event: Event) -> None:
        """May be called from any thread."""
        self._loop.call_soon_threadsafe(self._enqueue, _manifest(event))

    async def run(self) -> None:
        posting = [asyncio.create_task(self._post_from(queue)) for queue in self._queues]
        try:
            await asyncio.gather(*posting)
        finally:
            await tasks.cancel(*posting)

    async def _post_from(self, queue: asyncio.Queue[Body]) -> None:
        while True:
            body = await queue.get()
            try:
                where = client.path("events", body["metadata"]["namespace"])
                await self._api.call("POST", where, body)
            except ApiError as error:
                if error.code != 409:  # posted before, by us or by an earlier operator
                    logger.warning("cannot post event %s: %s", body["metadata"]["name"], error)

    def _enqueue(self, body: Body) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self._queues[hash(body["involvedObject"]["uid"]) % QUEUES].put_nowait(body)


def _manifest(event: Event) -> Body:
    job = event.job
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": event.name, "namespace": job.namespace},
        "involvedObject": {
            "apiVersion": names.API_VERSION,
            "kind": names.KIND,
            "namespace": job.namespace,
            "name": job.name,
            "uid": job.uid,
        },
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "trainshed"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
