"""A pod's tests without torch: its CPU, and TCP to its partner on a random port, as gloo uses.

Each gives the best of many short samples. Other work on the node slows some of them, and a fault
slows all.
"""

import contextlib
import hmac
import pathlib
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from trainshed.protocol import checks

DEVICE_S, LINK_S = 0.3, 0.6
SAMPLE_S = 0.05

_ADDITIONS = 50_000
_CHUNK_BYTES = 256 << 10
_REDIAL_S = 0.02
_TOKEN_S = 2.0


class Meeting(NamedTuple):
    """Where the leading pod of a pair listens."""

    medium: str
    host: str
    port: int
    token: str
    leads: bool
    timeout_s: float


def best_speed(work: Callable[[], object], operations: float) -> float:
    shortest, end = float("inf"), time.perf_counter() + DEVICE_S
    while True:
        began = time.perf_counter()
        work()
        shortest = min(shortest, time.perf_counter() - began)
        if began > end:
            return operations / shortest


def cpu_model() -> str:
    found = re.search(r"(?m)^model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    return found[1] if found else "CPU"


class Tests:
    medium, count, on_gpus = checks.TCP, 1, False

    def device(self, _: int) -> Iterator[dict[str, Any]]:
        yield {"name": cpu_model(), "speed": best_speed(lambda: sum(range(_ADDITIONS)), _ADDITIONS)}

    def link(self, _: int, meeting: Meeting) -> Iterator[dict[str, Any]]:
        """Both send at once, as in a collective."""
        with _accept(meeting) if meeting.leads else _dial(meeting) as peer:
            threading.Thread(target=_flood, args=(peer,), daemon=True).start()
            yield {"speed": _receive(peer)}


def _accept(meeting: Meeting) -> socket.socket:
    family, token = socket.AF_INET6 if ":" in meeting.host else socket.AF_INET, meeting.token
    with socket.create_server((meeting.host, meeting.port), family=family) as server:
        while True:
            peer = server.accept()[0]
            with contextlib.suppress(OSError):
                peer.settimeout(_TOKEN_S)
                if hmac.compare_digest(peer.recv(len(token)), token.encode()):
                    peer.settimeout(None)
                    return peer
            peer.close()


def _dial(meeting: Meeting) -> socket.socket:
    while True:
        with contextlib.suppress(ConnectionRefusedError):
            peer = socket.create_connection((meeting.host, meeting.port))
            peer.sendall(meeting.token.encode())
            return peer
        time.sleep(_REDIAL_S)


def _flood(peer: socket.socket) -> None:
    chunk = bytes(_CHUNK_BYTES)
    with contextlib.suppress(OSError):
        while True:
            peer.sendall(chunk)


def _receive(peer: socket.socket) -> float:
    buffer = bytearray(_CHUNK_BYTES)
    peer.recv_into(buffer)
    first = began = time.perf_counter()
    best, received = 0.0, 0
    while began < first + LINK_S:
        try:
            size = peer.recv_into(buffer)
        except ConnectionResetError:  # the partner has had its samples
            size = 0
        received += size
        if (now := time.perf_counter()) >= began + SAMPLE_S:
            best, received, began = max(best, received / (now - began)), 0, now
        if not size:
            break
    if not best:
        raise ConnectionError("the connection ended before any data came")
    return best
