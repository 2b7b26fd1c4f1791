"""The time of steps and of saves, on a clock that the test moves."""

import threading
import types

import pytest

from trainshed.ipc import saves, steps


class Program:
    def __init__(self):
        self.now, self.loop = 1000.0, steps.Loop("optimizer", 0)

    def step(self, seconds):
        self.now += seconds
        self.loop.tick(self.loop.step + 1)

    def save(self, seconds):
        with steps.saving():
            self.now += seconds


@pytest.fixture
def program(monkeypatch):
    made = Program()
    monkeypatch.setattr(steps, "_this", steps._Program())
    for module in (steps, saves):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(time=lambda: made.now))
    return made


def test_a_save_after_every_step_is_no_part_of_it(program):
    for _ in range(100):
        program.step(1)
        program.save(3)
    assert (program.loop.seconds(), steps._this.stopwatch.saves.seconds) == (100, 300)


def test_only_what_holds_up_the_steps_is_a_save_and_it_counts_once(program):
    program.save(50)  # while it starts up
    program.step(1)
    program.save(1)
    program.step(1)
    with steps.saving():
        program.save(2)
    program.save(4)
    ended_at = program.now
    background = threading.Thread(target=program.save, args=[100])
    background.start()
    background.join()
    assert steps._this.stopwatch.saves == saves.Saves(seconds=7, latest_s=6, ended_at=ended_at)


def test_many_brief_saves_after_the_last_step_are_told_in_few_messages(program, monkeypatch):
    told = []
    monkeypatch.setattr(steps, "flush", lambda: told.append(steps._this.stopwatch.saves.seconds))
    program.step(1)
    for _ in range(1024):  # as of a feature for each sample
        program.save(1 / 1024)
    assert len(told) <= 20
    assert told[-1] > 0.95


def test_steps_follow_a_lasting_change_of_pace_but_never_an_evaluation(program):
    for number in range(1, 200):
        program.step(1 + 500 * (number % 11 == 0))
        assert program.loop.seconds() == (number if number > 1 else 0)
    for _ in range(100):
        program.step(2)
    assert program.loop.seconds() == pytest.approx(199 + 200, abs=16)
