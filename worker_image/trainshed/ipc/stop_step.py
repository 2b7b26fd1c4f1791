"""How the ranks agree on the step at which a drain stops them. Until there is one, it is free.

Each rank's reading thread offers the next step that the rank will end, and the rank does not go
past that step before it knows the greatest offer. No rank has passed that one, so all can reach it.
"""

import threading
from collections.abc import Callable
from typing import NoReturn

from trainshed.ipc import channel
from trainshed.ipc.packets import Kind, Packet

before_leaving: list[Callable[[], object]] = []  # what else the drain waits for


class Agreement:
    """For one training call. Steps are counted from its start in this attempt."""

    def __init__(self, rank: int, size: int) -> None:
        self._rank = rank
        self._size = size
        self._lock = threading.Lock()
        self._ended = 0
        self._round: int | None = None  # in which this rank has made its offer
        self._last_step = 0
        self._agreed = threading.Event()
        channel.handlers[Kind.STOP_STEP] = self._on_packet

    def announce(self) -> None:
        self._tell(Kind.STEPPING, {"active": True})

    def is_last_step(self) -> bool:
        with self._lock:
            self._ended += 1
            if self._round is None:
                return False
        self._agreed.wait()
        return self._ended >= self._last_step

    def leave(self) -> NoReturn:
        """Once all ranks have saved. An exception would run the program's `finally` blocks."""
        for wait in before_leaving:
            wait()
        self._tell(Kind.STEP_SAVED, {})
        while True:
            threading.Event().wait()

    def close(self) -> None:
        channel.handlers.pop(Kind.STOP_STEP, None)
        self._tell(Kind.STEPPING, {"active": False})

    def _tell(self, kind: Kind, fields: dict[str, object]) -> None:
        if self._rank == 0:
            channel.send(kind, fields)

    def _on_packet(self, packet: Packet) -> None:
        if "step" not in packet.fields:
            with self._lock:
                self._round, offer = packet.fields["round"], self._ended + 1
            who = {"rank": self._rank, "size": self._size}
            channel.send(Kind.STOP_STEP, {"round": self._round, "step": offer, **who})
        elif packet.fields["round"] == self._round:
            self._last_step = packet.fields["step"]
            self._agreed.set()
