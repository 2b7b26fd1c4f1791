"""One pod's part in a drain: which of its workers get SIGTERM, and whose end is no success."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Sequence

from trainshed.agent import log
from trainshed.agent.process import processes
from trainshed.agent.workers.worker import Worker
from trainshed.protocol.messages import DrainKind

_LOOK_INTERVAL_S = 0.1
# A host that shuts down sends SIGTERM to every process, in no order. Ours may be this much later.
_HOST_SIGNAL_WAIT_S = 1.0

_ANNOUNCEMENTS = {
    "checkpoint": "the workers will stop at their next checkpoint",
    "step": "the workers will save their next step, and stop",
    "notice": "get_preemption_info() will tell the workers",
    "signal": "the program reports no checkpoints, so its workers get SIGTERM",
}


class Draining:
    def __init__(self, workers: Sequence[Worker], on_change: Callable[[], None]) -> None:
        self.begun = False
        self.continued = 0
        self.cut_short = False  # the host's SIGTERM may have made a worker exit with 0
        self._workers = workers
        self._on_change = on_change
        self._kind: DrainKind | None = None
        self._signalled: list[Worker] = []
        self._terminating = asyncio.Event()
        self._looking: asyncio.TimerHandle | None = None

    @property
    def kind(self) -> DrainKind | None:
        if not self._signalled:
            return self._kind
        # Every rank takes part in a checkpoint.
        whole = all(worker.is_running for worker in self._signalled)
        return "both" if self._kind == "checkpoint" and whole else "signal"

    @property
    def signalled(self) -> bool:
        return bool(self._signalled)

    def begin(self, kind: DrainKind) -> None:
        self.begun, self.continued, self._kind = True, 0, kind
        log.say(f"draining: {_ANNOUNCEMENTS[kind]}")
        self._stop_looking()
        if kind == "signal":
            self._look()
        else:
            self._look_soon()
            self._on_change()

    def withdraw(self, generation: int) -> bool:
        """False if a worker here has had SIGTERM meanwhile, or the pod itself has."""
        if self._signalled or self._terminating.is_set():
            return False
        if self.begun:
            log.say("the drain is taken back, and the workers go on")
        self.begun, self.continued, self._kind = False, generation, None
        self._stop_looking()
        self._on_change()
        return True

    def note_termination(self) -> None:
        """A worker without a handler would die of the host's SIGTERM, which shows."""
        self._terminating.set()
        if any(map(_handles_sigterm, self._workers)):
            self.begun = self.cut_short = True

    async def close(self) -> None:
        """Call when the workers are gone. If the host's SIGTERM may be why, wait for our own."""
        self._stop_looking()
        if not self._signalled and any(map(_may_have_had_sigterm, self._workers)):
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._terminating.wait(), _HOST_SIGNAL_WAIT_S)

    def _look_soon(self) -> None:
        """Again and again: a program may install its handler after the drain has begun."""
        for worker in self._workers:
            worker.probe()
        self._looking = asyncio.get_running_loop().call_later(_LOOK_INTERVAL_S, self._look)

    def _look(self) -> None:
        for worker in self._workers:
            if self._is_due_sigterm(worker):
                if self._kind != "signal":
                    log.say(f"draining: rank {worker.rank} handles SIGTERM, and so gets it")
                self._signalled.append(worker)
                worker.terminate()
        self._look_soon()
        self._on_change()

    def _is_due_sigterm(self, worker: Worker) -> bool:
        if worker in self._signalled or self._kind == "step":  # a handler might end it too soon
            return False
        if self._kind == "signal":  # one that ignores it is not told, and may still finish
            return not (worker.channel and processes.ignores(worker.channel.pid, signal.SIGTERM))
        return worker.last_probe.sigterm_handler == "program" and worker.is_running

    def _stop_looking(self) -> None:
        if self._looking:
            self._looking.cancel()


def _handles_sigterm(worker: Worker) -> bool:
    pids = [worker.pid, *(channel.pid for channel in worker.channels)] if worker.is_running else []
    catches = any(processes.catches(pid, signal.SIGTERM) for pid in pids)
    return catches or worker.last_probe.sigterm_handler is not None


def _may_have_had_sigterm(worker: Worker) -> bool:
    if worker.succeeded():
        return worker.last_probe.sigterm_handler is not None
    return worker.exit_code in (-signal.SIGTERM, 128 + signal.SIGTERM)
