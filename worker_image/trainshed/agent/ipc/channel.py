"""The agent's end of one Python program's channel: see `ipc.channel`.

Every `report()` waits on this, so a packet is handled in the callback that reads it. A stream would
take a second turn of the event loop.
"""

import asyncio
import collections
import itertools
import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from trainshed.agent import log
from trainshed.ipc.activity import Activity
from trainshed.ipc.channel import send_buffer_bytes
from trainshed.ipc.packets import READ_BYTES, Assembler, Kind, Packet
from trainshed.ipc.probe import ProbeResult
from trainshed.protocol.messages import Failure

EXIT_WAIT_S = 3.0  # for a worker that is failing by itself: its exit code, its `atexit` hooks

_ANSWER_WAIT_S = 0.25  # runs out only if the worker is frozen or never lets go of the GIL
_REPORT_WAIT_S = 2.0
_MAX_FAULTS = 16
_CREDENTIALS = struct.Struct("iII")


class Channel:
    """It keeps the program's answers, and gives `on_packet` all else, and None when it closes."""

    def __init__(
        self,
        connection: socket.socket,
        pid: int,
        on_packet: Callable[["Channel", Packet | None], None],
    ) -> None:
        self.pid = pid
        self.last_probe = ProbeResult()
        self.has_trained = False
        self.failure: Failure | None = None
        self.announced_code: int | None = None  # the exit code that it has announced
        self.has_gil = False  # it has begun to answer `ask_for_stacks`
        self.threads: list[Any] | None = []  # that answer, or None while it is awaited
        self.closed = asyncio.Event()
        # For its worker, if it has one: it has failed or closed, and it has called a collective.
        self.on_change: Callable[[Channel], None] = lambda _: None
        self.on_call: Callable[[Channel, Packet], None] = lambda *_: None
        self._socket = connection
        self._on_packet = on_packet
        self._assembler = Assembler()
        self._numbers = itertools.count()
        self._urgent = collections.deque[bytes]()  # the agent's own questions pass a large result
        self._ordinary = collections.deque[Iterator[bytes]]()
        self._is_full = self._probing = False
        self._activity = Activity.FREE
        self._answered = asyncio.Event()
        self._ready = asyncio.Event()
        self._looked = asyncio.Event()
        self._looked.set()
        self._held = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        connection.setblocking(False)
        connection.set_inheritable(False)
        self._loop.add_reader(connection, self._read_one)

    def send(self, packet: Packet) -> None:
        if not self.closed.is_set():
            self._ordinary.append(self._fragments(packet))
            if not self._is_full:
                self._flush()

    def probe(self, *, locate: bool = False) -> None:
        """Renew `last_probe`, and ask for progress. Probes do not pile up at a frozen worker."""
        if not self._probing:
            self._probing = True
            self._ask(Kind.PROBE, locate=locate)

    def ask_for_stacks(self) -> None:
        if self.threads is not None:
            self.threads, self.has_gil = None, False
            self._ask(Kind.STACKS)

    async def look(self) -> Activity | None:
        """None if it does not answer, or has failed. Questions do not pile up."""
        if self.failure or not self._looked.is_set():
            return None
        self._looked.clear()
        self._ask(Kind.ACTIVITY)
        await any_of([self._looked, self.closed], _ANSWER_WAIT_S)
        return self._activity if self._looked.is_set() else None

    async def hold_reports(self) -> None:
        """Have it outside `report()`, if that can be done soon, and keep it there."""
        self._ask(Kind.HOLD, timeout_s=_REPORT_WAIT_S)
        await any_of([self._held, self.closed], _REPORT_WAIT_S)

    def release_reports(self) -> None:
        self._ask(Kind.RELEASE)

    async def prepare_to_kill(self, faults: dict[int, str]) -> None:
        self._ask(Kind.STOP, faults=[*faults.items()][:_MAX_FAULTS])
        await any_of([self._answered, self.closed], _ANSWER_WAIT_S)
        if self._answered.is_set():
            await any_of([self._ready, self.closed], EXIT_WAIT_S)

    def read(self) -> None:
        """All that has come."""
        while not self.closed.is_set() and self._read_one():
            pass

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()
            self._on_packet(self, None)

    def _ask(self, kind: Kind, **fields: object) -> None:
        if not self.closed.is_set():
            self._urgent += self._fragments(Packet(kind, fields))
            if not self._is_full:
                self._flush()

    def _fragments(self, packet: Packet) -> Iterator[bytes]:
        return packet.fragments(next(self._numbers), send_buffer_bytes(self._socket))

    def _flush(self) -> None:
        while self._urgent or self._ordinary:
            fragment = self._urgent.popleft() if self._urgent else next(self._ordinary[0], None)
            if fragment is None:
                self._ordinary.popleft()
                continue
            try:
                self._socket.send(fragment)
            except BlockingIOError:
                self._urgent.appendleft(fragment)
                self._is_full = True
                self._loop.add_writer(self._socket, self._flush)
                return
            except OSError as error:
                if not isinstance(error, ConnectionError):
                    log.say(f"closing the channel of process {self.pid}: cannot send ({error})")
                    self._socket.shutdown(socket.SHUT_RDWR)
                # Reading takes what has come, notices the end, and closes us.
                self._urgent.clear()
                self._ordinary.clear()
        if self._is_full:
            self._is_full = False
            self._loop.remove_writer(self._socket)

    def _read_one(self) -> bool:
        try:
            if fragment := self._socket.recv(READ_BYTES):
                for packet in self._assembler.feed(fragment):
                    self._receive(packet)
                return True
        except BlockingIOError:
            return False
        except ConnectionResetError:  # it has left something unread. What it sent comes next.
            return True
        except (OSError, ValueError, TypeError):
            pass  # the program has written to the socket by mistake
        self.close()
        self.on_change(self)
        return False

    def _receive(self, packet: Packet) -> None:
        match packet.kind:
            case Kind.CALL | Kind.DRAINED:
                self.on_call(self, packet)
            case Kind.PROBE:
                self.last_probe, self._probing = ProbeResult(**packet.fields), False
                self.has_trained |= self.last_probe.trains
            case Kind.STACKS:
                self.threads, self.has_gil = packet.fields.get("threads"), True
            case Kind.ACTIVITY:
                self._activity = Activity(packet.fields["activity"])
                self._looked.set()
            case Kind.HOLD:
                self._held.set()
            case Kind.EXITING:
                self.announced_code = packet.fields["code"]
            case Kind.UNWINDING:
                self._answered.set()
            case Kind.READY | Kind.FAILURE:
                self._answered.set()
                self._ready.set()
                if packet.kind is Kind.FAILURE and not self.failure:
                    self.failure = Failure(**packet.fields)
                    self.on_change(self)
            case _:
                self._on_packet(self, packet)


def peer_pid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[0])


async def any_of(events: Iterable[asyncio.Event], timeout_s: float | None) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
