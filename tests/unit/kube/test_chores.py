"""Long chores, and how they keep out of a transition's way."""

import asyncio
import gc
import itertools
import math
import weakref

import prometheus_client
import pytest
from aiohttp import web

from tests.unit.kube.test_watching import until
from trainshed_operator.kube import clock, exposition, pauses, precedence, tasks
from trainshed_operator.kube.precedence import Precedence


@pytest.fixture
def time(monkeypatch):
    """It stands still, but for what a test adds."""
    now = [1000.0]
    monkeypatch.setattr(clock, "now", lambda: now[0])
    return now


async def is_waiting(task):
    await asyncio.wait([task], timeout=0.05)
    return not task.done()


async def test_a_chore_waits_until_just_after_the_last_transition(time):
    subject = Precedence()
    with subject.for_transition():
        with subject.for_transition():
            chore = asyncio.create_task(subject.give_way())
        time[0] += 2 * precedence.LINGER_S
        assert await is_waiting(chore)
    assert await is_waiting(chore)
    time[0] += 2 * precedence.LINGER_S
    await asyncio.wait_for(chore, 10)


async def test_a_list_gives_way_between_pages_but_not_for_ever(time, connect):
    asked = []

    async def answer(request):
        asked.append(request.query.get("continue"))
        metadata = {"resourceVersion": "1", "continue": "more" if len(asked) == 1 else ""}
        return web.json_response({"metadata": metadata, "items": []})

    api = await connect(answer)
    with api.fenced(lambda: True).precedence.for_transition():
        listing = asyncio.create_task(api.list("/api/v1/pods", {}))
        await until(lambda: asked)
        assert await is_waiting(listing)
        assert asked == [None]

        def has_ended():
            time[0] += precedence.LONGEST_WAIT_S
            return listing.done()

        await until(has_ended)
    assert asked == [None, "more"]


class Families:
    def __init__(self, *parts):
        self.parts = parts

    def collect(self):
        for part, (name, kind) in itertools.product(
            self.parts, {"a": "counter", "b": "gauge"}.items()
        ):
            metric = prometheus_client.Metric(name, "Some\nhelp.", kind)
            for text, value in part:
                suffix = "_total" if kind == "counter" else ""
                metric.add_sample(name + suffix, {"z": text, "y": "1"}, value)
            yield metric


async def test_a_scrape_in_parts_reads_as_the_library_renders_the_whole():
    parts = [("plain", 1)], [], [('q"\\\né', 1e21), ("", float("nan"))], [("x", -float("inf"))]
    whole = prometheus_client.generate_latest(Families([each for p in parts for each in p]))
    assert await exposition.render(Families(*parts), Precedence()) == whole


@pytest.mark.parametrize(
    ("added", "too_little", "enough"), [(0, 9_000, 11_000), (1_000_000, 190_000, 210_000)]
)
async def test_old_cycles_are_freed_once_memory_has_grown(monkeypatch, added, too_little, enough):
    class Cycle:
        def __init__(self):
            self.itself = self

    async def grow(by):
        nonlocal blocks
        blocks, seen = blocks + by, len(checks)
        await until(lambda: len(checks) > seen + 5)

    blocks, checks = 350_000, []
    monkeypatch.setattr(pauses, "CHECK_INTERVAL_S", 0)
    monkeypatch.setattr(pauses, "MOST_SHARE_OF_TIME", math.inf)
    monkeypatch.setattr("sys.getallocatedblocks", lambda: checks.append(1) or blocks)
    gc.disable()
    collecting = asyncio.create_task(pauses.collect_forever(Precedence()))
    try:
        await grow(0)
        await grow(added)
        cycle = weakref.ref(Cycle())
        await grow(too_little)
        assert cycle()
        await grow(enough - too_little)
        assert cycle() is None
    finally:
        gc.enable()
        await tasks.cancel(collecting)


async def test_a_long_collection_puts_the_next_off(monkeypatch):
    now, checks, began = 0, [], []

    def collect_for_a_second():
        nonlocal now
        began.append(now)
        now += 1

    monkeypatch.setattr(pauses, "CHECK_INTERVAL_S", 0)
    monkeypatch.setattr(clock, "now", lambda: now)
    monkeypatch.setattr(gc, "collect", collect_for_a_second)
    monkeypatch.setattr(
        "sys.getallocatedblocks", lambda: checks.append(1) or 10_000 * 2 ** len(checks)
    )
    collecting = asyncio.create_task(pauses.collect_forever(Precedence()))
    try:
        await until(lambda: began)
        now, seen = 499, len(checks)
        await until(lambda: len(checks) > seen + 5)
        now = 500
        await until(lambda: len(began) > 1)
    finally:
        await tasks.cancel(collecting)
    assert began == [0, 500]
