"""A worker's end of the sockets that it inherits from its agent."""

import contextlib
import os
import socket
import threading

from trainshed import context, errors
from trainshed.worker import background, packets

COLLECTIVE_VARIABLE = "TRAINSHED_COLLECTIVE_SOCKET"
CONTROL_VARIABLE = "TRAINSHED_CONTROL_SOCKET"
DOOR_VARIABLE = "TRAINSHED_DOOR_SOCKET"  # see `under_shell`

_ABOUT_DRAINS = (packets.Pattern.NOTICE, packets.Pattern.FINISH)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._decoder = packets.Decoder()
        self._received: list[packets.Packet] = []

    def send(self, packet: packets.Packet) -> None:
        for chunk in packet.chunks():
            self._socket.sendall(chunk)

    def receive(self) -> packets.Packet:
        while not self._received:
            if not (data := self._socket.recv(packets.READ_BYTES)):
                raise ConnectionResetError("the agent has closed its socket")
            self._received += self._decoder.feed(data)
        return self._received.pop(0)

    def hand_over(self, connection: socket.socket, label: bytes) -> None:
        socket.send_fds(self._socket, [label], [connection.fileno()])

    def close(self) -> None:
        self._socket.close()


def address(descriptor: int) -> str:
    """The value of a socket's variable. Children inherit variables, but not always descriptors."""
    return f"{descriptor}:{os.fstat(descriptor).st_ino}"


def descriptor(variable: str) -> int | None:
    """Of the socket that `variable` names, if this process holds it."""
    with contextlib.suppress(KeyError, OSError):
        number = int(os.environ[variable].partition(":")[0])
        if address(number) == os.environ[variable]:
            return number
    return None


_inherited: dict[str, Channel | None] = {}
calling = threading.RLock()  # may also be held around calls that must follow one another
reporting = threading.RLock()  # held within `report()`, so that SIGTERM can come between two
_in_call = False
calls_begun = 0


def inherited(variable: str) -> Channel | None:
    """The socket that `variable` names, if this process holds it. Its children will not."""
    if variable not in _inherited:
        _inherited[variable] = None
        if (number := descriptor(variable)) is not None:
            connection = socket.socket(fileno=number)
            connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            connection.set_inheritable(False)
            _inherited[variable] = Channel(connection)
    return _inherited[variable]


def collective(operation: str, pattern: packets.Pattern, payload: bytes = b"") -> list[bytes]:
    """Contribute `payload`, wait for every rank to do so, and return what `pattern` gives us.

    `operation` names the call in messages, and all ranks must agree on it.
    """
    global calls_begun
    if background.is_current():
        raise errors.CollectiveError(
            f"{operation}() cannot be called by an after_report hook, a validation or a background "
            "upload: the other ranks would see it out of order"
        )
    calls_begun += 1
    # A lone worker needs the hub only for what the hub alone knows: whether there is a drain.
    needs_hub = pattern in _ABOUT_DRAINS and inherited(COLLECTIVE_VARIABLE)
    if context.get_context().get_replica_group_size() == 1 and not needs_hub:
        return [] if pattern in (packets.Pattern.BARRIER, packets.Pattern.FINISH) else [payload]
    call = packets.Packet(
        packets.Kind.CALL, {"operation": operation, "pattern": pattern}, [payload]
    )
    with calling:
        if _in_call:  # only a signal handler gets past the lock
            raise errors.CollectiveError(
                f"{operation}() was called by a signal handler that interrupted another such call: "
                "have the handler set a flag, and make the call in the training loop"
            )
        answer = _exchange(operation, call)
    if answer.kind is packets.Kind.ERROR:
        error = errors.PeerLostError if answer.fields["collateral"] else errors.CollectiveError
        raise error(answer.fields["message"])
    return list(answer.parts)


def require(what: str) -> Channel:
    channel = inherited(COLLECTIVE_VARIABLE)
    if channel is None:
        raise errors.CollectiveError(
            f"{what} can only be called by a worker itself: not by a process that a worker "
            "or a launcher (`launch: PerPod`) started, and not after an interrupted collective"
        )
    return channel


def _exchange(operation: str, call: packets.Packet) -> packets.Packet:
    global _in_call
    channel = require(f"{operation}()")
    try:
        _in_call = True
        channel.send(call)
        return channel.receive()
    except BaseException:
        # A signal handler may raise here. The next call would then get this one's answer.
        _inherited[COLLECTIVE_VARIABLE] = None
        channel.close()
        raise
    finally:
        _in_call = False


def _disown_in_child() -> None:
    global calling, _in_call
    calling, _in_call = threading.RLock(), False
    for variable, channel in _inherited.items():
        _inherited[variable] = None
        if channel:
            channel.close()


os.register_at_fork(after_in_child=_disown_in_child)
