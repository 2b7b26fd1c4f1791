"""Lets jobs that are applied in a flood share ConfigMaps.

The agent in one costs the API server as much as five pods, and etcd 0.2 MB.
"""

import asyncio
import collections
import dataclasses
import logging

from trainshed_operator.kube import client
from trainshed_operator.kube.client import ApiError, Body, Client, NotLeaderError
from trainshed_operator.workers.manifests import assets

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Request:
    own: Body
    answer: asyncio.Future[str | None]


class SharedConfigMaps:
    """One is made at a time in a namespace, and the jobs that come meanwhile share the next."""

    def __init__(self) -> None:
        self._waiting: dict[str, collections.deque[_Request]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def join(self, api: Client, own: Body) -> str | None:
        """The name of one that holds what `own` does. None if the job must make its own."""
        namespace = own["metadata"]["namespace"]
        if namespace not in self._waiting:
            if not api.is_behind():
                return None
            self._waiting[namespace] = collections.deque()
            task = asyncio.create_task(self._serve(api, namespace))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        request = _Request(own, asyncio.get_running_loop().create_future())
        self._waiting[namespace].append(request)
        return await asyncio.shield(request.answer)

    async def _serve(self, api: Client, namespace: str) -> None:
        waiting = self._waiting[namespace]
        try:
            while waiting:
                count = assets.how_many_can_share(request.own for request in waiting)
                name = await _create(api, namespace, [waiting[n].own for n in range(count)])
                for _ in range(count):
                    waiting.popleft().answer.set_result(name)
        finally:
            for request in self._waiting.pop(namespace):
                request.answer.set_result(None)


async def _create(api: Client, namespace: str, config_maps: list[Body]) -> str | None:
    shared = assets.merged(config_maps)
    try:
        await api.create(client.path("configmaps", namespace), shared)
    except (ApiError, NotLeaderError) as error:  # each job then gets an answer about its own
        logger.debug("%s: cannot make a shared ConfigMap: %r", namespace, error)
        return None
    return str(shared["metadata"]["name"])
