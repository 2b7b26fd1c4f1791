"""The agent's end of one standby: see `standby.process`."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence

from trainshed.agent import log
from trainshed.agent.pod import Pod
from trainshed.agent.process import output, processes
from trainshed.agent.standby import lesson as lessons
from trainshed.agent.standby.lesson import Lesson
from trainshed.launchers import world
from trainshed.protocol.messages import parse_assignment
from trainshed.runtime import attempt_config
from trainshed.standby import handover, setting
from trainshed.standby.handover import Message

IMPORT_TIMEOUT_S = 300.0  # a cold image on a slow disk takes a minute
ANSWER_TIMEOUT_S = 10.0


class Standby:
    """`shared` are the variables that every worker of the pod gets."""

    def __init__(
        self,
        pod: Pod,
        tree: processes.Tree,
        lesson: Lesson,
        shared: Mapping[str, str],
        on_change: Callable[[], None],
    ) -> None:
        self.lesson = lesson
        self.is_ready = self.is_trial = self.has_gone = False
        self.findings: Message | None = None
        self.memory = 0
        self.deadline = 0.0
        self._tree = tree
        self._on_change = on_change
        self._lessons = 0
        self._answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        variables = setting.changed(shared, lesson.variables)
        # An import that reads one is left to the worker. Meanwhile it must reach no attempt.
        variables |= dict.fromkeys(world.NEW_VARIABLES & variables.keys(), "")
        variables[attempt_config.FILE_VARIABLE] = _write_config(pod, lesson)
        self._started = {"variables": variables, "directory": lesson.directory}
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self._socket, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.enter_context(self._socket).setblocking(False)
            # A pipe, as a worker has: `sys.stdout` keeps what it learnt of its file.
            reading, writing = os.pipe()
            ours.callback(os.close, reading)
            theirs.callback(os.close, writing)
            number = theirs.enter_context(far).fileno()
            argv = [*lesson.interpreter, str(pod.worker_boot), "--standby", str(number)]
            self.child = tree.spawn(argv, variables, lesson.directory, writing, writing, [number])
            ours.pop_all()
        tree.spare(self.child.pid)
        output.Pump(reading, log.STDERR, b"")
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    def teach(self, lesson: Lesson, steps: list[object], findings: Message) -> None:
        self.lesson, self.is_ready, self._lessons = lesson, False, self._lessons + 1
        self.deadline = time.monotonic() + IMPORT_TIMEOUT_S
        more = {"steps": steps, "number": self._lessons, "placed": lesson.placed}
        self._send(lesson.record | findings | more | {"command": lesson.command})

    async def offer(self, offer: Message, descriptors: Sequence[int]) -> str:
        """Return why it does not become the worker, or nothing if it does."""
        misfit = "the standby was not ready"
        try:
            if not (self.is_trial or self.has_gone):
                misfit = lessons.first_obstacle(self._started, offer) or await self._ask(
                    offer, descriptors
                )
        finally:
            self.close(kill=bool(misfit))
        return misfit

    def measure(self) -> int:
        """The bytes that it shares with no other process."""
        return int(processes.field(self.child.pid, "RssAnon")[:-2] or 0) << 10

    def close(self, *, kill: bool = True) -> None:
        if kill and not self.child.exit_code.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
        if not self.has_gone:
            self.has_gone = True
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()

    async def _ask(self, offer: Message, descriptors: Sequence[int]) -> str:
        self._tree.claim(self.child.pid)
        changes = setting.changes(self._started["variables"], offer["variables"])  # type: ignore[arg-type]
        self._send(offer | {"changes": changes}, descriptors)
        # One that is still importing answers after its present step, which no worker could spare.
        timeout_s = ANSWER_TIMEOUT_S if self.is_ready else self.deadline - time.monotonic()
        await asyncio.wait([self._answer], timeout=timeout_s)
        return self._answer.result() if self._answer.done() else "the standby did not answer"

    def _send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        with contextlib.suppress(OSError):  # reading notices its end
            handover.send(self._socket, message, descriptors)

    def _read(self) -> None:
        try:
            message, _ = handover.receive(self._socket)
        except BlockingIOError:
            return
        if message is None:
            self.close(kill=not self._answer.done() or bool(self._answer.result()))
        elif "ready" in message:
            self.is_ready = message["ready"] == self._lessons
            self.memory = self.measure()
        else:
            self.is_trial |= "misfit" not in message
            self.findings = message.get("findings")
        if not (self._answer.done() or "ready" in (message or ())):
            self._answer.set_result((message or {}).get("misfit", "the standby was not ready"))
        self._on_change()


def _write_config(pod: Pod, lesson: Lesson) -> str:
    """For our patches, which look at the job. No agent listens beside it."""
    assignment = parse_assignment(lesson.assignment)
    config = attempt_config.AttemptConfig(job=pod.job, attempt=0, assignment=assignment)
    file = pod.scratch / handover.DIRECTORY / "config" / pod.config_file.name
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(".partial")
    partial.write_bytes(dataclasses.replace(config, kept_dir=pod.kept_dir).encode())
    return str(partial.rename(file))
