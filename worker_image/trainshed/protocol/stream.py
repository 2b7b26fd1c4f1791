"""`framing` on an asyncio connection, carrying JSON objects."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn, cast

from trainshed.protocol import framing

CONNECT_TIMEOUT_S = 5.0
HANDSHAKE_TIMEOUT_S = 10
FRAME_TIMEOUT_S = 10  # from a frame's first byte to its last, for `receive_warily`

_CONNECT_WAITS = 5
_PROMPT_PIECES = 4  # of a header or a payload. Later ones are read only every `_PIECE_INTERVAL_S`
_PIECE_INTERVAL_S = 0.02

# All that a broken or hostile connection can raise.
ERRORS = (OSError, EOFError, asyncio.TimeoutError, framing.ProtocolError)


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def decode(payload: bytes) -> dict[str, Any]:
    try:
        message = json.loads(payload)
    except (ValueError, RecursionError) as error:
        raise framing.ProtocolError("a message is not JSON") from error
    if not isinstance(message, dict):
        raise framing.ProtocolError("a message is not a JSON object")
    return message


class Stream:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, session: framing.Session
    ) -> None:
        self.session = session
        self._reader = reader
        self._writer = writer

    def send(self, message: dict[str, Any]) -> None:
        self.send_bytes(encode(message))

    def send_bytes(self, payload: bytes) -> None:
        self._writer.write(self.session.seal(payload))

    async def receive(self) -> dict[str, Any]:
        return decode(await self.receive_bytes())

    async def receive_bytes(self) -> bytes:
        header = await self._reader.readexactly(framing.HEADER_BYTES)
        payload = await self._reader.readexactly(self.session.payload_bytes(header))
        self.session.verify(header, payload)
        return payload

    async def forward(self, on_payload: Callable[[bytes], None]) -> NoReturn:
        """Hand over every further payload in the callback that reads it, until the connection ends.

        That spares each a second turn of the event loop.
        """
        transport = self._writer.transport
        tap = _Tap(transport.get_protocol(), self._reader, self.session, on_payload)
        transport.set_protocol(tap)
        # This gives at once all that had come before, and then only waits for the end.
        while early := await self._reader.read(sys.maxsize):
            tap.data_received(early)
        raise EOFError

    async def receive_warily(self, limit: int) -> bytes:
        """For a sender that may stall inside a frame, or drip it to wake us for every byte."""
        first = await self._reader.readexactly(1)
        late = framing.ProtocolError(f"a message took more than {FRAME_TIMEOUT_S} s to arrive")
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(FRAME_TIMEOUT_S, self._reader.set_exception, late)
        try:
            header = first + await self._read_pieces(framing.HEADER_BYTES - 1)
            payload = await self._read_pieces(self.session.payload_bytes(header, limit))
        finally:
            deadline.cancel()
        self.session.verify(header, payload)
        return payload

    async def _read_pieces(self, size: int) -> bytes:
        pieces: list[bytes] = []
        while size:
            if len(pieces) >= _PROMPT_PIECES:
                await self._stop_reading_for(_PIECE_INTERVAL_S)
            piece = await self._reader.read(size)
            if not piece:
                raise EOFError
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    async def _stop_reading_for(self, seconds: float) -> None:
        transport = cast(asyncio.ReadTransport, self._writer.transport)
        transport.pause_reading()
        await asyncio.sleep(seconds)
        transport.resume_reading()

    def limit_reads(self, size: int) -> None:
        """asyncio allocates 256 KiB for each read, which is slow where small frames are many."""
        self._writer.transport.max_size = size  # type: ignore[attr-defined]

    def detach(self) -> socket.socket:
        """The connection, for a thread to go on with. The other side must be waiting for us."""
        connection: socket.socket = self._writer.get_extra_info("socket").dup()
        self._writer.close()
        return connection

    async def drain(self) -> None:
        await self._writer.drain()

    def close(self) -> None:
        self._writer.close()


class _Tap(asyncio.Protocol):
    """Takes a stream's frames, and leaves its flow control and its end to the `original`."""

    def __init__(
        self,
        original: asyncio.BaseProtocol,
        reader: asyncio.StreamReader,
        session: framing.Session,
        on_payload: Callable[[bytes], None],
    ) -> None:
        self._original = original
        self._reader = reader
        self._session = session
        self._on_payload = on_payload
        self._buffer = bytearray()

    def data_received(self, data: bytes) -> None:
        if self._reader.exception():
            return
        buffer = self._buffer
        buffer += data
        try:
            while len(buffer) >= framing.HEADER_BYTES:
                header = bytes(buffer[: framing.HEADER_BYTES])
                end = framing.HEADER_BYTES + self._session.payload_bytes(header)
                if len(buffer) < end:
                    return
                payload = bytes(buffer[framing.HEADER_BYTES : end])
                del buffer[:end]
                self._session.verify(header, payload)
                self._on_payload(payload)
        except Exception as error:
            self._reader.set_exception(error)

    def eof_received(self) -> bool:
        self._reader.feed_eof()
        return True  # whoever reads the stream closes it

    def connection_lost(self, exc: Exception | None) -> None:
        self._original.connection_lost(exc)

    def pause_writing(self) -> None:
        self._original.pause_writing()

    def resume_writing(self) -> None:
        self._original.resume_writing()


async def dial(host: str, port: int, *, key: bytes, pod: str, role: framing.Role) -> Stream:
    """Connect to the agent of the pod named `pod`."""
    reader, writer = await _connect(host, port)
    return await _open(reader, writer, key, pod, role)


async def _connect(host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """In several waits, since a loop that dials thousands at once is late to see the answers."""
    connecting = asyncio.ensure_future(asyncio.open_connection(host, port))
    try:
        for _ in range(_CONNECT_WAITS):
            await asyncio.wait([connecting], timeout=CONNECT_TIMEOUT_S / _CONNECT_WAITS)
            if connecting.done():
                return connecting.result()
        raise asyncio.TimeoutError
    except BaseException:
        if not (connecting.cancel() or connecting.cancelled() or connecting.exception()):
            connecting.result()[1].close()
        raise


async def accept(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, key: bytes, pod: str
) -> Stream:
    """Answer a connection as the agent of the pod named `pod`."""
    return await _open(reader, writer, key, pod, framing.Role.AGENT)


async def _open(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    key: bytes,
    pod: str,
    role: framing.Role,
) -> Stream:
    async def shake_hands() -> Stream:
        detect_dead_peer(writer.get_extra_info("socket"))
        ours = framing.Greeting(role, os.urandom(framing.NONCE_BYTES))
        writer.write(ours.encode())
        theirs = framing.Greeting.decode(await reader.readexactly(framing.GREETING_BYTES))
        stream = Stream(reader, writer, framing.Session(key, pod, ours, theirs))
        stream.send_bytes(b"")
        await stream.receive_bytes()
        return stream

    try:
        return await asyncio.wait_for(shake_hands(), HANDSHAKE_TIMEOUT_S)
    except BaseException:
        writer.close()
        raise


def detect_dead_peer(connection: socket.socket) -> None:
    """Have the kernel break a silent connection after 10 s: heartbeats that cost us no CPU."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    settings = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_USER_TIMEOUT": 10_000}
    for name, value in settings.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
