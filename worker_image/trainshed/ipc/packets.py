"""What workers, their agents and the collective server exchange, without any I/O.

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
    # Between a pod and the collective server. A program's channel carries those from DRAIN on.
    JOIN = "join"  # attempt, ranks
    START = "start"  # master_port: every pod has joined
    OFFER = "offer"  # rank; one part: the files that its pod holds. To rank 0's pod: all parts.
    PLAN = "plan"  # one part: what the attempt starts with, and where each file is
    STORED = "stored"  # rank, span, is_last: see `collective.tally`. From the server: of all pods.
    RESTORED = "restored"  # ranks: these have their working directory. From the server: all have.
    REFUSE = "refuse"  # message
    LEAVE = "leave"  # ranks, succeeded, fault: these workers have exited
    ABSENT = "absent"  # rank, count: it has succeeded after so many `launchers.sync_points`
    NOTICE = "notice"  # the fields of a `Notice`
    DRAIN = "drain"  # kind: a drain has begun
    CONTINUE = "continue"  # generation: to the server, take the drain back; from it, that is done
    CALL = "call"  # rank, operation, pattern; one part
    RESULT = "result"  # pattern; its parts
    ERROR = "error"  # ranks, message, collateral
    COOPERATE = "cooperate"  # the program reports checkpoints, so a drain can wait for one
    STEPPING = "stepping"  # active: a training call has begun or ended, which can stop at any step
    STOP_STEP = "stop_step"  # round: make an offer. With step: an offer, or the agreement.
    STEP_SAVED = "step_saved"  # every rank has saved that step
    QUESTION = "question"  # to, from, number, opening; one part
    ANSWER = "answer"  # to, number; one part. To ELECTION: number, and answer if there is one.
    LEADER_GONE = "leader_gone"  # rank 0 has exited, and will answer nothing more
    # On a program's channel alone: what the agent asks, and the answers.
    PROBE = "probe"  # locate: tell your position too. The answer: the fields of a `ProbeResult`
    STACKS = "stacks"  # the answers: nothing as soon as it has the GIL, and then threads
    ACTIVITY = "activity"  # have you anything to finish? The answer: activity
    HOLD = "hold"  # timeout_s: keep out of `report()` until RELEASE or STOP. Also the answer.
    RELEASE = "release"
    STOP = "stop"  # faults, as (rank, summary): you are about to be killed
    CLEAN_UP = "clean_up"  # see `ipc.clean_up`
    UNWINDING = "unwinding"  # wait: an exception is on its way up, or a hook is running
    RESCUE = "rescue"  # save the last step, if you can. From the program: stage, outcome
    READY = "ready"  # there is nothing more to tell
    # What a program tells or asks its agent.
    HELLO = "hello"  # rank: this program takes that rank's questions and answers
    PROGRESS = "progress"  # times, progress
    STORAGE = "storage"  # busy, problem: the worker is in a call to storage, which may be away
    RESUME_DIR = "resume_dir"  # path: remove it if the job succeeds
    SAVED = "saved"  # step: every rank has written its part, or has resumed from it
    STEPS = "steps"  # what `ipc.steps` knows
    METRICS = "metrics"  # rows: for the run's record
    IN_STEP = "in_step"  # the worker's replica group has taken a step
    ELECTION = "election"  # number, candidate, question. With no fields: withdraw.
    DRAINED = "drained"  # the drain's checkpoint is committed
    FAILURE = "failure"  # the fields of a `Failure`: this program has failed
    FATAL = "fatal"  # the same: the attempt has failed, whatever the program or its script does
    EXITING = "exiting"  # code: under a shell, which alone sees the exit code
    IMPORTS = "imports"  # one part: the record that `standby.recorder` makes
    UNFIT = "unfit"  # step, why, variable, value: what was imported ahead does not fit the program
    POD_STACKS = "pod_stacks"  # from `trainshed stacks`. The answer: stacks


class Pattern(str, enum.Enum):
    """Who gets which of the ranks' contributions to a collective."""

    BARRIER = "barrier"  # nobody gets any
    BROADCAST = "broadcast"  # all get rank 0's
    GATHER = "gather"  # rank 0 gets all, in rank order
    ALL_GATHER = "all_gather"  # all get all
    MAX = "max"  # all get the greatest, and then, unless it is empty, what NOTICE would give
    NOTICE = "notice"  # all get the collective server's notice of a drain, which may be empty
    FINISH = "finish"  # a last barrier, which a rank also passes by exiting with success


@dataclasses.dataclass(frozen=True)
class Packet:
    kind: Kind
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    parts: Sequence[bytes] = ()

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """The encoding, in pieces of at most `size`. A small packet is a single piece."""
        encode = _encode_known_head if self.kind in _RECURRING else _encode_head
        pieces = (encode(self.kind, tuple(self.fields.items()), *map(len, self.parts)), *self.parts)
        if sum(map(len, pieces)) <= size:
            yield b"".join(pieces)
            return
        pending = bytearray()
        for piece in pieces:
            view = memoryview(piece)
            while len(view) > (room := size - len(pending)):
                pending += view[:room]
                yield bytes(pending)
                pending.clear()
                view = view[room:]
            pending += view
        yield bytes(pending)

    def fragments(self, number: int, send_buffer_bytes: int) -> Iterator[bytes]:
        """For a channel. Each bears the packet's `number`, so others may come in between."""
        label = _LENGTH.pack(number % 2**32)
        # The kernel refuses a message that does not fit in the buffer with its own bookkeeping.
        size = min(READ_BYTES, send_buffer_bytes // 2)
        return (label + chunk for chunk in self.chunks(size - len(label)))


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
        began_anew, self._last = self.is_between_packets(), None
        self._buffer += data
        packets = []
        while self._buffer and (packet := self._next()):
            packets.append(packet)
        alone = began_anew and len(packets) == 1 and self.is_between_packets()
        if alone and packets[0].kind in _RECURRING:
            self._last = data, packets[0]
        return packets

    def is_between_packets(self) -> bool:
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


class Assembler:
    """Turns a channel's fragments back into packets."""

    def __init__(self) -> None:
        self._unfinished: dict[bytes, Decoder] = {}
        self._idle = Decoder()  # it begins each packet, and so knows one that recurs

    def feed(self, fragment: bytes) -> list[Packet]:
        label = fragment[: _LENGTH.size]
        decoder = self._unfinished.pop(label, self._idle)
        packets = decoder.feed(fragment[_LENGTH.size :])
        if not decoder.is_between_packets():
            self._unfinished[label] = decoder
            if decoder is self._idle:
                self._idle = Decoder()
        return packets
