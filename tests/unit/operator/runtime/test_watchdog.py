import asyncio

from trainshed_operator.runtime import clock, watchdog


def test_a_pass_is_stuck_only_while_neither_a_call_ends_nor_a_hook_runs(monkeypatch):
    job, now, long = watchdog.Watchdog(), 0, watchdog.STUCK_AFTER_S + 1
    monkeypatch.setattr(clock, "now", lambda: now)
    with job.running():
        now += long
        assert job.is_stuck(now)
        watchdog.reset()
        assert not job.is_stuck(now)
        with job.paused():
            watchdog.reset()
            assert not job.is_stuck(now + long)
        assert job.is_stuck(now + long)
        assert not job.is_stuck(now)
    assert not job.is_stuck(now + long)


async def test_a_call_in_another_task_counts_for_the_pass_that_began_it(monkeypatch):
    job, later = watchdog.Watchdog(), clock.now() + 2 * watchdog.STUCK_AFTER_S

    async def call():
        monkeypatch.setattr(clock, "now", lambda: later)
        watchdog.reset()

    with job.running():
        await asyncio.gather(call())
        assert not job.is_stuck(later)
