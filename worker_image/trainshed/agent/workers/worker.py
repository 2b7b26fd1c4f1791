"""The agent's view of one running worker, or of a launcher that stands for the pod's workers."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable

from trainshed.agent import log
from trainshed.agent.ipc.channel import EXIT_WAIT_S, Channel, any_of
from trainshed.agent.ipc.channels import Channels
from trainshed.agent.launch.spawning import Process
from trainshed.agent.process import output, processes
from trainshed.agent.workers import termination
from trainshed.agent.workers.script_programs import ScriptPrograms
from trainshed.ipc.packets import Kind, Packet, Pattern
from trainshed.ipc.probe import ProbeResult
from trainshed.protocol.messages import Failure
from trainshed.runtime import failures

_RECENT_TRACEBACK_S = 5.0
_OUTPUT_WAIT_S = 2.0


class Worker:
    def __init__(
        self,
        process: Process,
        ranks: range,
        channels: Channels,
        *,
        marked: bool,
        to_server: Callable[[Packet], None],
        on_failure: Callable[[], None],
    ) -> None:
        self.rank = ranks[0]
        self.pid = process.pid
        self._process = process
        self._ranks = ranks
        self._to_server = to_server
        self._on_failure = on_failure
        mark = f"[rank {self.rank}] ".encode() if marked else b""
        self.stdout = output.Pump(process.stdout, log.STDOUT, mark)
        self.stderr = output.Pump(process.stderr, log.STDERR, mark)
        self._failure: Failure | None = None
        self._failed_while_stopping = False
        self._stopping = self._killed = self._terminated = self._told = False
        self._drained = asyncio.Event()
        self._exited = asyncio.Event()
        self._channel: Channel | None = None
        self._caller: Channel | None = None  # the program that has made the latest collective call
        self._script: ScriptPrograms | None = None

        def connect(connection: socket.socket, pid: int) -> Channel:
            channel = channels.add(connection, pid)
            channel.on_call = self._carry
            return channel

        if process.is_script:
            self._script = ScriptPrograms(process.socket, self.pid, self.rank, connect, self._fail)
        else:
            self._channel = connect(process.socket, self.pid)
            self._channel.on_change = self._note
        self._termination = termination.Termination(
            process.pid, lambda: self.channels, self._drained.is_set, self._note_signal
        )
        self._terminating: asyncio.Task[None] | None = None
        self._lingering: asyncio.Task[None] | None = None
        process.exit_code.add_done_callback(lambda code: self._on_process_exit(code.result()))

    @property
    def is_running(self) -> bool:
        return not self._exited.is_set()

    @property
    def exit_code(self) -> int | None:
        return None if self.is_running else self._process.exit_code.result()

    @property
    def channels(self) -> list[Channel]:
        """To its Python programs that are running. A shell script may have none, or several."""
        if self._script:
            return self._script.channels
        return [self._channel] if self._channel and not self._channel.closed.is_set() else []

    @property
    def channel(self) -> Channel | None:
        """To the program that stands for this worker, or that did so last."""
        return self._script.foremost if self._script else self._channel

    @property
    def last_probe(self) -> ProbeResult:
        return channel.last_probe if (channel := self.channel) else ProbeResult()

    def depends_on(self, program: Channel) -> bool:
        """Whether that program's failure would be this worker's."""
        return program is self.channel and not (self._script and self._script.forgives(program))

    def failure(self) -> Failure | None:
        if self._failure is None:
            return None
        failure = failures.with_output(self._failure, self.stderr.tail())
        return None if failure.collateral and self._failed_while_stopping else failure

    def succeeded(self) -> bool:
        exited_cleanly = self._exited.is_set() and self._process.exit_code.result() == 0
        return exited_cleanly and not (self._failure or self._terminated or self._told)

    def send(self, packet: Packet) -> None:
        if packet.fields.get("pattern") == Pattern.NOTICE and packet.parts[0]:
            self._told = True  # it may now end early, which must not read as success
        if self._caller:
            self._caller.send(packet)

    def probe(self) -> None:
        """Renew `last_probe`."""
        for channel in self.channels:
            channel.probe()

    def note_drained(self) -> None:
        self._drained.set()
        self._leave()

    async def wait(self) -> None:
        """Until it has exited, or has nothing left to do in a drain."""
        await any_of([self._exited, self._drained], None)
        if self._terminating:  # a shell's `trap`, or what the program has started, may be at work
            await asyncio.shield(self._terminating)

    def terminate(self) -> None:
        """Send the program SIGTERM. How it ends after that is neither a failure nor a success.

        One that would die of the signal first completes a save that is under way.
        """
        if not (self._exited.is_set() or self._terminating or self._stopping):
            self._terminating = asyncio.create_task(self._termination.drain())

    async def stop(self, faults: dict[int, str], clean_up: Callable[[], Awaitable[None]]) -> None:
        """Kill the worker, once it has nothing to finish or has had its time.

        `faults` says how other ranks have failed. `clean_up` waits for one that is at work.
        """
        self._stopping = True
        if self._terminating:
            self._terminating.cancel()
        if not (self._failure or self._exited.is_set()):
            asked = [channel for channel in self.channels if not channel.failure]
            await asyncio.gather(*(channel.prepare_to_kill(faults) for channel in asked))
            if self._script and (failure := self._script.failure_at_stop()):
                self._fail(failure)
        if self._is_failing():
            await any_of([self._exited], EXIT_WAIT_S)
        if not self._terminating:
            await clean_up()
        if self._terminating:  # the drain's time is over
            await termination.within(
                termination.GRACE_S, self._termination.await_saves(by_files_alone=True)
            )
        elif not self.succeeded():
            await self._termination.stop()
        if not self._exited.is_set():
            # Someone else's SIGKILL, the usual cause of a stop, must not be taken for ours.
            self._killed = processes.is_running(self.pid)
            if self._lingering:
                self._terminated = True
                self._lingering.cancel()
            if self._script:
                self._script.close()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    async def close(self) -> None:
        """Call when the worker and its descendants are gone."""
        await self._exited.wait()
        for pump in (self.stderr, self.stdout):
            await any_of([pump.drained], _OUTPUT_WAIT_S)
        if self._script:
            self._script.close()

    def _is_failing(self) -> bool:
        if self._failure or self.channels:
            return bool(self._failure and not self._failure.collateral)
        # All that another kind of command tells us is what it prints.
        return time.monotonic() - self.stderr.last_traceback_time < _RECENT_TRACEBACK_S

    def _note(self, channel: Channel) -> None:
        if channel.failure:
            self._fail(channel.failure)

    def _note_signal(self) -> None:
        # Or someone else's SIGKILL would pass for our doing.
        if processes.is_running(self.pid) or (self._lingering and self.is_running):
            self._terminated = True

    def _on_process_exit(self, code: int) -> None:
        is_ending = self._stopping or self._terminated
        if code or is_ending or not (self._script and self._script.may_have_work_left()):
            self._on_exit(code)
            return
        self._lingering = asyncio.create_task(self._script.await_work_left())
        self._lingering.add_done_callback(lambda _: self._on_exit(0))

    def _on_exit(self, code: int) -> None:
        if self._channel:
            self._channel.read()
        cause = self._script.failure_at_exit(code) if self._script else None
        self._exited.set()
        if not (self._killed and code == -signal.SIGKILL):
            if cause and self._failure and cause.time == self._failure.time:
                self._failure = cause  # now with the name of its signal
            if cause or code:
                self._fail(cause or failures.from_exit(code, self.rank, time.time()))
        self._note_own_code(code)
        self._leave()

    def _note_own_code(self, code: int) -> None:
        """As in `python train.py || exit 42`. A mere 1 says less than the program's own code."""
        if not self._failure or code <= 1 or self._terminated:
            return
        if not (self._script and self._script.has_failed_since(self._failure)):
            self._failure = dataclasses.replace(self._failure, exit_code=code)

    def _leave(self) -> None:
        failure = self.failure()
        fault = failure.summary if failure and not failure.collateral else None
        fields = {"ranks": [*self._ranks], "succeeded": self.succeeded(), "fault": fault}
        self._to_server(Packet(Kind.LEAVE, fields))

    def _fail(self, failure: Failure) -> None:
        if self._terminating:
            self._terminated = True  # a peer that has had the signal may be the cause
        elif self._failure is None and not self._terminated:
            self._failure = failure
            self._failed_while_stopping = self._stopping
            self._on_failure()

    def _carry(self, caller: Channel, call: Packet) -> None:
        """Carry one of the worker's collective calls to the collective server."""
        self._caller = caller
        if call.kind is Kind.DRAINED:
            self.note_drained()
            return
        if self._terminated and call.fields["pattern"] == Pattern.FINISH:
            self._leave()  # it was cut short, so the others are not to blame
            self.send(Packet(Kind.RESULT, {"pattern": Pattern.FINISH}, [b"cut short"]))
            return
        self._to_server(Packet(Kind.CALL, call.fields | {"rank": self.rank}, call.parts))
