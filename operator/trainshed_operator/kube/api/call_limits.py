"""How many calls on the API server may be under way at once."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator

CALLS = 32
CREATIONS = 24  # so that a flood of new jobs, or a slow admission webhook, holds up no status write
CREATIONS_PER_NAMESPACE = 16  # and so that one namespace's leaves room for the others' pods


class CallLimits:
    def __init__(self) -> None:
        self._calls = asyncio.Semaphore(CALLS)
        self._creations = asyncio.Semaphore(CREATIONS)
        self._by_namespace = weakref.WeakValueDictionary[str | None, asyncio.Semaphore]()

    def for_call(self) -> asyncio.Semaphore:
        return self._calls

    @contextlib.asynccontextmanager
    async def for_creating(self, namespace: str | None) -> AsyncIterator[None]:
        """To be held around the call's own."""
        own = self._by_namespace.setdefault(namespace, asyncio.Semaphore(CREATIONS_PER_NAMESPACE))
        async with own, self._creations:
            yield
