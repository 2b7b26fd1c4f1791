"""Answers what the agent asks of a program, and tells it how the program has failed.

An exception can break a job long before it reaches the top of the stack: a `finally` block destroys
the process group, the other ranks fail, and the attempt is stopped. So a thread, which still runs
when the main one sits in a collective, looks for an exception on its way up.
"""

import atexit
import contextlib
import dataclasses
import os
import threading
import time
import traceback
from collections.abc import Callable

from trainshed.ipc import activity, channel, clean_up, metric_log, probe, prober, stacks, steps
from trainshed.ipc.packets import Kind, Packet
from trainshed.protocol.messages import Failure
from trainshed.runtime import background, failures, fates

UNWIND_WAIT_S = 1.0

# Set by a training session, so that programs without one import none of it. The first gets how
# other ranks have failed, and a way to ask for time. The second gets what a script ended with.
before_kill: Callable[[dict[int, str], Callable[[], None]], None] | None = None
at_end: Callable[[BaseException | None], None] | None = None
# Called in the channel's thread, before each answer to a probe.
on_probe: list[Callable[[probe.ProbeResult], object]] = []
# Called before the agent hears that this program fails, exits or turns into another.
before_last_probe: list[Callable[[], object]] = []
is_draining = False


class Control:
    def __init__(self) -> None:
        self.rank = 0
        self.reported: Failure | None = None
        self.pid = os.getpid()
        self._main_thread = threading.main_thread().ident or 0
        self._observer = activity.Observer(self._main_thread)
        self._released = threading.Event()
        self._prober = prober.Prober(self._main_thread)
        self._taken = probe.ProbeResult()
        self._probe_has_failed = False
        channel.handlers |= {
            Kind.PROBE: self._on_probe,
            Kind.STACKS: lambda _: stacks.answer(self._main_thread),
            Kind.ACTIVITY: lambda _: channel.send(
                Kind.ACTIVITY, {"activity": self._observer.look()}
            ),
            Kind.HOLD: self._on_hold,
            Kind.RELEASE: lambda _: self._released.set(),
            Kind.STOP: self._on_stop,
            Kind.DRAIN: _note_drain,
            Kind.CONTINUE: _note_drain,
        }
        atexit.register(self._send_last_probe, is_exiting=True)

    def report(self, failure: Failure) -> None:
        """Tell the agent of this worker's first failure."""
        # The exceptions of a child that the program forked come up through the runner too.
        if os.getpid() == self.pid and not self.reported:
            self.reported = failure
            self._send_last_probe()
            channel.send(Kind.FAILURE, dataclasses.asdict(failure))

    @property
    def has_reported(self) -> bool:
        return self.reported is not None

    def announce_exit(self, code: int) -> None:
        self._send_last_probe(is_exiting=True)
        channel.send(Kind.EXITING, {"code": code})

    def send_position(self) -> None:
        channel.send(Kind.PROBE, dataclasses.asdict(self._take_probe(locate=True)))

    def _send_last_probe(self, *, is_exiting: bool = False) -> None:
        """So that the agent knows whether a handler for SIGTERM may be why this worker exits."""
        if os.getpid() == self.pid:
            for flush in before_last_probe:
                flush()
            steps.flush()
            metric_log.flush()
            channel.send(Kind.PROBE, dataclasses.asdict(self._take_probe(is_last=is_exiting)))

    def _take_probe(self, *, locate: bool = False, is_last: bool = False) -> probe.ProbeResult:
        """The last one stands in for one that fails: the agent asks no more until it has one."""
        try:
            self._taken = self._prober.take(locate=locate, is_last=is_last)
        except Exception:
            if not self._probe_has_failed:
                self._probe_has_failed = True
                with contextlib.suppress(OSError, ValueError):  # stderr may be closed
                    traceback.print_exc()
        return self._taken

    def _on_probe(self, request: Packet) -> None:
        taken = self._take_probe(**request.fields)
        try:
            steps.flush(0)  # this thread must wait for nothing
            metric_log.flush()
            for observe in on_probe:
                observe(taken)
        finally:
            channel.send(Kind.PROBE, dataclasses.asdict(taken))

    def _on_hold(self, request: Packet) -> None:
        released = self._released = threading.Event()

        def hold_reports() -> None:
            if channel.reporting.acquire(timeout=request.fields["timeout_s"]):
                channel.send(Kind.HOLD)
                released.wait()
                channel.reporting.release()

        with contextlib.suppress(RuntimeError):  # a Python that is ending may start no thread
            background.start(hold_reports)

    def _on_stop(self, stop: Packet) -> None:
        self._released.set()
        steps.flush(0)
        metric_log.flush()
        try:
            background.start(lambda: self._prepare_for_kill(stop))
        except RuntimeError:  # as above
            self._prepare_for_kill(stop)

    def _prepare_for_kill(self, stop: Packet) -> None:
        error = clean_up.in_flight(self._main_thread)
        failure = error and failures.from_exception(error, self.rank, time.time())
        if error and failure and not failure.collateral and fates.is_passed_on(error):
            self._ask_for_time()
            # Time to reach the top, or a handler further up.
            time.sleep(UNWIND_WAIT_S)
            if clean_up.in_flight(self._main_thread) is error and fates.is_passed_on(error):
                self.report(failure)
        if before_kill:
            before_kill(dict(stop.fields["faults"]), self._ask_for_time)
        channel.send(Kind.READY)

    def _ask_for_time(self) -> None:
        channel.send(Kind.UNWINDING)


_control: Control | None = None


def start(name: bytes = channel.NO_RUNNER) -> Control:
    """Open this process's channel, once there is an answer to all that may come on it."""
    global _control
    if not (_control and _control.pid == os.getpid()):
        _control = Control()
        if channel.current(name):
            background.start_with_signals_blocked(clean_up.Watcher(_control).run)
    return _control


def _note_drain(packet: Packet) -> None:
    global is_draining
    is_draining = packet.kind is Kind.DRAIN
