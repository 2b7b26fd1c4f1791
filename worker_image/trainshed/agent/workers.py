"""The agent's view of one running worker, or of a launcher that stands for the pod's workers."""

import asyncio
import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable

from trainshed.agent import log, output, processes
from trainshed.agent.relay import Relay
from trainshed.agent.spawning import Process
from trainshed.protocol.messages import Failure
from trainshed.worker import failures
from trainshed.worker.packets import Decoder, Kind, Packet, Pattern
from trainshed.worker.pulse import Pulse

_ANSWER_WAIT_S = 0.25  # runs out only if the worker is frozen or never lets go of the GIL
_EXIT_WAIT_S = 3.0  # for a worker that is failing by itself: its exit code, its `atexit` hooks
_RECENT_TRACEBACK_S = 5.0
_OUTPUT_WAIT_S = 2.0
_GROUP_POLL_S = 0.05
_MAX_FAULTS = 16  # so that they fit in the socket's buffer


class Worker:
    def __init__(
        self,
        process: Process,
        ranks: range,
        *,
        marked: bool,
        to_hub: Callable[[Packet], None],
        on_failure: Callable[[], None],
    ) -> None:
        self.rank = ranks[0]
        self.pid = process.pid
        self.has_pulse = bool(process.control)
        self.pulse = Pulse()
        self._process = process
        self._ranks = ranks
        self._to_hub = to_hub
        self._on_failure = on_failure
        mark = f"[rank {self.rank}] ".encode() if marked else b""
        self.stdout = output.Pump(process.stdout, log.STDOUT, mark)
        self.stderr = output.Pump(process.stderr, log.STDERR, mark)
        self._failure: Failure | None = None
        self._failed_while_stopping = False
        self._stopping = self._killed = self._terminated = self._told = self._probing = False
        self._drained = asyncio.Event()
        self._exited = asyncio.Event()
        self._answered = asyncio.Event()
        self._ready = asyncio.Event()
        self._relay = Relay(process.collective, self._carry) if process.collective else None
        self._decoder = Decoder()
        if process.control:
            process.control.setblocking(False)
            asyncio.get_running_loop().add_reader(process.control, self._read_control)
        process.exit_code.add_done_callback(lambda code: self._on_exit(code.result()))

    @property
    def is_running(self) -> bool:
        return not self._exited.is_set()

    @property
    def exit_code(self) -> int | None:
        return None if self.is_running else self._process.exit_code.result()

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
        if self._relay:
            self._relay.send(packet)

    def probe(self, *, with_stack: bool = False) -> None:
        """Ask for a new `pulse`. Probes do not pile up before a worker that is frozen."""
        if self._process.control and (with_stack or not self._probing):
            self._probing = True
            _send(self._process.control, Packet(Kind.PROBE, {"with_stack": with_stack}))

    async def wait(self) -> None:
        """Until it has exited, or has nothing left to do in a drain."""
        await _any_of([self._exited, self._drained], None)
        # A shell dies of SIGTERM at once, while the program under it is still saving its work.
        under_shell = self._terminated and not self._process.control
        while under_shell and not self._drained.is_set() and self._signal_group(0):
            await asyncio.sleep(_GROUP_POLL_S)

    def terminate(self) -> None:
        """Send SIGTERM. How the worker ends after that is neither a failure nor a success."""
        if self._exited.is_set():
            return
        self._terminated = True
        if self._process.control:
            # Not its data loaders: it may need them to finish the step.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGTERM)
        else:
            self._signal_group(signal.SIGTERM)

    async def stop(self, faults: dict[int, str]) -> None:
        """Kill the worker at once, unless it is failing by itself or has hooks to run.

        `faults` says how other ranks have failed.
        """
        self._stopping = True
        if self._process.control and not self._failure and not self._exited.is_set():
            await self._ask_for_last_words(self._process.control, faults)
        if self._is_failing():
            await _any_of([self._exited], _EXIT_WAIT_S)
        if not self._exited.is_set():
            # Someone else's SIGKILL, the usual cause of a stop, must not be taken for ours.
            found = processes.status(self._process.pid)
            self._killed = bool(found and not found.exiting)
            self._signal_group(signal.SIGKILL)

    async def close(self) -> None:
        """Call when the worker and its descendants are gone."""
        await self._exited.wait()
        for pump in (self.stderr, self.stdout):
            await _any_of([pump.drained], _OUTPUT_WAIT_S)
        if self._relay:
            self._relay.close()
        if self._process.control:
            asyncio.get_running_loop().remove_reader(self._process.control)
            self._process.control.close()

    async def _ask_for_last_words(self, control: socket.socket, faults: dict[int, str]) -> None:
        _send(control, Packet(Kind.STOP, {"faults": [*faults.items()][:_MAX_FAULTS]}))
        await _any_of([self._answered, self._exited], _ANSWER_WAIT_S)
        if self._answered.is_set():
            await _any_of([self._ready, self._exited], _EXIT_WAIT_S)

    def _is_failing(self) -> bool:
        if self._process.control:
            return bool(self._failure and not self._failure.collateral)
        # All that another kind of command tells us is what it prints.
        return time.monotonic() - self.stderr.last_traceback_time < _RECENT_TRACEBACK_S

    def _signal_group(self, number: int) -> bool:
        try:
            os.killpg(self._process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _read_control(self) -> None:
        control = self._process.control
        assert control
        try:
            while data := control.recv(64 << 10):
                for packet in self._decoder.feed(data):
                    self._on_control(packet)
        except BlockingIOError:
            return
        except (OSError, ValueError, TypeError):
            pass  # the program has closed the socket, or written to it by mistake
        asyncio.get_running_loop().remove_reader(control)

    def _on_control(self, packet: Packet) -> None:
        if packet.kind is Kind.PULSE:
            self.pulse, self._probing = Pulse(**packet.fields), False
            return
        self._answered.set()
        if packet.kind is not Kind.UNWINDING:
            self._ready.set()
        if packet.kind is Kind.FAILURE:
            self._fail(Failure(**packet.fields))

    def _on_exit(self, code: int) -> None:
        if self._process.control:
            self._read_control()
        self._exited.set()
        if code != 0 and not (self._killed and code == -signal.SIGKILL):
            self._fail(failures.from_exit(code, self.rank, time.time()))
        self._leave()

    def _leave(self) -> None:
        failure = self.failure()
        fault = failure.summary if failure and not failure.collateral else None
        fields = {"ranks": [*self._ranks], "succeeded": self.succeeded(), "fault": fault}
        self._to_hub(Packet(Kind.LEAVE, fields))

    def _fail(self, failure: Failure) -> None:
        if self._failure is None and not self._terminated:
            self._failure = failure
            self._failed_while_stopping = self._stopping
            self._on_failure()

    def _carry(self, call: Packet) -> None:
        """Carry one of the worker's collective calls to the hub."""
        if call.kind is Kind.DRAINED:
            self._drained.set()
            self._leave()
            return
        if self._terminated and call.fields["pattern"] == Pattern.FINISH:
            self._leave()  # it was cut short, so the others are not to blame
            self.send(Packet(Kind.RESULT, {"pattern": Pattern.FINISH}, [b"cut short"]))
            return
        self._to_hub(Packet(Kind.CALL, call.fields | {"rank": self.rank}, call.parts))


def _send(control: socket.socket, packet: Packet) -> None:
    with contextlib.suppress(OSError):
        control.sendall(b"".join(packet.chunks()))


async def _any_of(events: Iterable[asyncio.Event], timeout_s: float | None) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
