"""The timing of steps, on a clock of the test's."""

import types

import pytest

from trainshed.ipc import pace, step_timer, steps
from trainshed.runtime import ranks


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=1000.0)
    clock.monotonic = clock.perf_counter = lambda: clock.now
    for module in (pace, step_timer):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(ranks, "current", lambda: ranks.Ranks(rank=1, size=2))
    monkeypatch.setattr(step_timer, "current", None)
    monkeypatch.setattr(pace, "_this", pace._Sampler())
    monkeypatch.setattr(pace, "make_timer", step_timer.Timer)
    return clock


def train(clock, count, own_s=lambda step: 0.008):
    """Returns how many steps were timed."""
    timed = 0
    for step in range(1, count + 1):
        timed += step_timer.current is not None
        clock.now += own_s(step)
        with step_timer.waiting(), step_timer.waiting():
            clock.now += 0.002
        pace._note_step(1, step)
    return timed


@pytest.mark.parametrize("every", [3, 10, 25, 50])
def test_few_short_steps_are_timed_and_not_just_those_that_log(clock, every):
    timed = train(clock, 5000, lambda step: 0.008 if step % every else 0.02)
    assert 0.75 < timed / (clock.now - 1000) < 1.5
    [told] = pace.latest()
    assert (told.rank, told.own_s, told.wait_s) == pytest.approx((1, 0.008, 0.002))


def test_steps_that_a_device_has_yet_to_take_are_not_waited_for(clock):
    class Lagging(step_timer.Timer):
        def is_ready(self):
            return clock.now > self.marks[-1][2] + 2.5

        def read(self):
            assert self.is_ready()
            return super().read()

    pace.make_timer = Lagging
    train(clock, 40, lambda _: 1)
    assert pace.latest()[0].own_s == pytest.approx(1)


def test_what_follows_the_last_step_leaves_only_so_many_marks(clock, monkeypatch):
    monkeypatch.setattr(step_timer, "MOST_MARKS", 10)
    train(clock, 3)
    timer = step_timer.current
    for _ in range(20):
        with step_timer.waiting():
            clock.now += 1
    timer.end()
    assert (len(timer.marks), timer.read()) == (10, None)


def test_a_call_that_no_longer_fits_warns_and_leaves_the_rank_unjudged(clock, monkeypatch):
    warnings = []
    monkeypatch.setattr(steps, "warn", warnings.append)
    train(clock, 40, lambda _: 1)
    assert pace.latest()[0].role
    pace.make_timer = lambda: clock.no_such_call
    train(clock, 40, lambda _: 1)
    [warning] = warnings
    assert "no_such_call" in warning
    assert not pace.latest()[0].role
