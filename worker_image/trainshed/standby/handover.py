"""How a standby gets its work, and the Python that stands in for it towards a shell script.

A script's Python offers the agent its command, its variables and its descriptors. If a standby
takes them, that Python stays only to pass signals on, and to end as the standby does.
"""

import contextlib
import json
import os
import resource
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from typing import IO, Any, NoReturn

from trainshed.ipc import channel
from trainshed.launchers import world
from trainshed.launchers.python_command import PythonCommand

DIRECTORY = "standby"  # in the scratch directory

_MAX_DESCRIPTORS = 250  # the kernel passes little more in one message
_LIMITS = range(16)
_PASSED_ON = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}

Message = dict[str, Any]


def memory_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("trainshed"), "w+b")
    return open(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600), "w+b")


def send(connection: socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    """In a file, so that no message is too large to be sent at once."""
    with memory_file() as file:
        file.write(json.dumps(message).encode())
        file.flush()
        socket.send_fds(connection, [b"."], [file.fileno(), *descriptors])


def receive(connection: socket.socket) -> tuple[Message | None, list[int]]:
    """None if the other end has gone."""
    with contextlib.suppress(ConnectionError):
        if descriptors := socket.recv_fds(connection, 1, _MAX_DESCRIPTORS + 1)[1]:
            with open(descriptors[0], "rb") as file:
                file.seek(0)
                return json.load(file), descriptors[1:]
    return None, []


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
        "ignored": [number for number in _PASSED_ON if signal.getsignal(number) is signal.SIG_IGN],
    }


def take_on(theirs: Message, own: Message) -> None:
    """`own` are from before the imports, whose changes stay."""
    os.umask(theirs["umask"])
    for number, limit in enumerate(theirs["limits"]):
        if limit != own["limits"][number]:
            resource.setrlimit(number, tuple(limit))
    for number in {*theirs["ignored"]} - {*own["ignored"]}:
        signal.signal(number, signal.SIG_IGN)


def stand_in(command: PythonCommand, script_socket: int) -> None:
    """It returns only if no standby runs the command."""
    numbers = [number for number in open_descriptors() if os.get_inheritable(number)]
    labels = [channel.SCRIPT_VARIABLE if number == script_socket else number for number in numbers]
    held = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # until it is clear whose they are
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as agent,
    ):
        with channel.agent_path(f"{world.scratch()}/{DIRECTORY}/") as path:
            agent.connect(path)
        interpreter = [sys.executable, *command.flags]
        made = offer(interpreter, sys.orig_argv, os.environ, os.getcwd(), labels)
        send(agent, made | {"traits": traits()}, numbers)
        if taken := receive(agent)[0]:
            _wait_for(taken["pid"], agent)
    signal.pthread_sigmask(signal.SIG_SETMASK, held)


def _wait_for(pid: int, agent: socket.socket) -> NoReturn:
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
