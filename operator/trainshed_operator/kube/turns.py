"""Keeps the ledger up to date, and wakes the jobs whose turn has changed."""

import asyncio
import datetime
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from trainshed_operator.controller.ledger import Claim, Ledger, Turn
from trainshed_operator.workers import needs

logger = logging.getLogger(__name__)

Body = Mapping[str, Any]

# One review serves all the claims that changed meanwhile.
REVIEW_INTERVAL_S = 0.5


class Turns:
    def __init__(self) -> None:
        self.sees_nodes = True  # without them, the ledger would find that no job can ever fit
        self._ledger = Ledger()
        self._turns: dict[str, Turn] = {}
        self._node_versions: dict[str, int] = {}

    def of_job(self, uid: str) -> Turn:
        return self._turns.get(uid) or Turn()

    def claim(self, uid: str, claim: Claim | None) -> None:
        self._ledger.note(uid, claim, datetime.datetime.now(datetime.UTC))

    def note_node(self, body: Body, *, gone: bool = False) -> None:
        metadata = body["metadata"]
        if gone:
            self._forget_nodes([metadata["name"]])
        else:
            self._node_versions[metadata["name"]] = int(metadata["resourceVersion"])
            self._ledger.note_node(needs.of_node(body))

    def keep_only_nodes(self, listed: Iterable[Body], list_version: str) -> None:
        missing = self._node_versions.keys() - {item["metadata"]["name"] for item in listed}
        self._forget_nodes([n for n in missing if self._node_versions[n] <= int(list_version)])

    def doubt_nodes(self) -> None:
        """Let the next list, whatever its version, say which are left."""
        self._node_versions = dict.fromkeys(self._node_versions, 0)

    async def review_forever(self, wake: Callable[[str], None]) -> None:
        while True:
            await asyncio.sleep(REVIEW_INTERVAL_S)
            before = self._turns
            try:
                now = datetime.datetime.now(datetime.UTC)
                self._turns = self._ledger.review(now) if self.sees_nodes else {}
            except Exception:  # no job may be left standing aside; the start timeout still works
                logger.exception("cannot put the waiting jobs in order")
                self._turns = {}
            for uid, _ in before.items() ^ self._turns.items():
                wake(uid)

    def _forget_nodes(self, names: list[str]) -> None:
        self._ledger.forget_nodes(names)
        for name in names:
            self._node_versions.pop(name, None)
