"""The API client, against a server on loopback."""

import asyncio

import pytest
from aiohttp import web

from trainshed_operator.kube.api import call_limits
from trainshed_operator.kube.api.client import ApiError, NotLeaderError


async def test_writes_that_waited_for_their_turn_are_not_sent_once_the_term_is_over(connect):
    arrived, over = [], asyncio.Event()

    async def answer(request):
        arrived.append(request.method)
        if len(arrived) == call_limits.CALLS:
            over.set()
        await over.wait()
        return web.json_response({})

    api = (await connect(answer)).fenced(lambda: not over.is_set())
    calls = [api.call("POST", "/api/v1/pods", {}) for _ in range(call_limits.CALLS + 3)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert sum(isinstance(outcome, NotLeaderError) for outcome in outcomes) == 3
    assert len(arrived) == call_limits.CALLS


async def test_a_page_that_is_not_json_counts_as_no_answer(connect):
    async def answer(_):
        return web.Response(text="<html>")

    with pytest.raises(ApiError, match="not JSON") as raised:
        await (await connect(answer)).call("GET", "/api/v1/pods")
    assert raised.value.is_outage


@pytest.mark.parametrize("value", ["é\u2028😀\0\n", "\ud800", 2**70], ids=ascii)
async def test_a_body_and_a_query_arrive_as_they_were_given(connect, value):
    async def answer(request):
        return web.json_response({"body": await request.json(), "query": dict(request.query)})

    sent = {"body": {"value": value, "unset": None}, "query": {"continue": "a+b/c=&d %2F"}}
    api = await connect(answer)
    assert await api.call("PATCH", "/api/v1/pods", sent["body"], query=sent["query"]) == sent


async def test_a_list_keeps_every_page_but_not_its_managed_fields(connect):
    async def answer(request):
        last = "continue" in request.query
        item = {"metadata": {"name": "b" if last else "a", "managedFields": [{"manager": "m"}]}}
        metadata = {"resourceVersion": "7", "continue": "" if last else "more"}
        return web.json_response({"items": [item], "metadata": metadata})

    listed = await (await connect(answer)).list("/api/v1/pods", {})
    assert listed == ([{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}], "7")


@pytest.mark.parametrize("namespaces", [1, 5])
async def test_creations_that_hang_leave_room_for_a_status_write(connect, namespaces):
    most = min(call_limits.CREATIONS, namespaces * call_limits.CREATIONS_PER_NAMESPACE)
    hanging, full, over = [], asyncio.Event(), asyncio.Event()

    async def answer(request):
        if request.method == "POST" and "/other/" not in request.path:
            hanging.append(request)
            if len(hanging) == most:
                full.set()
            await over.wait()
        return web.json_response({})

    api = await connect(answer)
    paths = [f"/api/v1/namespaces/team-{n}/pods" for n in range(namespaces)] * 40
    flood = asyncio.gather(*(api.create(where, {}) for where in paths))
    try:
        async with asyncio.timeout(10):
            await full.wait()
            await api.call("PUT", "/apis/g/v1/namespaces/team-0/trainjobs/job/status", {})
            if namespaces == 1:
                await api.create("/api/v1/namespaces/other/pods", {})
        assert len(hanging) == most
    finally:
        over.set()
        await flood


async def test_a_creation_that_is_cancelled_as_it_waits_gives_back_what_it_held(monkeypatch):
    monkeypatch.setattr(call_limits, "CREATIONS", 1)
    monkeypatch.setattr(call_limits, "CREATIONS_PER_NAMESPACE", 1)
    limits = call_limits.CallLimits()

    async def create():
        async with limits.for_creating("team"):
            pass

    async with limits.for_creating("other"):
        first, second = asyncio.create_task(create()), asyncio.create_task(create())
        await asyncio.sleep(0)
        assert [first.done(), second.done()] == [False, False]
        first.cancel()
    await asyncio.wait_for(second, 10)
    await asyncio.wait_for(create(), 10)
