"""The authenticated framing of a connection to an agent, without any I/O.

Each side first sends a greeting: a magic string, the range of versions that it speaks, the
dialler's role and a nonce. Both derive a session key from the job's key, the two greetings and the
name of the pod that was dialled. Every later frame is

    length (4 bytes) | HMAC-SHA256(session key, direction, sequence number, payload) | payload

so it cannot be forged, replayed, reordered, reflected or relayed to another pod. Frames are not
encrypted. The first frame each way is empty: it proves that the sender holds the key.
"""

import dataclasses
import enum
import hashlib
import hmac
import struct

OLDEST_VERSION = 1
NEWEST_VERSION = 1
MAX_PAYLOAD_BYTES = 1 << 20
NONCE_BYTES = 16

_COPIED_BYTES = 64 << 10  # up to here, a copy costs less than a second call
_MAGIC = b"TSHD"
_GREETING = struct.Struct(f"!4sHHB{NONCE_BYTES}s")
_HEADER = struct.Struct("!I32s")
GREETING_BYTES = _GREETING.size
HEADER_BYTES = _HEADER.size


class ProtocolError(Exception):
    """The other side does not follow the protocol."""


class AuthenticationError(ProtocolError):
    """The other side does not hold this job's key, or is not the pod that was dialled."""


class Role(enum.IntEnum):
    OPERATOR = 1
    AGENT = 2  # the side that listens
    PEER = 3  # another pod of the job
    TUNNEL = 4  # another pod, for a worker that wants the lighthouse or the election
    LEARNER = 5  # a pod that waits, and asks what its standbys should import
    COPIER = 6  # another pod, which pulls files
    CHECKER = 7  # another pod, to agree on how they test their link


@dataclasses.dataclass(frozen=True)
class Greeting:
    role: Role
    nonce: bytes
    oldest_version: int = OLDEST_VERSION
    newest_version: int = NEWEST_VERSION

    def encode(self) -> bytes:
        return _GREETING.pack(
            _MAGIC, self.oldest_version, self.newest_version, self.role, self.nonce
        )

    @classmethod
    def decode(cls, data: bytes) -> "Greeting":
        magic, oldest, newest, role, nonce = _GREETING.unpack(data)
        if magic != _MAGIC or role not in tuple(Role):
            raise ProtocolError("the other side does not speak trainshed's protocol")
        return cls(Role(role), nonce, oldest, newest)


class Session:
    """Seals and opens the frames of one connection."""

    def __init__(self, key: bytes, pod: str, ours: Greeting, theirs: Greeting) -> None:
        listening = ours.role is Role.AGENT
        if listening == (theirs.role is Role.AGENT):
            raise ProtocolError("exactly one side of a connection must be a listening agent")
        self.version = min(ours.newest_version, theirs.newest_version)
        if self.version < max(ours.oldest_version, theirs.oldest_version):
            raise ProtocolError(
                f"no common protocol version: we speak {ours.oldest_version} to "
                f"{ours.newest_version}, they speak {theirs.oldest_version} to "
                f"{theirs.newest_version}"
            )
        dialler, listener = (theirs, ours) if listening else (ours, theirs)
        transcript = dialler.encode() + listener.encode() + pod.encode()
        self.their_role = theirs.role
        self._key = hmac.digest(key, transcript, hashlib.sha256)
        self._our_role = ours.role
        self._sent = 0
        self._received = 0

    def seal(self, payload: bytes) -> bytes:
        return self.header(payload) + payload

    def header(self, payload: bytes) -> bytes:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise ProtocolError(_too_large(len(payload), MAX_PAYLOAD_BYTES))
        signature = self._sign(self._our_role, self._sent, payload)
        self._sent += 1
        return _HEADER.pack(len(payload), signature)

    def payload_bytes(self, header: bytes, limit: int = MAX_PAYLOAD_BYTES) -> int:
        """How much to read after `header`. A stranger cannot make us buffer anything."""
        length: int = _HEADER.unpack(header)[0]
        limit = limit if self._received else 0
        if length > limit:
            raise ProtocolError(_too_large(length, limit))
        return length

    def verify(self, header: bytes, payload: bytes | memoryview) -> None:
        expected = self._sign(self.their_role, self._received, payload)
        if not hmac.compare_digest(_HEADER.unpack(header)[1], expected):
            raise AuthenticationError("the other side does not hold this job's key")
        self._received += 1

    def _sign(self, sender: Role, sequence: int, payload: bytes | memoryview) -> bytes:
        prefix = struct.pack("!BQ", sender, sequence)
        if len(payload) < _COPIED_BYTES:
            return hmac.digest(self._key, prefix + payload, hashlib.sha256)
        signature = hmac.new(self._key, prefix, hashlib.sha256)
        signature.update(payload)
        return signature.digest()


def _too_large(length: int, limit: int) -> str:
    return f"a message of {length} bytes is over the limit of {limit}"
