"""What workers, their agents and the hub exchange, without any I/O.

A packet is a kind, a few JSON fields and any number of opaque parts. All of a job's pods run the
same archive, so the two ends never differ in version.
"""

import dataclasses
import enum
import functools
import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any

CHUNK_BYTES = 256 << 10
READ_BYTES = 64 << 10  # malloc maps and unmaps a buffer of twice this, which slows every read

_LENGTH = struct.Struct("!I")
_MAX_HEAD_BYTES = 16 << 20  # any four bytes of text read as more


class Kind(str, enum.Enum):
    # Between a pod and the hub. The worker's collective socket carries those from CALL on.
    JOIN = "join"  # attempt, ranks
    START = "start"  # master_port: every pod has joined
    RESTORED = "restored"  # ranks: these have their working directory. From the hub: all have.
    REFUSE = "refuse"  # message
    LEAVE = "leave"  # ranks, succeeded, fault: these workers have exited
    ABSENT = "absent"  # rank, count: it has succeeded after so many `launchers.meetings`
    NOTICE = "notice"  # the fields of a `Notice`
    DRAIN = "drain"  # kind: a drain has begun
    CONTINUE = "continue"  # generation: to the hub, take the drain back; from it, that is done
    CALL = "call"  # rank, operation, pattern; one part
    RESULT = "result"  # pattern; its parts
    ERROR = "error"  # ranks, message, collateral
    DRAINED = "drained"  # on the collective socket alone: the drain's checkpoint is committed
    # On the worker's control socket.
    PROBE = "probe"  # with_stack
    PULSE = "pulse"  # the fields of a `Pulse`
    FAILURE = "failure"  # the fields of a `Failure`
    STANCE = "stance"  # have you anything to finish? The answer: stance
    HOLD = "hold"  # timeout_s: keep out of `report()` until the next packet. Also the answer.
    GOODBYE = "goodbye"  # code: under a shell, which alone sees the exit code
    STOP = "stop"  # faults, as (rank, summary): you are about to be killed
    UNWINDING = "unwinding"  # wait: an exception is on its way up, or a hook is running
    READY = "ready"  # there is nothing more to tell
    # On the worker's post socket, which also carries FAILURE. The last four cross the hub.
    HELLO = "hello"  # rank
    NEWS = "news"  # times, progress
    STORAGE = "storage"  # busy, problem: the worker is in a call to storage, which may be away
    IN_STEP = "in_step"  # the worker's replica group has taken a step
    COOPERATE = "cooperate"  # the program reports checkpoints, so a drain can wait for one
    QUESTION = "question"  # to, from, number, opening; one part
    ANSWER = "answer"  # to, number; one part
    LEADER_GONE = "leader_gone"  # rank 0 has exited, and will answer nothing more


class Pattern(str, enum.Enum):
    """Who gets which of the ranks' contributions to a collective."""

    BARRIER = "barrier"  # nobody gets any
    BROADCAST = "broadcast"  # all get rank 0's
    GATHER = "gather"  # rank 0 gets all, in rank order
    ALL_GATHER = "all_gather"  # all get all
    MAX = "max"  # all get the greatest, and then, unless it is empty, what NOTICE would give
    NOTICE = "notice"  # all get the hub's notice of a drain, which may be empty
    FINISH = "finish"  # a last barrier, which a rank also passes by exiting with success


@dataclasses.dataclass(frozen=True)
class Packet:
    kind: Kind
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    parts: Sequence[bytes] = ()

    def chunks(self) -> Iterator[bytes]:
        """The encoding, in pieces of at most `CHUNK_BYTES`. A small packet is a single piece."""
        encode = _encode_known_head if self.kind in _RECURRING else _encode_head
        pieces = (encode(self.kind, tuple(self.fields.items()), *map(len, self.parts)), *self.parts)
        if sum(map(len, pieces)) <= CHUNK_BYTES:
            yield b"".join(pieces)
            return
        pending = bytearray()
        for piece in pieces:
            view = memoryview(piece)
            while len(view) > (room := CHUNK_BYTES - len(pending)):
                pending += view[:room]
                yield bytes(pending)
                pending.clear()
                view = view[room:]
            pending += view
        yield bytes(pending)


def _encode_head(kind: Kind, fields: tuple[tuple[str, Any], ...], *sizes: int) -> bytes:
    head = json.dumps([kind, dict(fields), sizes]).encode()
    return _LENGTH.pack(len(head)) + head


# These come at every step, mostly as they did at the last, and their fields are never changed.
_RECURRING = (Kind.CALL, Kind.RESULT)
_encode_known_head = functools.lru_cache(64)(_encode_head)


class Decoder:
    """Turns a byte stream, cut anywhere, back into packets."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._head: tuple[str, dict[str, Any], list[int]] | None = None
        self._parts: list[bytes] = []
        self._last: tuple[bytes, Packet] | None = None  # if it came alone, and whole

    def feed(self, data: bytes) -> list[Packet]:
        if self._last and self._last[0] == data:
            return [self._last[1]]
        began_anew, self._last = self._is_between_packets(), None
        self._buffer += data
        packets = []
        while self._buffer and (packet := self._next()):
            packets.append(packet)
        alone = began_anew and len(packets) == 1 and self._is_between_packets()
        if alone and packets[0].kind in _RECURRING:
            self._last = data, packets[0]
        return packets

    def _is_between_packets(self) -> bool:
        return not self._buffer and self._head is None

    def _next(self) -> Packet | None:
        if self._head is None:
            if len(self._buffer) < _LENGTH.size:
                return None
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if end > _MAX_HEAD_BYTES:
                raise ValueError("this is not a stream of packets")
            if len(self._buffer) < end:
                return None
            self._head = json.loads(self._take(end)[_LENGTH.size :].decode())
        kind, fields, sizes = self._head
        while len(self._parts) < len(sizes):
            if len(self._buffer) < (size := sizes[len(self._parts)]):
                return None
            self._parts.append(self._take(size))
        packet = Packet(Kind(kind), fields, self._parts)
        self._head, self._parts = None, []
        return packet

    def _take(self, size: int) -> bytes:
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return taken
