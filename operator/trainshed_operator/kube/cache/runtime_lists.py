"""Lists runtimes for the jobs that have yet to start, which share the answers.

A watch could lag behind the job that names a runtime. A list cannot, and it needs neither the CRDs
nor the right to read them to be there when the operator starts.
"""

import asyncio
import dataclasses
import logging
import math

from trainshed_operator.api import names
from trainshed_operator.api.runtime_ref import CLUSTER_WIDE, PLURALS, Kind
from trainshed_operator.kube.api.client import ApiError, Body, Client, serves
from trainshed_operator.runtime import clock

logger = logging.getLogger(__name__)

FORGOTTEN_AFTER_S = 600


@dataclasses.dataclass
class Listing:
    items: list[Body] = dataclasses.field(default_factory=list)
    obstacle: str | None = None  # why there can be none
    is_denied: bool = False  # there may be some all the same
    asked_at: float = -math.inf
    lock: asyncio.Lock = dataclasses.field(default_factory=asyncio.Lock)


class RuntimeLists:
    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}

    async def get(self, api: Client, kind: Kind, namespace: str, since: float) -> Listing:
        """One that was asked for no sooner than `since`. Raises ApiError in an outage."""
        scope = "" if kind == CLUSTER_WIDE else f"/namespaces/{namespace}"
        path = f"/apis/{names.API_VERSION}{scope}/{PLURALS[kind]}"
        if path not in self._listings:
            self._forget_old()
        listing = self._listings.setdefault(path, Listing())
        async with listing.lock:
            if listing.asked_at < since:
                await _refresh(listing, api, kind, path)
        return listing

    def _forget_old(self) -> None:
        horizon = clock.now() - FORGOTTEN_AFTER_S
        self._listings = {
            path: listing
            for path, listing in self._listings.items()
            if listing.asked_at > horizon or listing.lock.locked()
        }


async def _refresh(listing: Listing, api: Client, kind: Kind, path: str) -> None:
    asked_at, crd = clock.now(), f"{PLURALS[kind]}.{names.GROUP}"
    items: list[Body] = []
    obstacle, is_denied = None, False
    try:
        items, _ = await api.list(path, {})
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        # The API server checks the right first, even to a kind that it does not serve.
        is_denied = error.code == 403 and await serves(api, PLURALS[kind])
        obstacle = f"the CRD {crd} is not installed"
        if is_denied:
            obstacle = f"the operator may not list {crd}"
            if not listing.is_denied:
                logger.warning("no job gets a %s: %s", kind, error)
    listing.items, listing.asked_at = items, asked_at
    listing.obstacle, listing.is_denied = obstacle, is_denied
