"""Pulls from another pod, on blocking sockets: gigabytes must not pass through the event loop.

A request and its answer are JSON. While an answer is not ready, `WAIT` comes in its place. After
a yes to a request for a file come its bytes, an empty frame, and whether they were of one version.
"""

import json
import os
import socket
import threading
from collections.abc import Callable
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
        link = self._link(peer)
        link.send({"directory": self._directory, **request})
        while (answer := link.receive()) == WAIT:
            self._check_cancelled()
        return answer

    def fetch(self, peer: Peer, version: Version, target: str, attempt: int = 0) -> bool:
        """With an `attempt`, the peer first gets the file itself if that attempt's plan has it."""
        if peer in self.failed:
            return False
        try:
            if not self.ask(peer, version=version, attempt=attempt)["ok"]:
                return False
            link = self._link(peer)
            with open(target, "wb") as file:
                while frame := link.receive_frame():
                    self._check_cancelled()
                    file.write(frame)
            if not link.receive()["ok"]:
                return False
        except stream.ERRORS:
            self.failed.add(peer)
            return False
        os.chmod(target, version[1].mode)
        os.utime(target, ns=(version[1].mtime_ns, version[1].mtime_ns))
        return True

    def close(self) -> None:
        for _, link in self._links.values():
            link.close()

    def _link(self, peer: Peer) -> Link:
        thread = threading.get_ident()
        if (known := self._links.get(thread)) and known[0] == peer:
            return known[1]
        if known:
            self._links.pop(thread)[1].close()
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
