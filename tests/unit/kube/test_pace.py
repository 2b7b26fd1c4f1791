import asyncio

from trainshed_operator.kube import clock, pace
from trainshed_operator.kube.rationing import Ration, Ticket


def new_pace(ration=None):
    return pace.Pace(Ticket(ration or Ration(1, burst=1)))


async def test_a_change_or_progress_during_a_pass_makes_another_due():
    for wake in (pace.Pace.wake, pace.Pace.wake_for_progress):
        job = new_pace()
        job.wake()
        with job.one_pass():
            assert not job.is_due
            wake(job)
        assert job.is_due


async def test_progress_waits_for_its_turn_and_holds_one_place_but_a_change_does_not_wait():
    ration = Ration(5, burst=1)
    first, second, third = (new_pace(ration) for _ in range(3))
    for job in (first, second, third) * 100:
        job.wake_for_progress()
    assert ration.reserve(clock.now()) < clock.now() + 1
    third.wake()
    assert [job.is_due for job in (first, second, third)] == [True, False, True]
    await asyncio.wait_for(second.sleep(None), 10)
    assert second.is_due


def test_a_pass_is_stuck_only_while_neither_a_call_ends_nor_a_hook_runs(monkeypatch):
    job, now, long = new_pace(), 0, pace.STUCK_AFTER_S + 1
    monkeypatch.setattr(clock, "now", lambda: now)
    with job.one_pass():
        now += long
        assert job.is_stuck(now)
        pace.note_progress()
        assert not job.is_stuck(now)
        with job.in_hooks():
            pace.note_progress()
            assert not job.is_stuck(now + long)
        assert job.is_stuck(now + long)
    assert not job.is_stuck(now + long)
