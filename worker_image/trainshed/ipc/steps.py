"""A program's training steps, for the status. Every rank may call these.

A step only notes the time. What is known leaves with the answer to the agent's next probe.
"""

import contextlib
import dataclasses
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trainshed.ipc import channel, saves
from trainshed.ipc.packets import Kind
from trainshed.protocol import redaction
from trainshed.protocol.pace import Pace
from trainshed.protocol.steps import MAX_WARNINGS, Saved, Source, Steps
from trainshed.runtime import attempt_config, ranks

_WINDOW = 16  # steps that share a median, which must follow the pace when a rank turns slow
_MAX_METRICS = 32
_SAVE_INTERVAL_S = 0.5
_BRIEF_SAVE_S = 0.05

# Set by `ipc.pace`, so that the agent imports none of that. A step has a loop's number and count.
on_step: Callable[[int, int], None] = lambda *_: None  # noqa: E731
paces: Callable[[], list[Pace]] = list


class Loop:
    def __init__(self, source: Source, start: int | None, total: int | None = None) -> None:
        self.source, self.start, self.total = source, start, total
        self.step = start or 0
        self.saved: int | None = None
        self.count = 0
        self.first_at = self.last_at = 0.0
        self._saves_s = self._held_s = 0.0  # the program's at the last step; those within gaps
        self._window: tuple[float, list[float]] = 0.0, []  # the seconds before it, and its gaps

    def tick(self, step: int) -> None:
        now, (earlier_s, gaps) = time.time(), self._window
        _this.stopwatch.note_step()
        saves_s = _this.stopwatch.saves.seconds
        held_s, self._saves_s = saves_s - self._saves_s, saves_s
        if self.count:
            gaps.append(now - self.last_at - held_s)
            self._held_s += held_s
        else:
            self.first_at = now
        if len(gaps) == 2 * _WINDOW:  # half stay, or one long gap could be its own median
            self._window = earlier_s + _WINDOW * _median(gaps[:_WINDOW]), gaps[_WINDOW:]
        self.step, self.last_at = step, now
        self.count += 1
        if self is _this.loop:
            on_step(_this.loops, self.count)

    def seconds(self) -> float:
        """The first step has no gap of its own, and is taken to be like the others."""
        count, (earlier_s, gaps) = self.count, self._window
        if count < 2:
            return 0.0
        span_s = self.last_at - self.first_at - self._held_s
        usual_s = min(earlier_s + len(gaps) * _median(gaps), span_s)
        return max(usual_s, 0) * count / (count - 1)


class _Program:
    def __init__(self) -> None:
        self.loop: Loop | None = None
        self.in_call = False
        self.facts: dict[str, Any] = {}  # fields of `Steps`
        self.metrics: dict[str, object] = {}
        self.warnings: list[str] = []
        self.count, self.seconds, self.first_at, self.last_at = 0, 0.0, 0.0, 0.0  # before `loop`
        self.loops = 0
        self.stopwatch, self.told_saves_s = saves.Stopwatch(), 0.0
        self.sent, self.saved_at = Steps(), 0.0
        self.sending = threading.RLock()  # or an older state could arrive last


_this = _Program()
os.register_at_fork(after_in_child=lambda: _Program.__init__(_this))


def begin(step: int, total: int | None, resumed_from: str | None) -> None:
    """A training call starts from `step`. Until `end`, the adapter counts the steps."""
    _this.in_call = True
    _this.facts["has_optimizer"] = True
    if resumed_from:
        _this.facts["resumed_from"] = _real(resumed_from)
    follow(Loop("adapter", step, total))


def note_step(step: int) -> None:
    if loop := _this.loop:
        loop.tick(step)
        if loop.count == 1:
            flush()


def end() -> None:
    _this.in_call = False
    flush()


def note_metrics(metrics: Mapping[str, object]) -> None:
    """They are merged with the earlier ones. Values are plain numbers or text, never tensors."""
    merged = {**_this.metrics, **metrics}
    if len(merged) > _MAX_METRICS:
        names = sorted(merged, key=lambda name: ("loss" not in str(name), name not in metrics))
        merged = {name: merged[name] for name in names[:_MAX_METRICS]}
    _this.metrics = merged


def note_checkpoint(path: str) -> None:
    """It is whole, and a restart would resume from it."""
    if loop := _this.loop:
        loop.saved = loop.step
    step = loop.step if loop else 0
    note(checkpoint=Saved(path=_real(path), step=step, metrics=_as_text(_this.metrics)))


def note_best_checkpoint(path: str, metrics: Mapping[str, object]) -> None:
    note(best_checkpoint=Saved(path=_real(path), metrics=_as_text(metrics)))


def warn(text: str) -> None:
    """What the status must say of a library: a version is untested, or a hook does not fit.

    It opens no channel, since a standby calls this before it has an attempt.
    """
    if text not in _this.warnings and len(_this.warnings) < MAX_WARNINGS:
        _this.warnings.append(text)


def note_report(count: int) -> None:
    if not _this.facts.get("has_optimizer"):
        if not _this.loop:
            follow(Loop("report", count - 1))
        note_step(count)


def note_save() -> None:
    """The program seems to save its state. An adapter knows better."""
    if (loop := _this.loop) and loop.saved != loop.step and not _this.in_call:
        loop.saved = loop.step
        if abs(loop.last_at - _this.saved_at) > _SAVE_INTERVAL_S:  # it may do so at every step
            _this.saved_at = loop.last_at
            flush()


@contextlib.contextmanager
def saving() -> Iterator[None]:
    """The time within is a save's, and no step's."""
    with _this.stopwatch.running():
        yield
    seconds = _this.stopwatch.saves.seconds
    if seconds - _this.told_saves_s > _BRIEF_SAVE_S:  # a drain may end with it
        _this.told_saves_s = seconds
        flush()


def note(**facts: Any) -> None:
    """Set fields of `Steps`, and tell the agent at once."""
    if any(_this.facts.get(name) != value for name, value in facts.items()):
        _this.facts.update(facts)
        flush()


def is_in_call() -> bool:
    return _this.in_call


def current() -> Loop | None:
    return _this.loop


def follow(loop: Loop, weights: str = "") -> None:
    """From now on the program's steps are this loop's."""
    with _this.sending:
        if (last := _this.loop) and last.count:
            _this.count += last.count
            _this.seconds += last.seconds()
            _this.first_at, _this.last_at = _this.first_at or last.first_at, last.last_at
        _this.loop = loop
        _this.loops += 1
        key = f"{_hash(sys.argv[:1])}-{_hash(sys.argv[1:])}-{_this.loops}"
        _this.facts.update(loop=key, weights=weights)
    flush()


def flush(timeout_s: float = 1) -> None:
    """Tell the agent, if anything has changed."""
    if not (_this.facts or _this.warnings) or not _this.sending.acquire(timeout=timeout_s):
        return
    try:
        if (steps := _snapshot()) != _this.sent:
            _this.sent = steps
            channel.send(Kind.STEPS, dataclasses.asdict(steps))
    finally:
        _this.sending.release()


def _snapshot() -> Steps:
    config, place, loop = attempt_config.current(), ranks.current(), _this.loop
    told = Steps(warnings=list(_this.warnings), paces=paces())
    if place.local_rank or not config:
        return told
    told = dataclasses.replace(told, leads=place.rank == 0, **_this.facts)
    if not loop:
        return told
    seconds, taken = loop.seconds(), max(loop.step - (loop.start or 0), 1)
    span_s = (loop.last_at - loop.first_at) * loop.count / max(loop.count - 1, 1)
    return dataclasses.replace(
        told,
        count=_this.count + loop.count,
        seconds=_this.seconds + seconds,
        first_at=_this.first_at or loop.first_at,
        last_at=loop.last_at or _this.last_at,
        saves=_this.stopwatch.saves,
        source=loop.source,
        start=loop.start,
        step=loop.step,
        total=loop.total,
        saved=loop.saved,
        step_s=seconds / taken,
        period_s=span_s / taken,
        metrics=_as_text(_this.metrics),
        kept_dir=config.kept_dir and _real(config.kept_dir),
    )


def _as_text(metrics: Mapping[str, object]) -> dict[str, str]:
    def short(value: object) -> str:
        # Before the cut: a password that has lost the `@` after it no longer looks like one.
        text = redaction.without_credentials(str(value)[:2048])
        return text if len(text) <= 64 else f"{text[:61]}..."

    return {short(name): short(metrics[name]) for name in list(metrics)[:_MAX_METRICS]}


def _real(path: str) -> str:
    return path if "://" in path else os.path.realpath(path)


def _hash(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):x}"


def _median(values: list[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[~(len(ordered) // 2)]) / 2
