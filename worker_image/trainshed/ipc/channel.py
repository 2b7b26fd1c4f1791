"""A Python program's one connection to its agent, and the collectives that go over it.

The socket keeps the bounds of messages, so the kernel sends each fragment whole or not at all.
Any thread or signal handler can therefore send without a lock, and a small packet can pass a large
one. One thread reads, and hands each packet to its handler.
"""

import contextlib
import itertools
import os
import queue
import socket
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from trainshed import errors
from trainshed.ipc import step_timer
from trainshed.ipc.packets import READ_BYTES, Assembler, Kind, Packet, Pattern
from trainshed.runtime import attempt_config, background, ranks

# A worker inherits its channel, a script's Python registers for one, and any other dials.
CHANNEL_VARIABLE = "TRAINSHED_CHANNEL_SOCKET"
SCRIPT_VARIABLE = "TRAINSHED_SCRIPT_SOCKET"  # see `under_shell`
LAUNCHER_VARIABLE = "TRAINSHED_LAUNCHER"  # the command stands for several ranks, and so is none
NO_RUNNER = b"\0"  # on the script socket, in place of a program's name

_SOCKET_FILE = "agent.sock"
_ABOUT_DRAINS = (Pattern.NOTICE, Pattern.FINISH)

# They run in the reading thread, so they must not wait for anything.
handlers: dict[Kind, Callable[[Packet], object]] = {}


class Channel:
    def __init__(self, connection: socket.socket, *, is_rank: bool = False) -> None:
        self.is_rank = is_rank  # it may call collectives
        self._socket = connection
        self._numbers = itertools.count()
        self._results: queue.SimpleQueue[Packet | None] = queue.SimpleQueue()
        self._answers: dict[int, queue.SimpleQueue[Packet | None]] = {}
        self._can_be_answered = True
        connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        connection.set_inheritable(False)

    def send(self, packet: Packet) -> None:
        """Without its agent a program is about to end, so that is no error here."""
        with contextlib.suppress(ConnectionError):
            for fragment in packet.fragments(next(self._numbers), send_buffer_bytes(self._socket)):
                self._socket.send(fragment, socket.MSG_NOSIGNAL)

    def request(
        self,
        kind: Kind,
        fields: dict[str, Any],
        parts: Sequence[bytes] = (),
        timeout_s: float | None = None,
    ) -> Packet | None:
        """The answer, or None if rank 0 or the agent has gone. It may raise `queue.Empty`."""
        number = next(self._numbers)
        box = self._answers[number] = queue.SimpleQueue()
        try:
            self.send(Packet(kind, fields | {"number": number}, parts))
            return box.get(timeout=timeout_s) if self._can_be_answered else None
        finally:
            del self._answers[number]

    def result(self) -> Packet:
        """Wait for the end of a collective."""
        if packet := self._results.get():
            return packet
        self._results.put(None)
        raise ConnectionResetError("the agent has closed its socket")

    def incoming(self) -> Iterator[Packet]:
        assembler = Assembler()
        with contextlib.suppress(OSError):
            while fragment := self._socket.recv(READ_BYTES):
                yield from assembler.feed(fragment)

    def dispatch(self) -> None:
        for packet in self.incoming():
            if packet.kind in (Kind.RESULT, Kind.ERROR):
                self._results.put(packet)
            elif packet.kind is Kind.LEADER_GONE:
                self._end_requests()
            elif packet.kind is Kind.ANSWER:
                if box := self._answers.get(packet.fields["number"]):
                    box.put(packet)
            elif handler := handlers.get(packet.kind):
                try:
                    handler(packet)
                except Exception:  # or no collective would end again
                    traceback.print_exc()
        self._results.put(None)
        self._end_requests()

    def close(self) -> None:
        self._socket.close()

    def _end_requests(self) -> None:
        self._can_be_answered = False
        for box in list(self._answers.values()):
            box.put(None)


def send_buffer_bytes(connection: socket.socket) -> int:
    return connection.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)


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


@contextlib.contextmanager
def agent_path(config_file: str | os.PathLike[str]) -> Iterator[str]:
    """The agent listens beside the attempt config. This name is short enough wherever that is."""
    directory = os.open(os.path.dirname(config_file), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory}/{_SOCKET_FILE}"
    finally:
        os.close(directory)


def dial(config_file: str | os.PathLike[str]) -> Channel:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    dialled = Channel(connection)
    try:
        with agent_path(config_file) as path:
            connection.connect(path)
    except OSError:
        dialled.close()
        raise
    return dialled


def register(name: bytes) -> Channel | None:
    """A channel through the script socket, if this process holds that."""
    if (number := descriptor(SCRIPT_VARIABLE)) is None:
        return None
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    registered = Channel(ours, is_rank=LAUNCHER_VARIABLE not in os.environ)
    with (
        theirs,
        socket.socket(fileno=os.dup(number)) as script_socket,
        contextlib.suppress(OSError),
    ):
        script_socket.setblocking(True)
        socket.send_fds(script_socket, [name], [theirs.fileno()])
        theirs.close()
        ours.recv(1)  # the agent has read the script while it was sure to be there
    return registered


_current: Channel | None = None
_is_fork = False  # of a process that had a channel
_connecting = threading.RLock()
_calling = threading.RLock()
reporting = threading.RLock()  # held within `report()`, so that SIGTERM can come between two
calls_begun = 0
current_call: str | None = None  # the operation that waits for the other ranks
in_runner = False  # the runner says how this program ends


def current(name: bytes = NO_RUNNER) -> Channel | None:
    """This process's channel, which the first call opens. `None` outside a job."""
    global _current, in_runner
    if _current:
        return _current
    with _connecting:
        if not _current and (opened := _open(name)):
            _current, in_runner = opened, name != NO_RUNNER
            background.start_with_signals_blocked(opened.dispatch)
        return _current


def _open(name: bytes) -> Channel | None:
    if (number := descriptor(CHANNEL_VARIABLE)) is not None:
        return Channel(socket.socket(fileno=number), is_rank=LAUNCHER_VARIABLE not in os.environ)
    if not _is_fork and (registered := register(name)):
        return registered
    with contextlib.suppress(KeyError, OSError):
        return dial(os.environ[attempt_config.FILE_VARIABLE])
    return None


def send(kind: Kind, fields: dict[str, Any] | None = None) -> None:
    """Tell the agent, if there is one. Nothing waits on this, so a failure is only printed."""
    if not (agent := current()):
        return
    try:
        agent.send(Packet(kind, fields or {}))
    except OSError as error:
        if error.errno is None:  # a signal handler's, such as an alarm's TimeoutError
            raise
        with contextlib.suppress(OSError):
            os.write(2, f"trainshed: cannot send {kind.value} to the agent: {error}\n".encode())


def is_rank() -> bool:
    agent = current()
    return bool(agent and agent.is_rank)


def require(what: str) -> Channel:
    if not ((agent := current()) and agent.is_rank):
        raise errors.CollectiveError(
            f"{what} can only be called by a worker itself: not by a process that a worker "
            "or a launcher (`launch: PerPod`) started, and not after an interrupted collective"
        )
    return agent


def collective(operation: str, pattern: Pattern, payload: bytes = b"") -> list[bytes]:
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
    # A lone worker needs the collective server only to learn whether there is a drain.
    needs_server = pattern in _ABOUT_DRAINS and is_rank()
    if ranks.current().size == 1 and not needs_server:
        return [] if pattern in (Pattern.BARRIER, Pattern.FINISH) else [payload]
    call = Packet(Kind.CALL, {"operation": operation, "pattern": pattern}, [payload])
    with _calling:
        if current_call:  # only a signal handler gets past the lock
            raise errors.CollectiveError(
                f"{operation}() was called by a signal handler that interrupted another such call: "
                "have the handler set a flag, and make the call in the training loop"
            )
        with step_timer.waiting():
            answer = _exchange(require(f"{operation}()"), call)
    if answer.kind is Kind.ERROR:
        error = errors.PeerLostError if answer.fields["collateral"] else errors.CollectiveError
        raise error(answer.fields["message"])
    return list(answer.parts)


def leave() -> NoReturn:
    """Tell the agent that this rank is drained, and wait to be killed."""
    agent = require("report()")
    agent.send(Packet(Kind.DRAINED))
    while True:
        agent.result()


def _exchange(agent: Channel, call: Packet) -> Packet:
    global current_call
    try:
        current_call = call.fields["operation"]
        agent.send(call)
        return agent.result()
    except BaseException:
        # A signal handler may raise here. The next call would then get this one's answer.
        agent.is_rank = False
        raise
    finally:
        current_call = None


def _disown_in_child() -> None:
    global _current, _is_fork, _connecting, _calling, current_call, in_runner
    _connecting, _calling, current_call = threading.RLock(), threading.RLock(), None
    if _current:
        _current.close()
        _current, _is_fork, in_runner = None, True, False


os.register_at_fork(after_in_child=_disown_in_child)
