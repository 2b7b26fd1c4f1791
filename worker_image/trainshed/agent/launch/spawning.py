"""Starts a worker's process. Nothing else in the agent knows how one comes to be."""

import asyncio
import contextlib
import dataclasses
import errno
import os
import socket
import sys
from collections.abc import Callable, Iterator

from trainshed import errors
from trainshed.agent.launch import commands, forker
from trainshed.agent.pod import Pod
from trainshed.agent.process import processes
from trainshed.ipc import channel
from trainshed.launchers.python_command import PythonCommand

_UNRUNNABLE = (errno.ENOENT, errno.ENOEXEC, errno.EACCES, errno.E2BIG)

_forker: forker.Forker | None = None


@dataclasses.dataclass(frozen=True)
class Request:
    program: commands.Program
    local_rank: int
    variables: dict[str, str]
    pod: Pod


@dataclasses.dataclass(frozen=True, kw_only=True)
class Process:
    """A worker that leads a session of its own, and the agent's ends of its descriptors."""

    pid: int
    exit_code: asyncio.Future[int]  # negative for a signal
    stdout: int
    stderr: int
    socket: socket.socket  # its channel, if it runs in our runner
    is_script: bool  # if so, it is the script socket, for the Pythons that it starts


@contextlib.contextmanager
def forking(pod: Pod, tree: processes.Tree, on_warm: Callable[[], None]) -> Iterator[None]:
    """Within this, a template is kept warm, and `start` forks from it where it can."""
    global _forker
    with contextlib.closing(forker.Forker(pod, tree, on_warm)) as _forker:
        yield
    _forker = None


async def start(request: Request, tree: processes.Tree) -> Process:
    runner, command = _argv(request)
    with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:

        def pipe() -> tuple[int, int]:
            reading, writing = os.pipe()
            ours.callback(os.close, reading)
            theirs.callback(os.close, writing)
            return reading, writing

        stdout, stderr = pipe(), pipe()
        is_launcher = request.program.per_pod and request.pod.job.workers_per_pod > 1
        near, far = socket.socketpair(type=socket.SOCK_SEQPACKET if runner else socket.SOCK_DGRAM)
        ours.enter_context(near)
        variable = channel.CHANNEL_VARIABLE if runner else channel.SCRIPT_VARIABLE
        worker = forker.Worker(
            argv=runner + command,
            command=command,
            variables=request.variables | ({channel.LAUNCHER_VARIABLE: "1"} if is_launcher else {}),
            stdout=stdout[1],
            stderr=stderr[1],
            socket=theirs.enter_context(far).fileno(),
            socket_variable=variable,
        )
        forked = await _forker.fork(request.program, worker) if _forker else None
        pid, exit_code = forked or _execute(worker, request.pod, tree)
        ours.pop_all()
    return Process(
        pid=pid,
        exit_code=exit_code,
        stdout=stdout[0],
        stderr=stderr[0],
        socket=near,
        is_script=not runner,
    )


def _execute(worker: forker.Worker, pod: Pod, tree: processes.Tree) -> processes.Child:
    variables = worker.variables | {worker.socket_variable: channel.address(worker.socket)}
    executable = worker.argv[0]
    try:
        return tree.spawn(
            worker.argv, variables, pod.work_dir, worker.stdout, worker.stderr, [worker.socket]
        )
    except ValueError as error:
        raise _unrunnable(executable, str(error)) from error
    except OSError as error:
        if error.errno not in _UNRUNNABLE:
            raise
        raise _unrunnable(executable, f"{error.strerror} (if a script, check its #!)") from error


def _argv(request: Request) -> tuple[list[str], list[str]]:
    """The words that start our runner, if it runs the program, and the user's command."""
    command = request.program.command
    boot = str(request.pod.worker_boot)
    flag = [f"--local-rank={request.local_rank}"] if request.program.local_rank_flag else []
    if command is None:
        return [sys.executable, boot], []
    if isinstance(command, PythonCommand):
        command = dataclasses.replace(command, args=(*flag, *command.args))
        return [command.interpreter, *command.flags, boot], command.argv()
    return [], [command[0], *flag, *command[1:]]


def _unrunnable(executable: str, why: str) -> errors.PermanentError:
    return errors.PermanentError("EntrypointInvalid", f"cannot run {executable}: {why}")
