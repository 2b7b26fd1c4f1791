"""Whether a pod's workers get anywhere and, when they do not, where they are."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from trainshed.agent.diagnostics import stacks
from trainshed.agent.ipc.channel import Channel
from trainshed.agent.ipc.channels import Channels
from trainshed.agent.ipc.progress import PodProgress
from trainshed.agent.ipc.rpc import Router
from trainshed.agent.workers.worker import Worker
from trainshed.ipc.probe import LOCATE_AFTER_S
from trainshed.protocol.messages import QUIET_AFTER_S, Failure
from trainshed.protocol.stalls import RankReport

if TYPE_CHECKING:
    from trainshed.agent.diagnostics.whereabouts import Survey

_SAMPLE_INTERVAL_S = 0.5
_LOOP_SAMPLES = 4  # a counter that grows in this many samples comes from a loop
_LOOP_EXCHANGES = 16  # and so do this many, however fast they came
_FIRST_LOOK_S = LOCATE_AFTER_S + 4 * _SAMPLE_INTERVAL_S
_LOOK_INTERVAL_S = 10.0
_LINE_CHARACTERS = 1000


class Counters(NamedTuple):
    """Totals over a pod's workers."""

    reporting_s: float = 0
    collectives: int = 0  # with sends and receives
    steps: int = 0
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    own_output: int = 0  # it grows when a main thread writes
    last_lines: int = 0  # a hash
    finished: bool = False  # a script goes on after its training
    at_storage: bool = False  # a worker is in a call to storage, and the others may wait for it


class Monitor:
    def __init__(self, on_change: Callable[[], None], rank_offset: int = 0) -> None:
        self.progressed = False
        self.quiet = False
        self.ranks: list[RankReport] = []  # while it has long been quiet, and once it has stopped
        self._on_change = on_change
        self._offset = rank_offset
        self._counters = Counters()
        self._changes = self._collective_changes = 0
        self._last_change = 0.0
        self._said = Counters()  # when output last counted as the program's own
        self._programs: dict[int, Channel] = {}  # by torch's rank, the latest to have had it

    async def watch(
        self,
        workers: Sequence[Worker],
        router: Router,
        progress: PodProgress,
        channels: Channels,
        taker: stacks.StackTaker,
    ) -> None:
        self._last_change, looked_at = time.monotonic(), -math.inf
        while True:
            for worker in workers:
                worker.probe()
            # One that no runner runs has progress too.
            self._note_programs(channels)
            for program in (
                *router.programs.values(),
                *progress.stepping,
                *self._programs.values(),
            ):
                program.probe()
            await asyncio.sleep(_SAMPLE_INTERVAL_S)
            now = time.monotonic()
            self.note(self._read_counters(workers, router, progress), now)
            # Ever more seldom: a program that is merely busy is somewhere else each time.
            quiet_s = now - self._last_change
            gaps_s = [program.last_probe.rest_s for program in self._programs.values()]
            gaps_s += [_LOOK_INTERVAL_S, quiet_s / 4] if self.ranks else []
            if quiet_s < _FIRST_LOOK_S:
                self.ranks = []
            elif now - looked_at >= max(gaps_s, default=0):
                self.ranks, looked_at = await self._survey(workers, taker).look(), now
            self._on_change()  # also for the times, which so travel together

    def note(self, counters: Counters, now: float) -> None:
        last = self._counters
        self._collective_changes += counters.collectives != last.collectives
        trained = (counters.reporting_s, counters.collectives, counters.steps) != (
            last.reporting_s,
            last.collectives,
            last.steps,
        )
        # A heartbeat prints on through a hang. So where there are better signs, output counts only
        # if it comes from a main thread, and is more than one line over and over.
        in_step = counters.collectives >= _LOOP_EXCHANGES or (
            counters.collectives and self._collective_changes >= _LOOP_SAMPLES
        )
        has_better = (counters.reporting_s or in_step) and not counters.finished
        said = self._said
        is_news = counters.own_output != said.own_output and counters.last_lines != said.last_lines
        has_changed = (
            counters._replace(at_storage=last.at_storage, own_output=last.own_output) != last
        )
        if trained or is_news:
            self._said = counters
        if counters.at_storage or last.at_storage:
            self._last_change = now
        if trained or (is_news if has_better else has_changed):
            self._changes += 1
            self._last_change = now
            # A warning or two on stderr is what imports leave, long before training.
            self.progressed |= (
                trained or bool(counters.stdout_bytes) or self._changes >= _LOOP_SAMPLES
            )
        self._counters, self.quiet = counters, now - self._last_change >= QUIET_AFTER_S

    async def note_stop(
        self, workers: Sequence[Worker], channels: Channels, taker: stacks.StackTaker, *, hung: bool
    ) -> Failure | None:
        """Take the evidence before the workers are killed. If they are `hung`, log every stack."""
        self._note_programs(channels)
        survey, failure = self._survey(workers, taker), None
        if hung and any(worker.is_running for worker in workers):
            self.ranks, failure = await survey.look_at_hang()
        else:
            self.ranks = await survey.look_last(is_quiet=self.quiet)
        return failure

    def _survey(self, workers: Sequence[Worker], taker: stacks.StackTaker) -> "Survey":
        from trainshed.agent.diagnostics import whereabouts  # noqa: PLC0415 (seldom needed)

        return whereabouts.Survey(workers, self._programs, taker, self._offset)

    def _note_programs(self, channels: Channels) -> None:
        for program in channels.open:
            if (rank := program.last_probe.rank) is not None:
                self._programs[rank] = program

    def _read_counters(
        self, workers: Sequence[Worker], router: Router, progress: PodProgress
    ) -> Counters:
        programs = {*self._programs.values(), *filter(None, (one.channel for one in workers))}
        pumps = [pump for worker in workers for pump in (worker.stdout, worker.stderr)]
        ends = (pump.tail()[-_LINE_CHARACTERS:].rstrip().splitlines()[-1:] for pump in pumps)
        has_ended = bool(self._programs) and all(
            one.closed.is_set() for one in self._programs.values()
        )
        return Counters(
            reporting_s=sum(times.report_s for times in progress.worker_times),
            collectives=sum(program.last_probe.exchanges for program in programs),
            steps=steps.count if (steps := progress.steps) else 0,
            stdout_bytes=sum(worker.stdout.byte_count for worker in workers),
            stderr_bytes=sum(worker.stderr.byte_count for worker in workers),
            own_output=sum(program.last_probe.own_output for program in programs),
            last_lines=hash(tuple(map(tuple, ends))),
            finished=router.has_finished or has_ended,
            at_storage=progress.is_at_storage,
        )
