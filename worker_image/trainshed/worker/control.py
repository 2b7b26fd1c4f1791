"""The worker's side of its control socket: it reports failure, and answers before it is killed.

An exception can break a job long before it reaches the top of the stack: a `finally` block destroys
the process group, the other ranks fail, and the attempt is stopped. So a thread, which still runs
when the main one sits in a collective, looks for an exception on its way up.
"""

import ast
import atexit
import contextlib
import dataclasses
import linecache
import os
import sys
import threading
import time
from collections.abc import Callable

from trainshed.protocol.messages import Failure
from trainshed.worker import background, channel, failures, packets, pulse, stance

UNWIND_WAIT_S = 1.0

# Set by a training session, so that programs without one import none of it. The first gets how
# other ranks have failed, and a way to ask for time. The second gets what a script ended with.
before_kill: Callable[[dict[int, str], Callable[[], None]], None] | None = None
at_end: Callable[[BaseException | None], None] | None = None


class Control:
    """`on_training` is called in its thread, whenever it finds the program training."""

    def __init__(self, rank: int, on_training: Callable[[], object]) -> None:
        self._rank = rank
        self._on_training = on_training
        self._pid = os.getpid()
        self._main_thread = threading.get_ident()
        self._observer = stance.Observer(self._main_thread)
        self.has_reported = False
        self._sending = threading.RLock()
        self._channel = channel.inherited(channel.CONTROL_VARIABLE)
        background.start_deaf(self._answer)
        atexit.register(self._send_last_pulse)

    def report(self, failure: Failure) -> None:
        """Tell the agent of this worker's first failure."""
        # The exceptions of a child that the program forked come up through the runner too.
        if os.getpid() == self._pid and not self.has_reported:
            self.has_reported = True
            self._send_pulse()
            self._send(packets.Packet(packets.Kind.FAILURE, dataclasses.asdict(failure)))

    def _send_last_pulse(self) -> None:
        """So that the agent knows whether a handler for SIGTERM may be why this worker exits."""
        if os.getpid() == self._pid:
            self._send_pulse()

    def say_goodbye(self, code: int) -> None:
        self._send_last_pulse()
        self._send(packets.Packet(packets.Kind.GOODBYE, {"code": code}))

    def _send_pulse(self, *, with_stack: bool = False) -> pulse.Pulse:
        taken = pulse.take(self._main_thread if with_stack else None)
        self._send(packets.Packet(packets.Kind.PULSE, dataclasses.asdict(taken)))
        return taken

    def _send(self, packet: packets.Packet) -> None:
        if self._channel:
            with self._sending, contextlib.suppress(OSError):  # the exit code still tells
                self._channel.send(packet)

    def _answer(self) -> None:
        if not self._channel:
            return
        with contextlib.suppress(OSError):
            while True:
                packet = self._channel.receive()
                if packet.kind is packets.Kind.HOLD:
                    packet = self._hold_reports(self._channel, packet)
                if packet.kind is packets.Kind.STOP:
                    self._say_last_words(packet)
                elif packet.kind is packets.Kind.STANCE:
                    self._send(packets.Packet(packet.kind, {"stance": self._observer.look()}))
                elif self._send_pulse(with_stack=packet.fields["with_stack"]).trains:
                    self._on_training()

    def _hold_reports(self, agent: channel.Channel, request: packets.Packet) -> packets.Packet:
        """Return the packet that ends it."""
        if not channel.reporting.acquire(timeout=request.fields["timeout_s"]):
            return agent.receive()
        try:
            self._send(request)
            return agent.receive()
        finally:
            channel.reporting.release()

    def _say_last_words(self, stop: packets.Packet) -> None:
        error = self._exception_in_flight()
        failure = error and failures.from_exception(error, self._rank, time.time())
        if error and failure and not failure.collateral and not _is_being_handled(error):
            self._ask_for_time()
            # Time to reach the top, or a handler further up.
            time.sleep(UNWIND_WAIT_S)
            if self._exception_in_flight() is error and not _is_being_handled(error):
                self.report(failure)
        if before_kill:
            before_kill(dict(stop.fields["faults"]), self._ask_for_time)
        self._send(packets.Packet(packets.Kind.READY))

    def _ask_for_time(self) -> None:
        self._send(packets.Packet(packets.Kind.UNWINDING))

    def _exception_in_flight(self) -> BaseException | None:
        found: object = sys._current_exceptions().get(self._main_thread)  # type: ignore[attr-defined,unused-ignore]
        error = found[1] if isinstance(found, tuple) else found  # a tuple before Python 3.12
        return error if isinstance(error, BaseException) else None


def _is_being_handled(error: BaseException) -> bool:
    """Whether `error` has reached an `except` block that will swallow it. In doubt, it has."""
    if error.__traceback__ is None:
        return True
    frame = error.__traceback__.tb_frame
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except (SyntaxError, ValueError):
        return True
    return not tree.body or any(
        isinstance(node, ast.ExceptHandler)
        and node.lineno <= (frame.f_lineno or 0) <= (node.end_lineno or 0)
        and not isinstance(node.body[-1], ast.Raise)
        for node in ast.walk(tree)
    )
