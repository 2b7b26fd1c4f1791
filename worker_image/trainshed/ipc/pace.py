"""Times a sample of this rank's steps, and sums them up for the operator to compare."""

import collections
import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from trainshed.ipc import channel, sigterm, step_timer, steps
from trainshed.ipc.packets import Kind
from trainshed.ipc.step_timer import Timer, Timing
from trainshed.protocol.pace import Drains, Pace
from trainshed.runtime import ranks

WINDOW_S = 30.0
FIRST_WINDOW_S = 20.0
FEWEST_SAMPLES = 16  # a window is longer if steps are
SAMPLE_INTERVAL_S = 1.0

_SUMMARY_INTERVAL_S = 2.0
_INTERVAL_PER_MARK_S = 0.005  # a mark on a GPU takes about 1/300 of this
_BEST_OF = 5
_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_UNREAD = 4

# None if this step cannot be timed. The integration with torch puts its own here.
make_timer: Callable[[], Timer | None] = Timer


class _Sample(NamedTuple):
    time: float
    step: int
    timing: Timing


class Window:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self._samples = collections.deque[_Sample]()
        self._best_s = math.inf

    def add(self, now: float, step: int, timing: Timing) -> None:
        samples = self._samples
        samples.append(_Sample(now, step, timing))
        while len(samples) > FEWEST_SAMPLES and now - samples[0].time > WINDOW_S:
            samples.popleft()
        if len(samples) >= _BEST_OF:
            latest = _median(samples[~back].timing.own_s for back in range(_BEST_OF))
            self._best_s = min(self._best_s, latest)

    def sum_up(self) -> Pace | None:
        samples = self._samples
        if len(samples) < FEWEST_SAMPLES or samples[-1].time - samples[0].time < FIRST_WINDOW_S:
            return None
        timings = [sample.timing for sample in samples]
        own = sorted(timing.own_s for timing in timings)
        # Three standard deviations of the median's place, whatever the distribution.
        outside = int(len(own) / 2 - 1.5 * math.sqrt(len(own)))
        return Pace(
            rank=self.rank,
            role=collections.Counter(timing.role for timing in timings).most_common(1)[0][0],
            step=samples[-1].step,
            steps=samples[-1].step - samples[0].step + 1,
            own_s=_median(own),
            low_s=own[outside],
            high_s=own[~outside],
            best_s=self._best_s,
            model_s=_median(timing.model_s for timing in timings),
            wait_s=_median(timing.wait_s for timing in timings),
            work=_median(timing.work for timing in timings),
        )


class _Sampler:
    def __init__(self) -> None:
        step_timer.current = None
        self.pace: Pace | None = None
        self.resumes = self.has_failed = False
        self._loop: int | None = None
        self._window = Window(0)
        self._unread = collections.deque[tuple[float, int, Timer]]()  # a GPU lags behind its host
        self._stepped_at = self._step_s = self._summed_at = 0.0
        self._interval_s = SAMPLE_INTERVAL_S

    def note_step(self, loop: int, count: int) -> None:
        now = time.monotonic()
        if timer := step_timer.current:
            step_timer.current = None
            timer.end()
            self._unread.append((now, count, timer))
            self._interval_s = max(SAMPLE_INTERVAL_S, len(timer.marks) * _INTERVAL_PER_MARK_S)
        if loop != self._loop:
            self._loop, self._window = loop, Window(ranks.current().rank)
            self._unread.clear()
        while self._unread and self._unread[0][2].is_ready():
            self._take(*self._unread.popleft())
        if self._is_due(now, count) and (timer := make_timer()):
            timer.begin()
            step_timer.current = timer

    def _is_due(self, now: float, count: int) -> bool:
        """The ranks choose alike, or in a large job some rank's timing would delay every step.

        A fixed stride could always hit the step that logs. Multiples of this ratio have no period.
        """
        gap_s, self._stepped_at = min(now - self._stepped_at, self._interval_s), now
        self._step_s += (gap_s - self._step_s) / 4
        is_chosen = count * _GOLDEN % 1 * self._interval_s <= self._step_s
        is_first = count <= 2 * _BEST_OF  # so as to know early how fast the rank can be
        return (is_chosen or is_first) and len(self._unread) < _MOST_UNREAD

    def _take(self, at: float, count: int, timer: Timer) -> None:
        if timing := timer.read():
            if timer.rank is not None:
                self._window.rank = timer.rank
            role = timing.role and f"{self._loop}-{timing.role}"
            self._window.add(at, count, timing._replace(role=role))
        if at - self._summed_at >= _SUMMARY_INTERVAL_S:
            self._summed_at, self.pace = at, self._window.sum_up() or self.pace


_this = _Sampler()
os.register_at_fork(after_in_child=lambda: _Sampler.__init__(_this))


def install() -> None:
    steps.on_step, steps.paces = _note_step, latest


def _note_step(loop: int, count: int) -> None:
    """The program's loop of that number has ended its `count`th step."""
    if ranks.current().size > 1 and not _this.has_failed:
        try:
            _this.note_step(loop, count)
        except step_timer.MISFITS as error:
            _this.has_failed = True
            _this.pace = _this.pace and dataclasses.replace(_this.pace, role="")
            steps.warn(f"slow ranks cannot be found, since timing a step raised {error!r}")


def note_resuming() -> None:
    """The program has asked for the latest checkpoint, so a restart from one loses nothing."""
    _this.resumes = True


def latest() -> list[Pace]:
    return [dataclasses.replace(_this.pace, drains=_drains())] if _this.pace else []


def _drains() -> Drains | None:
    if Kind.STOP_STEP in channel.handlers:
        return "step"
    if sigterm.handler_owner() == "program":
        return "signal"
    return "checkpoint" if _this.resumes else None


def _median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[len(ordered) // 2]
