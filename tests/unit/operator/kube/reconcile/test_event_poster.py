import asyncio
import dataclasses

from aiohttp import web

from tests.unit.operator.controller.world import started
from tests.unit.operator.kube.watch.test_watches import until
from trainshed_operator.callbacks.events import Event
from trainshed_operator.kube.reconcile.event_poster import EventPoster
from trainshed_operator.runtime import tasks


async def test_jobs_events_are_posted_side_by_side_and_each_jobs_in_order(connect):
    posted, released = [], asyncio.Event()

    async def answer(request):
        body = await request.json()
        posted.append((body["involvedObject"]["uid"], body["reason"]))
        await released.wait()
        return web.json_response(body)

    poster, job = EventPoster(await connect(answer)), started().job
    uids, reasons = [f"uid-{number}" for number in range(40)], ["First", "Second", "Third"]
    for reason in reasons:
        for uid in uids:
            poster.post(Event(dataclasses.replace(job, uid=uid), reason, "", warning=False))
    running = asyncio.create_task(poster.run())
    await until(lambda: len(posted) > 1)
    released.set()
    await until(lambda: len(posted) == 120)
    await tasks.cancel(running)
    for uid in uids:
        assert [reason for whose, reason in posted if whose == uid] == reasons
