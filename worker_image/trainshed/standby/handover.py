"""How a standby gets its work, and the Python that stands in for it towards a shell script.

A script's Python offers the agent its command, its variables and its descriptors. If a standby
takes them, that Python stays only to pass signals on, and to end as the standby does.

A restart waits for that Python's start, so this module does without `json`, `socket`, `typing` and
the rest of trainshed.
"""

from __future__ import annotations

import _socket
import contextlib
import marshal
import os
import resource
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, NoReturn

DIRECTORY = "standby"  # in the scratch directory

_SCRIPT_VARIABLE = "TRAINSHED_SCRIPT_SOCKET"  # as in ipc/channel.py
_MARSHAL_VERSION = 4  # a script's Python may be another than the agent's
_ANCILLARY_BYTES = 1024  # the kernel passes at most 253 descriptors in one message
_LIMITS = range(16)
_PASSED_ON = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}

Message = dict[str, "Any"]


def memory_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("trainshed"), "w+b")
    return open(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600), "w+b")


def send(connection: _socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    """In a file, so that no message is too large to be sent at once."""
    with memory_file() as file:
        file.write(marshal.dumps(message, _MARSHAL_VERSION))
        file.flush()
        packed = b"".join(one.to_bytes(4, sys.byteorder) for one in (file.fileno(), *descriptors))
        connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])


def receive(connection: _socket.socket) -> tuple[Message | None, list[int]]:
    """None if the other end has gone."""
    with contextlib.suppress(ConnectionError):
        for _, _, packed in connection.recvmsg(1, _socket.CMSG_SPACE(_ANCILLARY_BYTES))[1]:
            first, *descriptors = memoryview(packed).cast("i")
            with open(first, "rb") as file:
                file.seek(0)
                return marshal.loads(file.read()), descriptors
    return None, []


@contextlib.contextmanager
def address(scratch: str | os.PathLike[str]) -> Iterator[str]:
    """Where the agent takes offers. This name is short enough wherever that is."""
    directory = os.open(os.path.join(scratch, DIRECTORY), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory}/offers.sock"
    finally:
        os.close(directory)


def offer(
    interpreter: Sequence[str],
    command: Sequence[str],
    variables: Mapping[str, str],
    directory: str,
    descriptors: Sequence[int | str],
) -> Message:
    """What a fresh worker would get. A descriptor has a number, or a variable that names it."""
    return {
        "interpreter": list(interpreter),
        "command": list(command),
        "variables": dict(variables),
        "directory": directory,
        "descriptors": list(descriptors),
    }


def open_descriptors() -> dict[int, str]:
    found = {}
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found[int(number)] = os.readlink(f"/proc/self/fd/{number}")
    return found


def traits() -> Message:
    """What else a process inherits. A standby can take on all but the `fixed` ones."""
    os.umask(mask := os.umask(0o077))
    fixed: list[object] = [os.getuid(), os.getgid(), os.nice(0), sorted(os.sched_getaffinity(0))]
    with contextlib.suppress(OSError):
        fixed += [os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid", "user")]
    with contextlib.suppress(OSError, IndexError), open("/proc/self/numa_maps", "rb", 0) as file:
        fixed.append(file.read(64).split()[1].decode())
    return {
        "fixed": fixed,
        "umask": mask,
        "limits": [list(resource.getrlimit(number)) for number in _LIMITS],
        "ignored": [int(one) for one in _PASSED_ON if signal.getsignal(one) is signal.SIG_IGN],
    }


def take_on(theirs: Message, own: Message) -> None:
    """`own` are from before the imports, whose changes stay."""
    os.umask(theirs["umask"])
    for number, limit in enumerate(theirs["limits"]):
        if limit != own["limits"][number]:
            resource.setrlimit(number, tuple(limit))
    for number in {*theirs["ignored"]} - {*own["ignored"]}:
        signal.signal(number, signal.SIG_IGN)


def stand_in(scratch: str) -> None:
    """Called as any Python below the agent starts. It returns unless a standby runs its command."""
    found = open_descriptors()
    number, _, inode = os.environ.get(_SCRIPT_VARIABLE, "0:").partition(":")
    is_runner = any(word.endswith("/trainshed/worker/boot.py") for word in sys.orig_argv)
    if is_runner or found.get(int(number)) != f"socket:[{inode}]":
        return
    numbers = list(filter(os.get_inheritable, found))
    labels = [_SCRIPT_VARIABLE if one == int(number) else one for one in numbers]
    held = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # until it is clear whose they are
    agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    with contextlib.suppress(OSError), contextlib.closing(agent):
        with address(scratch) as path:
            agent.connect(path)
        made = offer([sys.executable], sys.orig_argv, os.environ, os.getcwd(), labels)
        send(agent, made | {"traits": traits()}, numbers)
        if taken := receive(agent)[0]:
            _wait_for(taken["pid"], agent)
    signal.pthread_sigmask(signal.SIG_SETMASK, held)


def _wait_for(pid: int, agent: _socket.socket) -> NoReturn:
    def pass_on(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    code = 1
    try:
        for number in _PASSED_ON:
            signal.signal(number, pass_on)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
        ended, _ = receive(agent)
        if ended and (code := ended["code"]) < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if -code in _PASSED_ON:
                signal.signal(-code, signal.SIG_DFL)
            os.kill(os.getpid(), -code)
    finally:
        os._exit(code if code >= 0 else 128 - code)
