"""Lists and watches the jobs' pods, without kopf.

kopf gives each object a task, a queue and a logger: over 1 ms for each event, and 15 s for a list
of 10,000 pods, during which no change to any of them is seen.
"""

import asyncio
import logging

from trainshed_operator.api import names
from trainshed_operator.kube import client, clock, sight
from trainshed_operator.kube.client import ApiError, Client
from trainshed_operator.kube.jobs import Jobs
from trainshed_operator.kube.routes import Route

logger = logging.getLogger(__name__)

FIRST_RETRY_S = 0.2
LONGEST_RETRY_S = 2.0

_GONE = 410  # the API server no longer has the changes since our version
_OURS = {"labelSelector": names.JOB_UID_LABEL}


class PodWatch:
    def __init__(self, api: Client, jobs: Jobs, seen: sight.Sight, namespace: str | None) -> None:
        self._api, self._jobs, self._sight = api, jobs, seen
        self._route = Route("pods", namespace)
        self._version: str | None = None  # up to which all changes are known
        self._most_pages = 0  # of any list since a watch last worked

    async def run_forever(self) -> None:
        retry_s = FIRST_RETRY_S
        while True:
            began = clock.now()
            try:
                self._version = self._version or await self._list()
                await self._watch(self._version)
            except ApiError as error:  # if it lasts, health reports it
                logger.debug("cannot watch %s: %s", self._route, error)
                self._note_answer(error.code)
                # Other refusals may be about the version too, as after etcd was restored.
                if error.code not in (0, 401, 403, 429):
                    self._version = None
            if clock.now() - began >= sight.SHORTEST_SOUND_WATCH_S:
                retry_s = FIRST_RETRY_S
            else:
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, LONGEST_RETRY_S)

    async def _list(self) -> str:
        version, pages = "", 0
        async for page in self._api.pages(client.path(*self._route), _OURS):
            self._note_answer(200)
            version, pages = page["metadata"]["resourceVersion"], pages + 1
            # A long list is no reason to be restarted, but one that keeps starting over is.
            if page["metadata"].get("continue") and pages > self._most_pages:
                self._most_pages = pages
                self._sight.note_event(self._route, clock.now())
            for pod in page["items"]:
                self._jobs.on_pod(pod)
        return version

    async def _watch(self, version: str) -> None:
        query = _OURS | {"resourceVersion": version, "allowWatchBookmarks": "true"}
        self._sight.note_position(self._route, version)
        async with self._api.watch(client.path(*self._route), query, sight.WATCH_S) as events:
            self._note_answer(200)
            opened_at = clock.now()
            async for event in events:
                kind, body = event["type"], event["object"]
                if kind == "ERROR":
                    raise ApiError(body.get("code", _GONE), body.get("message", ""))
                self._version, self._most_pages = body["metadata"]["resourceVersion"], 0
                if kind != "BOOKMARK":
                    self._sight.note_event(self._route, clock.now())
                    self._jobs.on_pod(body, gone=kind == "DELETED")
        self._most_pages = 0
        self._sight.note_end(self._route, opened_at, clock.now())

    def _note_answer(self, code: int) -> None:
        self._sight.note_answer(self._route, code, clock.now(), to_list=self._version is None)
