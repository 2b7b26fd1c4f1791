"""What a real agent does with connections from outside its job."""

import asyncio
import contextlib
import os
import socket

from tests.agent import harness
from trainshed.ipc.packets import Kind, Packet
from trainshed.protocol import framing, messages, stream
from trainshed_operator.workers.keys import Keys

OTHER_KEY = Keys(b"master").for_job("another job")
ELSEWHERE = ("127.0.0.2", 0)
MEET = "import trainshed\ndef main(): trainshed.barrier()"
EXIT = stream.encode(messages.to_json(messages.Order(verb="exit", attempt=9)))
REQUESTS = {
    framing.Role.OPERATOR: EXIT,
    framing.Role.PEER: b"".join(Packet(Kind.JOIN, {"attempt": 1, "ranks": [1]}).chunks()),
    framing.Role.TUNNEL: stream.encode({"service": "arbiter", "term": 1}),
}


async def hear_all(reader):
    heard = b""
    with contextlib.suppress(ConnectionResetError):
        while data := await reader.read(1024):
            heard += data
    return heard


async def speak(agent, role, key, pod, request):
    """Send a request without waiting to be let in. Returns the connection and what was sent."""
    reader, writer = await asyncio.open_connection(agent.host, agent.port, local_addr=ELSEWHERE)
    ours = framing.Greeting(role, os.urandom(framing.NONCE_BYTES))
    theirs = framing.Greeting.decode(await reader.readexactly(framing.GREETING_BYTES))
    session = framing.Session(key, pod, ours, theirs)
    sent = ours.encode() + session.seal(b"") + session.seal(request)
    writer.write(sent)
    return reader, writer, sent


async def test_another_jobs_key_opens_nothing(pods):
    group = await pods.function(MEET, 2)
    leader = group[0]
    here = messages.Lighthouse(pod=leader.name, host=leader.host, port=leader.port, term=1)
    leader.operator.order("run", 1, assignment=group.assignment(0), lighthouse=here)
    await leader.operator.wait_for(lambda state: state.phase == "running")

    # The second pair is a connection meant for another pod of this job, relayed here.
    for key, pod in [(OTHER_KEY, leader.name), (harness.KEY, group[1].name)]:
        for role, request in REQUESTS.items():
            reader, writer, _ = await speak(leader, role, key, pod, request)
            with contextlib.closing(writer):
                assert len(await hear_all(reader)) <= framing.HEADER_BYTES  # only its own proof

    group.order_run(only=[1])  # rank 1's place is still free, and the leader has not exited
    assert all(state.succeeded for state in await group.ended()), group.logs()


async def test_a_recorded_conversation_cannot_be_played_again_or_echoed(pods):
    first, second = (await pods.function(MEET, 2)).agents
    stop = stream.encode(messages.to_json(messages.Order(verb="stop", attempt=1)))
    first.operator.order("stop", 0)
    _, writer, recording = await speak(first, framing.Role.OPERATOR, harness.KEY, first.name, stop)
    with contextlib.closing(writer):
        await first.operator.ended()
    # That order came from a holder of the key, but not from where the operator is.
    await first.logged("orders now come from 127.0.0.2, and no longer from 127.0.0.1")

    for agent in (first, second):
        reader, writer = await asyncio.open_connection(agent.host, agent.port)
        with contextlib.closing(writer):
            writer.write(recording)
            assert len(await hear_all(reader)) <= framing.GREETING_BYTES + framing.HEADER_BYTES

    reader, writer = await asyncio.open_connection(second.host, second.port)
    with contextlib.closing(writer):
        writer.write(framing.Greeting(framing.Role.OPERATOR, bytes(framing.NONCE_BYTES)).encode())
        await reader.readexactly(framing.GREETING_BYTES)
        writer.write(await reader.readexactly(framing.HEADER_BYTES))
        assert await hear_all(reader) == b""
    assert (await second.connect()).states[-1].attempt == 0


async def test_idle_and_garbled_connections_starve_nobody_and_leave_no_log(pods):
    few_descriptors = ("sh", "-c", 'ulimit -n 256 && exec "$@"', "sh")
    group = await pods.function(MEET, 2, wrapper=few_descriptors)
    leader = group[0]
    with contextlib.ExitStack() as held:
        for number in range(600):
            address = (leader.host, leader.port)
            connection = socket.create_connection(address, source_address=ELSEWHERE)
            held.enter_context(connection)
            if number % 4 == 0:
                connection.sendall(b"GET / HTTP/1.1\r\n" * 20)
        await leader.connect()
        await group.succeed()
    assert len(leader.log().splitlines()) < 10, leader.log()


async def test_an_order_of_the_wrong_types_is_ignored(pods):
    group = await pods.function(MEET)
    place = messages.to_json(group.assignment(0)) | {"world_size": "1"}
    group[0].operator.link.send({"verb": "run", "attempt": 1, "assignment": place})
    await group[0].logged("does not understand: world_size has the wrong type")
    await group.succeed()
