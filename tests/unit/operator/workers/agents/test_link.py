import asyncio
import contextlib
import dataclasses
import datetime
import gc
import json
import socket
import struct
import time
import weakref
from unittest import mock

import pytest
import uvloop

from trainshed.protocol import framing, messages, stream
from trainshed.protocol.messages import (
    AgentState,
    CheckpointSummary,
    Failure,
    Progress,
    WorkerTimes,
)
from trainshed_operator.controller.core.observation import Pod, Stage
from trainshed_operator.workers.agents import link, rate_limit

NOW = datetime.datetime.now(datetime.UTC)
POD = Pod(name="pod", uid="uid", stage=Stage.RUNNING, since=NOW, ip="127.0.0.1")


@pytest.mark.parametrize("answered", [False, True])
async def test_a_link_that_is_closed_just_as_its_dial_ends_stays_closed(monkeypatch, answered):
    dialling, connection = asyncio.Event(), mock.Mock(stream.Stream)

    async def dial(*address, **identity):
        assert not dialling.is_set(), "dialled again"
        dialling.set()
        with contextlib.suppress(asyncio.CancelledError):  # as Python 3.11's wait_for may
            await asyncio.Event().wait()
        if not answered:
            raise ConnectionRefusedError
        return connection

    monkeypatch.setattr(stream, "dial", dial)
    closing = link.Link(POD, b"key", str, lambda: None, lambda: True, lambda: None)
    (task,) = asyncio.all_tasks() - {asyncio.current_task()}
    await dialling.wait()
    closing.close()
    await task
    assert connection.mock_calls == [mock.call.close()] * answered


async def test_a_closed_link_is_freed_without_a_garbage_collection(monkeypatch, request):
    monkeypatch.setattr(stream, "dial", lambda *_, **__: asyncio.Event().wait())
    request.addfinalizer(gc.enable)
    gc.disable()
    closing = link.Link(POD, b"key", str, lambda: None, lambda: True, lambda: None)
    freed = asyncio.Event()
    weakref.finalize(closing, freed.set)
    await asyncio.sleep(0)  # it dials
    closing.close()
    del closing
    await asyncio.wait_for(freed.wait(), 10)


async def test_a_refusal_shows_that_the_agent_is_gone_and_a_timeout_does_not(monkeypatch):
    errors, seen = asyncio.Queue(), asyncio.Queue()

    async def dial(*address, **identity):
        raise await errors.get()

    monkeypatch.setattr(stream, "dial", dial)
    dialling = link.Link(POD, b"key", str, lambda: seen.put_nowait(0), lambda: True, lambda: None)
    with contextlib.closing(dialling):
        for error, absent in ((ConnectionRefusedError(), True), (TimeoutError(), False)):
            errors.put_nowait(error)
            await asyncio.wait_for(seen.get(), 10)
            assert dialling.agent.absent == absent


RUNNING = AgentState(attempt=1, phase="running", progress=Progress())
FAILURE = Failure(rank=0, reason="Exception", summary="raised")


@pytest.mark.parametrize(
    ("change", "heard_as"),
    [
        ({"progress": Progress(reports=1, checkpoint=CheckpointSummary(path="/a"))}, "progress"),
        ({"worker_times": [WorkerTimes(rank=0, report_s=1)]}, "progress"),
        ({"progress": Progress(warning="waiting")}, "change"),
        ({"progress": Progress(failure_limits={"max_failures": 1})}, "change"),
        ({"failure": FAILURE}, "change"),
        ({"attempt": 2}, "change"),
        ({"phase": "terminating"}, "change"),
        *(({flag: True}, "change") for flag in ("warming", "succeeded", "drained", "in_step")),
        *(({flag: True}, "change") for flag in ("progressed", "quiet")),
    ],
)
async def test_progress_is_no_change_except_on_a_new_connection(monkeypatch, change, heard_as):
    changed, heard = dataclasses.replace(RUNNING, **change), asyncio.Queue()
    script = [RUNNING, changed, EOFError(), changed]

    async def receive(_):
        said = script.pop(0) if script else await asyncio.Event().wait()
        if isinstance(said, Exception):
            raise said
        return json.dumps(messages.to_json(said)).encode()

    connection = mock.Mock(stream.Stream, receive_warily=receive)
    monkeypatch.setattr(stream, "dial", mock.AsyncMock(return_value=connection))

    def hear(kind):
        return lambda: heard.put_nowait((kind, subject.agent.connected, subject.agent.state))

    subject = link.Link(POD, b"key", str, hear("change"), lambda: True, hear("progress"))
    async with asyncio.timeout(10):
        assert await heard.get() == ("change", True, RUNNING)
        assert await heard.get() == (heard_as, True, changed)
        while (await heard.get())[1]:
            pass
        assert await heard.get() == ("change", True, changed)
    subject.close()


@pytest.mark.parametrize("wary", [False, True])
async def test_only_a_wary_agent_is_believed_to_succeed_as_it_terminates(monkeypatch, wary):
    said, heard = asyncio.Queue(), asyncio.Event()
    state = AgentState(attempt=1, phase="terminating", succeeded=True, wary=wary)
    said.put_nowait(json.dumps(messages.to_json(state)).encode())
    connection = mock.Mock(stream.Stream, receive_warily=lambda _: said.get())
    monkeypatch.setattr(stream, "dial", mock.AsyncMock(return_value=connection))
    with contextlib.closing(link.Link(POD, b"key", str, heard.set, lambda: True, heard.set)) as own:
        await asyncio.wait_for(heard.wait(), 10)
        assert own.agent.state.succeeded == wary


async def resetting_agent(orders, *, after_handshake):
    """It resets its first connection once told to, and takes an order on the second."""
    connections, may_reset = [], asyncio.Event()

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.closing(writer):
            if after_handshake or len(connections) > 1:
                connection = await stream.accept(reader, writer, key=b"key", pod=POD.name)
                connection.send(messages.to_json(RUNNING))
            if len(connections) > 1:
                orders.put_nowait(await connection.receive())
                return
            await may_reset.wait()
            no_linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_linger
            )

    return await asyncio.start_server(serve, POD.ip, 0), may_reset


@pytest.mark.parametrize("after_handshake", [False, True])
def test_an_order_outlasts_a_reset_that_the_link_has_yet_to_notice(monkeypatch, after_handshake):
    """On the operator's loop, which raises where asyncio's ignores a closed connection."""
    order = messages.Order(verb="stop", attempt=1)
    dialled, open_connection = [], asyncio.open_connection
    pauses = [0.5]  # after the first state, as when an agent has said too much
    monkeypatch.setattr(rate_limit.RateLimit, "admit", lambda *_: pauses.pop() if pauses else 0)

    async def main():
        orders, heard = asyncio.Queue(), asyncio.Event()
        server, may_reset = await resetting_agent(orders, after_handshake=after_handshake)

        async def reset():
            may_reset.set()
            while not dialled[0].is_closing():
                await asyncio.sleep(0.001)
            await asyncio.sleep(0)

        async def dial(*address):
            reader, writer = await open_connection(*address)
            dialled.append(writer)
            if not after_handshake:
                await reset()
            return reader, writer

        monkeypatch.setattr(asyncio, "open_connection", dial)
        pod = dataclasses.replace(POD, port=server.sockets[0].getsockname()[1])
        subject = link.Link(pod, b"key", str, heard.set, lambda: True, heard.set)
        with contextlib.closing(server), contextlib.closing(subject):
            async with asyncio.timeout(10):
                if after_handshake:
                    await heard.wait()
                    await reset()
                subject.send(order)
                return await orders.get()

    assert uvloop.run(main()) == messages.to_json(order)
    assert len(dialled) == 2


async def test_a_dial_that_gets_no_answer_ends_and_is_cancelled(monkeypatch):
    unanswered = asyncio.get_running_loop().create_future()
    monkeypatch.setattr(asyncio, "open_connection", lambda *_: unanswered)
    monkeypatch.setattr(stream, "CONNECT_TIMEOUT_S", 0.01)
    with pytest.raises(TimeoutError):
        await stream.dial(POD.ip, 1, key=b"key", pod=POD.name, role=framing.Role.OPERATOR)
    assert unanswered.cancelled()


def test_a_loop_that_is_slower_than_the_timeout_still_sees_the_answer(monkeypatch):
    monkeypatch.setattr(stream, "CONNECT_TIMEOUT_S", 0.01)

    async def crowd_the_loop():
        while True:
            time.sleep(2 * stream.CONNECT_TIMEOUT_S)
            await asyncio.sleep(0)

    async def main():
        server, _ = await resetting_agent(asyncio.Queue(), after_handshake=True)
        crowding, port = asyncio.create_task(crowd_the_loop()), server.sockets[0].getsockname()[1]
        identity = {"key": b"key", "pod": POD.name, "role": framing.Role.OPERATOR}
        with contextlib.closing(server):
            connection = await stream.dial(POD.ip, port, **identity)
            crowding.cancel()
            with contextlib.closing(connection):
                return await connection.receive()

    assert uvloop.run(main()) == messages.to_json(RUNNING)
