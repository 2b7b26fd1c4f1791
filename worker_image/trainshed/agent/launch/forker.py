"""The agent's side: keeps a template that suits the program, and gets workers from it."""

import asyncio
import contextlib
import dataclasses
import json
import os
import signal
import socket
from collections.abc import Callable, Mapping

from trainshed import errors
from trainshed.agent import log
from trainshed.agent.launch import commands, environment, fork_plan, fork_pool
from trainshed.agent.pod import Pod
from trainshed.agent.process import output, processes
from trainshed.forking import import_scan, messages
from trainshed.runtime import failures

WARM_TIMEOUT_S = 120.0  # a cold image on a slow disk takes a minute
FORK_TIMEOUT_S = 10.0

_ERRORS = (OSError, ValueError, asyncio.TimeoutError)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Worker:
    """What a fresh worker would be executed with."""

    argv: list[str]
    command: list[str]  # the part of `argv` that the runner reads
    variables: dict[str, str]
    stdout: int
    stderr: int
    socket: int
    socket_variable: str  # which names it


class Forker:
    """Starts to warm a template at once. Calls `on_warm` when a worker need not wait for it."""

    def __init__(self, pod: Pod, tree: processes.Tree, on_warm: Callable[[], None]) -> None:
        self._pod = pod
        self._tree = tree
        self._template: _Template | None = None
        self._given_up = ""  # the reason, which holds for the life of the pod
        self._said = ""
        self._refusal_file = pod.scratch / "not-forking"
        self._warming = asyncio.create_task(self._warm())
        self._warming.add_done_callback(lambda _: self._call_when_imported(on_warm))

    async def fork(self, program: commands.Program, worker: Worker) -> processes.Child | None:
        """`None` if the worker has to be executed afresh."""
        await asyncio.shield(self._warming)
        try:
            template = await self._template_for(program)
            report = await asyncio.shield(template.report)
            if problem := report.problem or template.misfit(report, worker.variables):
                self._given_up = problem
                raise fork_plan.CannotFork(problem)
        except fork_plan.CannotFork as error:
            self.close()
            self._say(str(error))
            return None
        refusal_file = str(self._refusal_file) if template.plan.guarded else None
        try:
            return await template.fork(worker, refusal_file)
        except _ERRORS as error:
            self.close()  # the next worker gets a new one
            self._say(f"the template did not fork ({failures.headline(error)})")
            return None

    def close(self) -> None:
        if self._template:
            self._template.kill()
            self._template = None

    def _call_when_imported(self, on_warm: Callable[[], None]) -> None:
        if self._template:
            self._template.report.add_done_callback(lambda _: on_warm())
        else:
            on_warm()

    async def _warm(self) -> None:
        # The first attempt meets the same errors, and reports them.
        with contextlib.suppress(fork_plan.CannotFork, errors.PermanentError, OSError):
            await asyncio.to_thread(self._pod.write_files)  # they may be on a slow mount
            await self._template_for(
                commands.resolve(self._pod.job, self._pod.work_dir, os.environ)
            )

    async def _template_for(self, program: commands.Program) -> "_Template":
        if self._refusal_file.exists():
            raise fork_plan.CannotFork()  # the worker has said why
        if self._given_up:
            raise fork_plan.CannotFork(self._given_up)
        pod = self._pod
        try:
            # For each worker: files on a volume can change. Those that have not are cached.
            wanted = await asyncio.to_thread(
                fork_plan.make, pod.job, program, str(pod.work_dir), os.environ
            )
            if not self._template or self._template.plan != wanted or self._template.has_died():
                self.close()
                self._template = _Template(pod, self._tree, wanted)
        except (OSError, ValueError, RecursionError) as error:
            raise fork_plan.CannotFork(
                f"no template could start ({failures.headline(error)})"
            ) from error
        return self._template

    def _say(self, reason: str) -> None:
        if reason and reason != self._said:
            self._said = reason
            log.say(messages.fresh_workers_note(reason))


class _Template:
    def __init__(self, pod: Pod, tree: processes.Tree, wanted: fork_plan.Plan) -> None:
        self.plan = wanted
        self._tree = tree
        self._variables = environment.for_any_attempt(pod, os.environ)
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self._socket, far = socket.socketpair()
            ours.enter_context(self._socket).setblocking(False)
            # A pipe, as a worker has: `sys.stdout` keeps what it learnt of its file.
            reading, writing = os.pipe()
            ours.callback(os.close, reading)
            theirs.callback(os.close, writing)
            setup = messages.Setup(
                socket=theirs.enter_context(far).fileno(),
                modules=list(wanted.modules),
                user_directories=list(wanted.user_directories),
                needs_cuda=pod.job.gpus_per_worker > 0,
            )
            arguments = (
                str(pod.worker_boot),
                messages.TEMPLATE_FLAG,
                messages.encode(setup).decode(),
            )
            self._pid, self._exit_code = tree.spawn(
                [*wanted.interpreter, *arguments],
                self._variables,
                pod.work_dir,
                writing,
                writing,
                [setup.socket],
            )
            ours.pop_all()
        tree.spare(self._pid)
        output.Pump(reading, log.STDERR, b"")
        self._pool = fork_pool.ForkPool(self._socket, pod.job.workers_per_pod)
        self.report = asyncio.create_task(self._receive_report())

    def has_died(self) -> bool:
        """Whether it worked once, and is gone now."""
        return self._exit_code.done() and self.report.done() and not self.report.result().problem

    def misfit(self, report: messages.Report, variables: Mapping[str, str]) -> str | None:
        """Why a fresh worker's imports would have come out otherwise."""
        for package, names in report.variables_read.items():
            for name in names:
                if variables.get(name) != self._variables.get(name):
                    return f"{package} reads {name} when it is imported"
        if file := import_scan.shadowing(report.top_level_names, self.plan.user_directories):
            return f"the program brings its own {file}"
        return None

    async def fork(self, worker: Worker, refusal_file: str | None) -> processes.Child:
        order = messages.Order(
            argv=worker.argv,
            command=worker.command,
            variables=worker.variables,
            socket_variable=worker.socket_variable,
            refusal_file=refusal_file,
        )
        descriptors = [worker.stdout, worker.stderr, worker.socket]
        if connection := self._pool.take():
            with contextlib.suppress(ConnectionError):  # it was killed, or its fork had failed
                return await self._wake(connection, descriptors, order)
        return await self._wake(self._pool.make(), descriptors, order)

    async def _wake(
        self, connection: socket.socket, descriptors: list[int], order: messages.Order
    ) -> processes.Child:
        with connection:
            connection.setblocking(False)
            socket.send_fds(connection, [b"w"], descriptors)
            pid = int(await asyncio.wait_for(_receive_lines(connection, 2), FORK_TIMEOUT_S))
            child = self._tree.adopt(pid)
            # No await from here on: a worker that has its order must be known to its attempt.
            connection.settimeout(FORK_TIMEOUT_S)
            connection.sendall(messages.encode(order))
        return child

    def kill(self) -> None:
        self._pool.close()
        if not self._exit_code.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
        self.report.add_done_callback(lambda _: self._socket.close())

    async def _receive_report(self) -> messages.Report:
        try:
            text = await asyncio.wait_for(_receive_lines(self._socket, 1), WARM_TIMEOUT_S)
            report = messages.Report(**json.loads(text))
        except asyncio.TimeoutError:
            self.kill()
            return messages.Report(problem=f"the template's imports took over {WARM_TIMEOUT_S:g} s")
        except _ERRORS:
            return messages.Report(problem="the template ended during its imports")
        if not report.problem:
            self._pool.stock()
        return report


async def _receive_lines(connection: socket.socket, count: int) -> bytes:
    data = b""
    while data.count(b"\n") < count:
        if not (more := await asyncio.get_running_loop().sock_recv(connection, 64 << 10)):
            raise ConnectionResetError("it has closed its socket")
        data += more
    return data
