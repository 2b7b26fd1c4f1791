"""Makes a worker of a Python that a shell script starts.

The script inherits a socket, the door, and passes it to each of its commands. A Python that has it
starts over in our runner, and hands the agent a control socket of its own through it. The runner
keeps the door from the program's children, so they are no workers.
"""

import atexit
import contextlib
import functools
import os
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from trainshed.worker import channel, python_command
from trainshed.worker.packets import Kind, Packet

_BOOT = os.path.join(os.path.dirname(__file__), "boot.py")


def enter() -> None:
    """Called as any Python below the agent starts. It may not return."""
    command = python_command.parse(sys.orig_argv) if sys.orig_argv else None
    if command and os.path.realpath(command.target) == os.path.realpath(_BOOT):
        return
    if command and channel.descriptor(channel.DOOR_VARIABLE) is not None:
        os.execv(sys.executable, [sys.executable, *command.flags, _BOOT, *sys.orig_argv])
    # A program's child, or a program on standard input, which the runner cannot read.
    from trainshed.worker import exits, patches, stacks

    patches.install()
    exits.watch()
    stacks.answer_questions()


def join(name: str) -> bool:
    """Get a control socket if a script started this program, and return whether one did."""
    if not (door := channel.inherited(channel.DOOR_VARIABLE)):
        return False
    ours, theirs = socket.socketpair()
    with theirs, contextlib.suppress(OSError):
        door.hand_over(theirs, os.fsencode(name))
        theirs.close()
        ours.setblocking(True)
        ours.recv(1)  # the agent has read the script while it was sure to be there
    os.environ[channel.CONTROL_VARIABLE] = channel.address(ours.detach())
    return True


@contextlib.contextmanager
def launching(name: str) -> Iterator[None]:
    """Around a launcher that runs a program's ranks as its children: it ends as that program."""
    code = 1
    try:
        yield
        code = 0
    finally:
        if join(name) and (agent := channel.inherited(channel.CONTROL_VARIABLE)):
            with contextlib.suppress(OSError):
                agent.send(Packet(Kind.PULSE, {"trains": True}))
                agent.send(Packet(Kind.GOODBYE, {"code": code}))


def tell_of_end(say_goodbye: Callable[[int], None]) -> None:
    """Only the shell sees the exit code, so the agent takes an end with no word for a signal."""
    pid, exit_now = os.getpid(), os._exit

    def tell_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            say_goodbye(status % 256)
        exit_now(status)

    def passing_the_sockets(execute: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
        """What a launcher, or any program, turns into is the worker."""

        @functools.wraps(execute)
        def tell_and_execute(path: Any, *args: Any, **kwargs: Any) -> NoReturn:
            # `execvp` tries every directory of the PATH.
            if os.getpid() == pid and (isinstance(path, int) or os.access(path, os.X_OK)):
                say_goodbye(0)
                for variable in (channel.DOOR_VARIABLE, channel.COLLECTIVE_VARIABLE):
                    if (descriptor := channel.descriptor(variable)) is not None:
                        os.set_inheritable(descriptor, True)
            execute(path, *args, **kwargs)

        return tell_and_execute

    os._exit = tell_and_exit
    os.execv, os.execve = passing_the_sockets(os.execv), passing_the_sockets(os.execve)
    atexit.register(lambda: say_goodbye(0) if os.getpid() == pid else None)
