"""Whether a pod's workers get anywhere and, once the operator calls them hung, where they are."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainshed.agent import log, processes, stack_signal, stacks
from trainshed.agent.post import PostOffice
from trainshed.agent.workers import Worker
from trainshed.protocol.messages import QUIET_AFTER_S, Failure
from trainshed.worker import failures
from trainshed.worker.stacks import LOG, LOG_SIGNAL

_SAMPLE_INTERVAL_S = 0.5
_HABIT = 4  # a sign that shows in this many samples comes from a loop
# No pod kills its workers sooner, or the others' would leave their collectives before being seen.
_INQUEST_S = 1.0
_LATE_STACK_S = 0.25  # for a process that was frozen, or did not answer, to log its stack


class Signs(NamedTuple):
    """Totals over a pod's workers."""

    reporting_s: float = 0
    collectives: int = 0
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    finished: bool = False  # a script goes on after its training
    at_storage: bool = False  # a worker is in a call to storage, and the others may wait for it


class Monitor:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.progressed = False
        self.quiet = False
        self._on_change = on_change
        self._signs = Signs()
        self._changes = self._collective_changes = 0
        self._last_change = 0.0

    async def watch(self, workers: Sequence[Worker], post: PostOffice) -> None:
        self._last_change = time.monotonic()
        while True:
            for worker in workers:
                worker.probe()
            await asyncio.sleep(_SAMPLE_INTERVAL_S)
            self.note(_read_signs(workers, post), time.monotonic())

    def note(self, signs: Signs, now: float) -> None:
        before, last = (self.progressed, self.quiet), self._signs
        self._collective_changes += signs.collectives != last.collectives
        trained = (signs.reporting_s, signs.collectives) != (last.reporting_s, last.collectives)
        # A heartbeat thread prints on through a hang, so output counts only for want of better.
        in_step = signs.collectives and self._collective_changes >= _HABIT
        has_better = (signs.reporting_s or in_step) and not signs.finished
        if signs.at_storage or last.at_storage:
            self._last_change = now
        if trained or (signs._replace(at_storage=last.at_storage) != last and not has_better):
            self._changes += 1
            self._last_change = now
            # A warning or two on stderr is what imports leave, long before training.
            self.progressed |= trained or bool(signs.stdout_bytes) or self._changes >= _HABIT
        self._signs, self.quiet = signs, now - self._last_change >= QUIET_AFTER_S
        if (self.progressed, self.quiet) != before:
            self._on_change()


def _read_signs(workers: Sequence[Worker], post: PostOffice) -> Signs:
    return Signs(
        reporting_s=sum(times.report_s for times in post.worker_times),
        collectives=sum(worker.pulse.torch_collectives for worker in workers),
        stdout_bytes=sum(worker.stdout.byte_count for worker in workers),
        stderr_bytes=sum(worker.stderr.byte_count for worker in workers),
        finished=post.has_finished,
        at_storage=post.is_at_storage,
    )


async def hold_inquest(workers: Sequence[Worker], tree: processes.Tree) -> Failure | None:
    """Log every Python stack, and return this pod's likeliest culprit."""
    log.say("no rank has made progress within hangTimeoutS; the Python stacks follow")
    found = list(filter(None, map(processes.status, tree.descendants())))
    frozen = [process for process in found if process.state in "Tt"]
    for worker in workers:
        worker.probe(with_stack=True)
    # A fork has the signal's handler, but no thread to ask.
    pythons = {one.pid: stacks.find(one.pid) for one in found}
    pythons = {pid: one for pid, one in pythons.items() if processes.catches(pid, LOG_SIGNAL)}
    answered = {pid: _answered_bytes(python) for pid, python in pythons.items()}
    for python in filter(None, pythons.values()):
        python.ask(LOG)
    await asyncio.sleep(_INQUEST_S)
    sessions = {process.session for process in frozen}
    suspects = [_describe(w, w.pid in sessions) for w in workers if w.is_running]
    # Before the thaw, so that a frozen worker logs where it froze.
    silent = [(pid, one) for pid, one in pythons.items() if _answered_bytes(one) == answered[pid]]
    await asyncio.gather(*(asyncio.to_thread(_signal_for_stack, *one) for one in silent))
    for process in frozen:
        processes.send(process.pid, signal.SIGCONT)
    await asyncio.sleep(_LATE_STACK_S)  # in every pod: a peer's death would move the late ones on
    return min(suspects, key=lambda one: (one.collateral, one.collectives), default=None)


def _describe(worker: Worker, frozen: bool) -> Failure:
    last = worker.pulse
    if frozen:
        summary = "hung: one of its processes was stopped by a signal or a debugger"
    elif last.stack:
        summary = f"hung at {last.place}"
    elif worker.lines:
        summary = "hung, and does not answer: it may be in native code that holds the GIL"
    else:
        summary = "hung, or waited for a rank that did: see the stacks in the pods' logs"
    return Failure(
        rank=worker.rank,
        reason="Hang",
        summary=summary,
        detail=last.stack or failures.as_detail(worker.stderr.tail()),
        time=time.time(),
        collateral=last.in_collective and not frozen,
        collectives=-1 if frozen else last.shared_collectives,
    )


def _answered_bytes(python: stacks.Python | None) -> int:
    with contextlib.suppress(OSError):
        return os.path.getsize(python.answers) if python else 0
    return 0


def _signal_for_stack(pid: int, python: stacks.Python | None) -> None:
    for thread in stack_signal.threads_in_native_code(pid, python.poke if python else None):
        stack_signal.send(pid, thread, LOG_SIGNAL)
