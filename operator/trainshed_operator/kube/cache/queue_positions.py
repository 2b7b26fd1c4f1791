"""Keeps the admission queue up to date, and wakes the jobs whose position has changed."""

import asyncio
import datetime
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from trainshed_operator.controller.admission.queue import AdmissionQueue, Claim, Position
from trainshed_operator.workers.observing import needs

logger = logging.getLogger(__name__)

Body = Mapping[str, Any]

# One review serves all the claims that changed meanwhile.
REVIEW_INTERVAL_S = 0.5


class QueuePositions:
    def __init__(self) -> None:
        self.sees_nodes = True  # without them, the queue would find that no job can ever fit
        self._queue = AdmissionQueue()
        self._positions: dict[str, Position] = {}
        self._node_versions: dict[str, int] = {}

    def of_job(self, uid: str) -> Position:
        return self._positions.get(uid) or Position()

    def claim(self, uid: str, claim: Claim | None) -> None:
        self._queue.note(uid, claim, datetime.datetime.now(datetime.UTC))

    def note_node(self, body: Body, *, gone: bool = False) -> None:
        metadata = body["metadata"]
        if gone:
            self._forget_nodes([metadata["name"]])
        else:
            self._node_versions[metadata["name"]] = int(metadata["resourceVersion"])
            self._queue.note_node(needs.of_node(body))

    def keep_only_nodes(self, listed: Iterable[Body], list_version: str) -> list[str]:
        """Returns the names of those whose deletion was missed."""
        missing = self._node_versions.keys() - {item["metadata"]["name"] for item in listed}
        gone = [name for name in missing if self._node_versions[name] <= int(list_version)]
        self._forget_nodes(gone)
        return gone

    async def review_forever(self, wake: Callable[[str], None]) -> None:
        while True:
            await asyncio.sleep(REVIEW_INTERVAL_S)
            before = self._positions
            try:
                now = datetime.datetime.now(datetime.UTC)
                self._positions = self._queue.review(now) if self.sees_nodes else {}
            except Exception:  # no job may be left yielding; the start timeout still works
                logger.exception("cannot put the waiting jobs in order")
                self._positions = {}
            for uid, _ in before.items() ^ self._positions.items():
                wake(uid)

    def _forget_nodes(self, names: list[str]) -> None:
        self._queue.forget_nodes(names)
        for name in names:
            self._node_versions.pop(name, None)
