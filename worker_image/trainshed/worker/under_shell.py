"""Makes a worker of a Python that a shell script starts.

The script inherits the script socket, and passes it to each of its commands. A Python that has it
starts over in our runner, unless a standby takes its place, and hands the agent a channel of its
own through it. The runner keeps the script socket from the program's children, so they are no
workers.
"""

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from trainshed.ipc import channel
from trainshed.ipc.packets import Kind, Packet
from trainshed.launchers import python_command

_BOOT = os.path.join(os.path.dirname(__file__), "boot.py")
_open_until_exit: list[channel.Channel] = []


def enter() -> None:
    """Called as any Python below the agent starts. It may not return."""
    command = python_command.parse(sys.orig_argv) if sys.orig_argv else None
    if command and os.path.realpath(command.target) == os.path.realpath(_BOOT):
        return
    if command and channel.descriptor(channel.SCRIPT_VARIABLE) is not None:
        os.execv(sys.executable, [sys.executable, *command.flags, _BOOT, *sys.orig_argv])
    # A program's child, or a program on standard input, which the runner cannot read.
    from trainshed.integrations import patches
    from trainshed.ipc import control, draining, stacks
    from trainshed.runtime import exits

    patches.install()
    exits.watch()
    draining.hold_the_shell_if_told(exits.error)
    stacks.handle_signal()
    control.start()


def claim_script_socket() -> bool:
    """Whether a script started this program. If so, the program's children get no script socket."""
    if (script_socket := channel.descriptor(channel.SCRIPT_VARIABLE)) is None:
        return False
    os.set_inheritable(script_socket, False)

    def close_in_child() -> None:
        if channel.descriptor(channel.SCRIPT_VARIABLE) == script_socket:
            os.close(script_socket)

    os.register_at_fork(after_in_child=close_in_child)
    return True


@contextlib.contextmanager
def launching(name: str) -> Iterator[None]:
    """Around a launcher that runs a program's ranks as its children: it ends as that program."""
    code = 1
    try:
        yield
        code = 0
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else 1
        raise
    finally:
        if agent := channel.register(os.fsencode(name)):
            agent.send(Packet(Kind.PROBE, {"trains": True}))
            agent.send(Packet(Kind.EXITING, {"code": code}))
            _open_until_exit.append(agent)


def tell_of_end(announce_exit: Callable[[int], None]) -> None:
    """Only the shell sees the exit code, so the agent takes an unannounced end for a signal."""
    pid, exit_now = os.getpid(), os._exit

    def tell_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            announce_exit(status % 256)
        exit_now(status)

    def passing_the_socket(execute: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
        """What a launcher, or any program, turns into is the worker."""

        @functools.wraps(execute)
        def tell_and_execute(path: Any, *args: Any, **kwargs: Any) -> NoReturn:
            # `execvp` tries every directory of the PATH.
            if os.getpid() == pid and (isinstance(path, int) or os.access(path, os.X_OK)):
                announce_exit(0)
                if (script_socket := channel.descriptor(channel.SCRIPT_VARIABLE)) is not None:
                    os.set_inheritable(script_socket, True)
            execute(path, *args, **kwargs)

        return tell_and_execute

    os._exit = tell_and_exit
    os.execv, os.execve = passing_the_socket(os.execv), passing_the_socket(os.execve)
    atexit.register(lambda: announce_exit(0) if os.getpid() == pid else None)
