import asyncio

from trainshed.protocol.pacing import Allowance
from trainshed_operator.kube.reconcile.work_queue import WorkQueue
from trainshed_operator.runtime import clock


async def test_a_change_or_progress_during_a_pass_makes_another_due():
    for wake in (WorkQueue.wake, WorkQueue.wake_for_progress):
        job = WorkQueue(Allowance(1, burst=1, now=clock.now()))
        job.wake()
        with job.one_pass():
            assert not job.is_due
            wake(job)
        assert job.is_due


async def test_progress_waits_for_its_turn_and_holds_one_place_but_a_change_does_not_wait():
    limit = Allowance(5, burst=1, now=clock.now())
    first, second, third = (WorkQueue(limit) for _ in range(3))
    for job in (first, second, third) * 100:
        job.wake_for_progress()
    assert limit.spend(1, clock.now()) < 1
    third.wake()
    assert [job.is_due for job in (first, second, third)] == [True, False, True]
    await asyncio.wait_for(second.sleep(None), 10)
    assert second.is_due


async def test_one_token_pays_for_one_pass_and_its_write():
    job = WorkQueue(Allowance(1 / 3600, burst=1, now=clock.now()))
    job.wake_for_progress()
    with job.one_pass():
        assert job.may_write_progress()
    with job.one_pass():
        assert not job.may_write_progress()
