"""Whatever arrives, the decoder gives what was sent or a protocol error, and nothing else."""

import asyncio
import contextlib
import copy
import dataclasses
import json
import socket

from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.ipc import packets
from trainshed.protocol import framing, messages, stream
from trainshed_operator.workers.agents import agent_state

SEEDED = settings(derandomize=True, deadline=None, max_examples=100)
DIALLER = framing.Greeting(framing.Role.OPERATOR, b"d" * framing.NONCE_BYTES)
LISTENER = framing.Greeting(framing.Role.AGENT, b"l" * framing.NONCE_BYTES)
LIMIT = 1000

AWKWARD = ["\0", "\udc80", "\x1b[2J", "s3://id:CANARY@b?x=CANARY", "x" * 9000, 10**400, -1, "NaN"]
SCALARS = st.sampled_from(AWKWARD) | st.none() | st.booleans() | st.integers() | st.floats()
JSON = st.recursive(
    SCALARS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
CUTS = st.lists(st.integers(0, 300), max_size=4)
PAYLOADS = st.lists(st.binary(max_size=50), min_size=1, max_size=4)


def sealed(payloads):
    session = framing.Session(b"key", "pod", LISTENER, DIALLER)
    return b"".join(session.seal(payload) for payload in [b"", *payloads])


def received(data, cuts):
    """The payloads that are accepted before the connection ends or is refused, by either way."""

    async def as_operator(link, take):
        while True:
            take(await link.receive_warily(LIMIT))

    async def as_peer(link, take):
        take(await link.receive_bytes())
        await link.forward(take)

    async def receive(read):
        near, far = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=near)
        link = stream.Stream(reader, writer, framing.Session(b"key", "pod", DIALLER, LISTENER))

        async def send():
            with far:
                for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), len(data)], strict=True):
                    far.sendall(data[start:end])
                    await asyncio.sleep(0)
                    await asyncio.sleep(0)

        sending, payloads = asyncio.create_task(send()), []
        with contextlib.suppress(EOFError, framing.ProtocolError):
            await read(link, payloads.append)
        await sending
        link.close()
        return payloads

    payloads = asyncio.run(receive(as_operator))
    assert asyncio.run(receive(as_peer)) == payloads
    return payloads


@SEEDED
@given(PAYLOADS, CUTS)
def test_frames_survive_any_chunking(payloads, cuts):
    assert received(sealed(payloads), cuts) == [b"", *payloads]


@SEEDED
@given(st.binary(max_size=200), CUTS)
def test_arbitrary_bytes_are_never_a_frame(data, cuts):
    assert received(sealed([]) + data, cuts) == [b""]


@SEEDED
@given(PAYLOADS, st.integers(0, 300), st.integers(0, 40), st.binary(max_size=8), CUTS)
def test_a_mutated_stream_yields_only_the_frames_before_the_change(sent, at, cut, added, cuts):
    data = sealed(sent)
    at %= len(data)
    mutated = data[:at] + added + data[at + cut :]
    intact = [n for n in range(len(sent) + 1) if mutated.startswith(sealed(sent[:n]))]
    assert received(mutated, cuts) == ([b"", *sent[: max(intact)]] if intact else [])


@SEEDED
@given(st.binary() | st.sampled_from([b"[" * 50_000, b'{"a":' * 50_000, b"9" * 50_000]))
def test_any_payload_is_an_object_or_refused(payload):
    with contextlib.suppress(framing.ProtocolError):
        assert isinstance(stream.decode(payload), dict)


@SEEDED
@given(JSON, st.binary(max_size=20))
def test_any_head_is_a_packet_or_refused(head, rest):
    text = json.dumps(head).encode()
    with contextlib.suppress(ValueError, TypeError):
        for packet in packets.Decoder().feed(len(text).to_bytes(4, "big") + text + rest):
            assert isinstance(packet.kind, packets.Kind)


@SEEDED
@given(st.lists(st.tuples(st.sampled_from(["a", "b"]), st.integers(0, 80)), max_size=8))
def test_packets_that_recur_are_decoded_as_sent_however_they_are_cut(script):
    decoder, sent, decoded = packets.Decoder(), [], []
    for operation, cut in script:
        sent.append(packets.Packet(packets.Kind.CALL, {"operation": operation}, [b""]))
        [data] = sent[-1].chunks()
        decoded += decoder.feed(data[:cut]) + decoder.feed(data[cut:])
    assert decoded == sent


def places(document, path=()):
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


def changed(document, place, value):
    document = parent = copy.deepcopy(document)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    return document


def variants(message, value):
    """The message with `value` in each of its places in turn: random keys would name no field."""
    document = messages.to_json(message)
    return [changed(document, place, value) for place in places(document)]


def leaves(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


CHECKPOINT = messages.CheckpointSummary(path="/p", metrics={"loss": "1"})
STATE = messages.AgentState(
    failure=messages.Failure(rank=0, reason="Exception", summary="raised"),
    progress=messages.Progress(metrics={"loss": "1"}, checkpoint=CHECKPOINT, return_value="1"),
    worker_times=[messages.WorkerTimes(rank=0)],
)
LEADER = {"leader_pod": "a", "leader_host": "::1", "leader_port": 1}
ORDER = messages.Order(
    verb="run",
    attempt=1,
    assignment=messages.Assignment(world_size=1, pod_count=1, pod_rank=0, first_rank=0, **LEADER),
    notice=messages.Notice(deadline=1.5, ranks_by_node={"node": [0]}),
    lighthouse=messages.Lighthouse(pod="a", host="::1", port=1, term=1),
)


@settings(SEEDED, max_examples=60)
@given(SCALARS | JSON | JSON.map(json.dumps))
def test_any_state_is_refused_or_fit_for_a_status(value):
    for document in variants(STATE, value):
        with contextlib.suppress(framing.ProtocolError):
            state = dataclasses.asdict(agent_state.parse(document))
            if returned := (state["progress"] or {}).pop("return_value", None):
                state["returned"] = json.loads(returned)
            text = json.dumps(state, allow_nan=False, ensure_ascii=False)
            assert len(text.encode()) < 8000
            assert not any(unfit in text for unfit in ("CANARY", "\\u0000", "\\u001b"))
            assert all(abs(leaf) < 2**63 for leaf in leaves(state) if isinstance(leaf, int))


@settings(SEEDED, max_examples=60)
@given(SCALARS | JSON)
def test_any_order_is_refused_or_has_the_types_that_the_agent_counts_on(value):
    for document in variants(ORDER, value):
        with contextlib.suppress(ValueError):
            order = messages.parse_order(document)
            place = order.assignment
            numbers = (order.attempt, place.world_size, place.leader_port, place.rank_offset)
            assert {type(number) for number in numbers} == {int}
            assert (order.verb, type(order.hung), type(place.leader_host)) == ("run", bool, str)
