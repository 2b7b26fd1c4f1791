"""The agent's end of `worker.under_shell`: it admits a script's Python programs one by one."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import socket
import time
from collections.abc import Callable

from trainshed.agent import log
from trainshed.agent.ipc.channel import Channel, peer_pid
from trainshed.agent.process import processes, scripts
from trainshed.ipc.channel import NO_RUNNER
from trainshed.protocol.messages import Failure
from trainshed.runtime import failures

_ARRIVAL_S = 5.0  # for a program that the script started as it exited
_POLL_S = 0.05


class ScriptPrograms:
    """Calls `on_fatal` with a failure that nothing later in the script can mend."""

    def __init__(
        self,
        script_socket: socket.socket,
        root: int,
        rank: int,
        connect: Callable[[socket.socket, int], Channel],
        on_fatal: Callable[[Failure], None],
    ) -> None:
        self._socket = script_socket
        self._root = root
        self._rank = rank
        self._connect = connect
        self._on_fatal = on_fatal
        self._runs: list[scripts.Run] = []
        self._running: dict[Channel, scripts.Run] = {}
        self._last: Channel | None = None
        self._last_work: scripts.Run | None = None  # that has ended in the foreground
        self._script_exited = False
        script_socket.setblocking(False)
        asyncio.get_running_loop().add_reader(script_socket, self._admit)

    @property
    def channels(self) -> list[Channel]:
        return list(self._running)

    @property
    def foremost(self) -> Channel | None:
        """Not a monitor that the script started earlier, nor a filter that it pipes into."""
        return max(
            reversed(self.channels),
            key=lambda channel: (channel.has_trained, not processes.reads_a_pipe(channel.pid)),
            default=self._last,
        )

    def forgives(self, program: Channel) -> bool:
        """Whether the script provides for the failure of one that has not begun to train."""
        run = self._running.get(program)
        return run is not None and run.handling is not scripts.Handling.NONE and not run.trained

    def may_have_work_left(self) -> bool:
        """Once the script has exited with 0."""
        for channel in self.channels:
            channel.read()
        self._script_exited = True
        return bool(self._work_left(time.monotonic())) or self._expects_arrivals()

    async def await_work_left(self) -> None:
        exited_at = busy_at = time.monotonic()
        named: set[str] = set()
        while True:
            if left := self._work_left(exited_at):
                busy_at = time.monotonic()
            elif time.monotonic() > busy_at + _ARRIVAL_S or not self._expects_arrivals():
                return
            for name in sorted({run.name for run in left} - named):
                named.add(name)
                log.say(f"rank {self._rank} waits for {name}, which its script has left running")
            await asyncio.sleep(_POLL_S)

    def failure_at_exit(self, code: int) -> Failure | None:
        """What the script leaves running has no say from here on."""
        for channel in self.channels:
            channel.read()
        self._on_fatal = lambda _: None
        run = scripts.cause_of_exit(self._runs, code)
        if not (code or run):
            for left in self._running.values():
                log.say(f"rank {self._rank} ends {left.name}, which its script has left running")
        if not (run and run.failure):
            return None
        if run.failure.reason == "Signal" and code > 128:  # a shell's way to name the signal
            return failures.from_exit(128 - code, self._rank, run.failure.time)
        is_script = processes.as_its_script_sees(run.pids[0]) == self._root
        if run.failure.reason == "Signal" and code < 0 and is_script:  # as after `exec`
            return failures.from_exit(code, self._rank, run.failure.time)
        if code or run.is_fatal:
            return run.failure
        summary = f"{run.failure.summary} (in {run.name}, though its script exited with 0)"
        return dataclasses.replace(run.failure, summary=summary)

    def failure_at_stop(self) -> Failure | None:
        """A program's crash may be what has stopped the other ranks, while its script goes on."""
        run = scripts.unforgiven(self._runs)
        return run.failure if run and (run.trained or run is self._runs[-1]) else None

    def has_failed_since(self, failure: Failure) -> bool:
        return any(run.failure and run.failure.time > failure.time for run in self._runs)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
        for channel in self.channels:
            channel.on_change = lambda _: None

    def _work_left(self, exited_at: float) -> list[scripts.Run]:
        for channel, run in self._running.items():
            run.trained = channel.has_trained
        return [
            run
            for run in scripts.left_to_run(self._runs, exited_at, time.monotonic())
            if not run.ended or any(map(processes.is_running, run.pids))
        ]

    def _expects_arrivals(self) -> bool:
        """Whether nothing has trained, and a process still has the other end."""
        if any(run.trained for run in self._runs):
            return False
        try:
            self._socket.send(b"")
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return True

    def _admit(self) -> None:
        try:
            target, descriptors, _, _ = socket.recv_fds(self._socket, 4096, 1)
        except OSError:
            return
        for descriptor in descriptors:
            connection = socket.socket(fileno=descriptor)
            channel = self._connect(connection, peer_pid(connection))
            if target != NO_RUNNER:  # or only its script can tell how it ends
                self._add_run(channel, os.fsdecode(target))
            with contextlib.suppress(OSError):
                connection.send(b"\n")

    def _add_run(self, channel: Channel, name: str) -> None:
        started = processes.as_its_script_sees(channel.pid)
        shells = processes.ancestors(started, self._root)
        handling = scripts.handling_of(name, [processes.script_of(one) for one in shells])
        if not (shells or started == self._root):  # its script has exited already
            handling = scripts.Handling.BACKGROUND
        began, pids = time.monotonic(), [channel.pid, *shells]
        run = scripts.Run(name=name, handling=handling, began=began, pids=pids)
        run.start_order = processes.start_order([started, *shells])
        run.in_background = handling is scripts.Handling.BACKGROUND or self._is_detached(pids)
        run.overtaken = bool(self._last_work and run.was_started_before(self._last_work))
        # A script may run thousands, and those that were neither here nor there tell nothing.
        self._runs = [one for one in self._runs if one.failure or one.trained or not one.ended]
        self._runs.append(run)
        self._running[channel] = run
        channel.on_change = self._note

    def _is_detached(self, pids: list[int]) -> bool:
        """A shell has all that it starts with `&` ignore SIGINT, also within `( ... ) &`."""
        ignoring = [pid for pid in {*pids, self._root} if processes.ignores(pid, signal.SIGINT)]
        return bool(ignoring) and self._root not in ignoring

    def _note(self, channel: Channel) -> None:
        run = self._running[channel]
        run.trained = channel.has_trained
        if channel.failure:
            # What the script does first, such as `pip install`, may go better the next time.
            may_mend = channel.failure.reason.startswith("Entrypoint")
            permanent = channel.failure.permanent and not may_mend
            run.failure = dataclasses.replace(channel.failure, permanent=permanent)
        if channel.closed.is_set():
            del self._running[channel]
            self._last, run.ended = channel, True
            if run.is_foreground_work and not self._script_exited:
                self._last_work = run
                # After `exec`, the program is as old as its script.
                is_script = processes.as_its_script_sees(channel.pid) == self._root
                for other in self._runs:
                    is_earlier = is_script or other.was_started_before(run)
                    other.overtaken |= is_earlier and other is not run
            run.failure = run.failure or self._silent_failure(channel)
        if run.failure and (run.is_fatal or run.failure.permanent):
            self._on_fatal(run.failure)

    def _silent_failure(self, channel: Channel) -> Failure | None:
        if channel.announced_code:
            return failures.from_exit(channel.announced_code, self._rank, time.time())
        # One that still runs has only closed the socket.
        if channel.announced_code == 0 or processes.is_running(channel.pid):
            return None
        summary = failures.UNSEEN_END
        return Failure(rank=self._rank, reason="Signal", summary=summary, time=time.time())
