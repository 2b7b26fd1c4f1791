"""Sends packets in order, without copying a large one into a socket's buffer all at once."""

import asyncio
import collections
import contextlib
from collections.abc import Awaitable, Callable, Iterator

from trainshed.ipc import packets
from trainshed.protocol import stream


class Outbox:
    def __init__(
        self, write: Callable[[bytes], None], drain: Callable[[], Awaitable[None]]
    ) -> None:
        self._write = write
        self._drain = drain
        self._queue: collections.deque[Iterator[bytes]] = collections.deque()
        self._sending: asyncio.Task[None] | None = None
        self._closed = False

    def send(self, packet: packets.Packet) -> None:
        if self._closed:
            return
        if not self._queue and sum(map(len, packet.parts)) < packets.CHUNK_BYTES:
            for chunk in packet.chunks():
                self._write(chunk)
            return
        self._queue.append(packet.chunks())
        if len(self._queue) == 1:
            self._sending = asyncio.create_task(self._send_queue())

    def close(self) -> None:
        self._closed = True
        self._queue.clear()
        if self._sending:
            self._sending.cancel()

    async def _send_queue(self) -> None:
        with contextlib.suppress(*stream.ERRORS):  # whoever reads notices, and closes us
            while self._queue:
                for chunk in self._queue[0]:
                    self._write(chunk)
                    await self._drain()
                self._queue.popleft()
