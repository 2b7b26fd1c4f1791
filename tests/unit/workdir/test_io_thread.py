import asyncio
import threading

from trainshed import checkpoints
from trainshed.checkpoints import outages
from trainshed.workdir import io_thread


async def test_a_call_that_hangs_is_told_of_and_still_waited_for(monkeypatch):
    monkeypatch.setattr(io_thread, "SILENCE_S", 0.01)
    told, back = [], threading.Event()
    await io_thread.IoThread(lambda problem: (told.append(problem), back.set())).once(back.wait)
    assert "storage has not answered" in told[0]


async def test_an_outage_is_waited_out_until_nobody_wants_the_result(monkeypatch):
    monkeypatch.setattr(outages, "pause", lambda _: None)
    waiting = asyncio.Event()

    def away():
        raise checkpoints.StorageUnreachableError("Storage is unreachable")

    thread = io_thread.IoThread(lambda _: waiting.set())
    abandoned = asyncio.create_task(thread.through_outages(away))
    await waiting.wait()
    abandoned.cancel()
    ran = []
    await thread.once(lambda: ran.append(True))
    assert ran
