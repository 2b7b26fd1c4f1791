"""The agent's end of the control socket of one Python program: see `worker.control`."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterable

from trainshed.protocol.messages import Failure
from trainshed.worker.packets import Decoder, Kind, Packet
from trainshed.worker.pulse import Pulse
from trainshed.worker.stance import Stance

EXIT_WAIT_S = 3.0  # for a worker that is failing by itself: its exit code, its `atexit` hooks

_ANSWER_WAIT_S = 0.25  # runs out only if the worker is frozen or never lets go of the GIL
_REPORT_WAIT_S = 2.0
_MAX_FAULTS = 16  # so that they fit in the socket's buffer


class Line:
    """Calls `on_news` when the program has failed, and when its socket has closed."""

    def __init__(self, control: socket.socket, pid: int, on_news: Callable[["Line"], None]) -> None:
        self.pid = pid
        self.pulse = Pulse()
        self.has_trained = False
        self.failure: Failure | None = None
        self.goodbye: int | None = None  # the exit code that it has announced
        self.closed = asyncio.Event()
        self._control = control
        self._on_news = on_news
        self._decoder = Decoder()
        self._probing = self._holding = False
        self._stance = Stance.FREE
        self._answered = asyncio.Event()
        self._ready = asyncio.Event()
        self._looked = asyncio.Event()
        self._looked.set()
        self._held = asyncio.Event()
        control.setblocking(False)
        asyncio.get_running_loop().add_reader(control, self.read)

    def probe(self, *, with_stack: bool = False) -> None:
        """Ask for a new `pulse`. Probes do not pile up before a worker that is frozen."""
        if with_stack or not (self._probing or self._holding):
            self._probing = True
            self._send(Packet(Kind.PROBE, {"with_stack": with_stack}))

    async def look(self) -> Stance | None:
        """None if it does not answer, or has failed. Questions do not pile up."""
        if self.failure or not self._looked.is_set():
            return None
        self._looked.clear()
        self._send(Packet(Kind.STANCE))
        await any_of([self._looked, self.closed], _ANSWER_WAIT_S)
        return self._stance if self._looked.is_set() else None

    async def hold_reports(self) -> None:
        """Have it outside `report()`, if that can be done soon, and keep it there."""
        self._holding = True
        self._send(Packet(Kind.HOLD, {"timeout_s": _REPORT_WAIT_S}))
        await any_of([self._held, self.closed], _REPORT_WAIT_S)

    def release_reports(self) -> None:
        self._probing = self._holding = False
        self.probe()

    async def ask_for_last_words(self, faults: dict[int, str]) -> None:
        self._send(Packet(Kind.STOP, {"faults": [*faults.items()][:_MAX_FAULTS]}))
        await any_of([self._answered, self.closed], _ANSWER_WAIT_S)
        if self._answered.is_set():
            await any_of([self._ready, self.closed], EXIT_WAIT_S)

    def read(self) -> None:
        if self.closed.is_set():
            return
        try:
            while data := self._control.recv(64 << 10):
                for packet in self._decoder.feed(data):
                    self._receive(packet)
        except BlockingIOError:
            return
        except (OSError, ValueError, TypeError):
            pass  # the program has closed the socket, or written to it by mistake
        self.close()
        self._on_news(self)

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            asyncio.get_running_loop().remove_reader(self._control)
            self._control.close()

    def _send(self, packet: Packet) -> None:
        with contextlib.suppress(OSError):
            self._control.sendall(b"".join(packet.chunks()))

    def _receive(self, packet: Packet) -> None:
        if packet.kind is Kind.PULSE:
            self.pulse, self._probing = Pulse(**packet.fields), False
            self.has_trained |= self.pulse.trains
        elif packet.kind is Kind.STANCE:
            self._stance = Stance(packet.fields["stance"])
            self._looked.set()
        elif packet.kind is Kind.HOLD:
            self._held.set()
        elif packet.kind is Kind.GOODBYE:
            self.goodbye = packet.fields["code"]
        else:
            self._answered.set()
            if packet.kind is not Kind.UNWINDING:
                self._ready.set()
            if packet.kind is Kind.FAILURE and not self.failure:
                self.failure = Failure(**packet.fields)
                self._on_news(self)


async def any_of(events: Iterable[asyncio.Event], timeout_s: float | None) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
