"""Pulls from another pod, on blocking sockets: gigabytes must not pass through the event loop.

A request and its answer are JSON. While an answer is not ready, `WAIT` comes in its place. After
a yes to a request for a file come its bytes, an empty frame, and whether they were of one version.
"""

import contextlib
import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from trainshed.protocol import framing, stream
from trainshed.workdir.exchange.journal import Version

FRAME_BYTES = 256 << 10  # it is still in the processor's cache when it is signed and written
LONGEST_WAIT_S = 20.0
WAIT = {"wait": True}

Message = dict[str, Any]


class Peer(NamedTuple):
    pod: str
    host: str
    port: int
    node: str = ""


class Link:
    def __init__(self, connection: socket.socket, session: framing.Session) -> None:
        connection.settimeout(1.5 * LONGEST_WAIT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._session = session
        self._buffer = bytearray()

    def send(self, message: Message) -> None:
        data = encode(message)
        for start in range(0, len(data) + 1, FRAME_BYTES):  # the last is never a full one
            self.send_frame(data[start : start + FRAME_BYTES])

    def receive(self) -> Message:
        data = bytearray()
        while True:
            data += (frame := self.receive_frame())
            if len(frame) < FRAME_BYTES:
                return stream.decode(bytes(data))

    def send_frame(self, payload: bytes) -> None:
        self._socket.sendall(self._session.header(payload))
        self._socket.sendall(payload)

    def receive_frame(self) -> memoryview:
        """It lasts until the next call."""
        header = bytes(_fill(self._socket, bytearray(framing.HEADER_BYTES)))
        size = self._session.payload_bytes(header, FRAME_BYTES)
        if len(self._buffer) != size:
            self._buffer = bytearray(size)
        payload = _fill(self._socket, self._buffer)
        self._session.verify(header, payload)
        return payload

    def close(self) -> None:
        self._socket.close()


class Client:
    """Each thread has one connection. A peer that has failed once is not tried again."""

    def __init__(self, key: bytes, directory: str, check_cancelled: Callable[[], None]) -> None:
        self._key = key
        self._directory = directory
        self._check_cancelled = check_cancelled
        self._links: dict[int, tuple[Peer, Link]] = {}
        self.failed: set[Peer] = set()

    def ask(self, peer: Peer, **request: Any) -> Message:
        if threading.get_ident() in self._links:
            with contextlib.suppress(EOFError, ConnectionError):  # it hangs up on one that is idle
                return self._ask(peer, request)
            self._hang_up()
        return self._ask(peer, request)

    def fetch(self, peer: Peer, version: Version, target: str, attempt: int = 0) -> bool:
        """With an `attempt`, the peer first gets the file itself if that attempt's plan has it.

        Errors of this pod's own disk are raised.
        """
        is_sent = False
        with self._blaming(peer):
            is_sent = (
                peer not in self.failed and self.ask(peer, version=version, attempt=attempt)["ok"]
            )
        if not is_sent:
            return False
        link, is_whole = self._link(peer), False

        def frames() -> Iterator[memoryview]:
            nonlocal is_whole
            with self._blaming(peer):
                while frame := link.receive_frame():
                    yield frame
                is_whole = link.receive()["ok"]

        try:
            with open(target, "wb") as file:
                for frame in frames():
                    self._check_cancelled()
                    file.write(frame)
        finally:
            if not is_whole:  # the rest of the file may be on its way
                self._hang_up()
        if not is_whole:
            return False
        os.chmod(target, version[1].mode)
        os.utime(target, ns=(version[1].mtime_ns, version[1].mtime_ns))
        return True

    def close(self) -> None:
        for _, link in self._links.values():
            link.close()

    def _ask(self, peer: Peer, request: Message) -> Message:
        link = self._link(peer)
        link.send({"directory": self._directory, **request})
        while (answer := link.receive()) == WAIT:
            self._check_cancelled()
        return answer

    @contextlib.contextmanager
    def _blaming(self, peer: Peer) -> Iterator[None]:
        try:
            yield
        except stream.ERRORS:
            self.failed.add(peer)

    def _hang_up(self) -> None:
        if known := self._links.pop(threading.get_ident(), None):
            known[1].close()

    def _link(self, peer: Peer) -> Link:
        thread = threading.get_ident()
        if (known := self._links.get(thread)) and known[0] == peer:
            return known[1]
        self._hang_up()
        connection = socket.create_connection((peer.host, peer.port), stream.CONNECT_TIMEOUT_S)
        try:
            stream.detect_dead_peer(connection)
            ours = framing.Greeting(framing.Role.COPIER, os.urandom(framing.NONCE_BYTES))
            connection.sendall(ours.encode())
            greeting = bytes(_fill(connection, bytearray(framing.GREETING_BYTES)))
            session = framing.Session(self._key, peer.pod, ours, framing.Greeting.decode(greeting))
            link = Link(connection, session)
            link.send_frame(b"")
            link.receive_frame()  # the peer holds the key
            link.receive_frame()  # a thread has taken the connection from its event loop
        except BaseException:
            connection.close()
            raise
        self._links[thread] = peer, link
        return link


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":"), default=vars).encode()


def _fill(connection: socket.socket, buffer: bytearray) -> memoryview:
    view, filled = memoryview(buffer), 0
    while filled < len(view):
        if not (count := connection.recv_into(view[filled:])):
            raise EOFError
        filled += count
    return view
