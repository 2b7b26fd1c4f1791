"""The framing, the documents, the archive and the packets."""

import ast
import gzip
import io
import pathlib
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.ipc import packets
from trainshed.protocol import bundle, framing, job, messages

DIALLER = framing.Greeting(framing.Role.OPERATOR, b"d" * framing.NONCE_BYTES)
LISTENER = framing.Greeting(framing.Role.AGENT, b"l" * framing.NONCE_BYTES)


def receive(session, frame):
    header, rest = frame[: framing.HEADER_BYTES], frame[framing.HEADER_BYTES :]
    length = session.payload_bytes(header)
    if length > len(rest):
        raise framing.ProtocolError("the connection would end, or stall, in the middle of a frame")
    session.verify(header, rest[:length])
    return rest[:length]


def connect(key=b"key", pod="pod", claimed=DIALLER):
    sender = framing.Session(key, pod, DIALLER, LISTENER)
    receiver = framing.Session(b"key", "pod", LISTENER, claimed)
    receive(receiver, sender.seal(b""))
    return sender, receiver


@settings(derandomize=True)
@given(st.lists(st.binary()))
def test_frames_arrive_as_sent(payloads):
    sender, receiver = connect()
    assert [receive(receiver, sender.seal(payload)) for payload in payloads] == payloads


@settings(derandomize=True)
@given(st.binary(), st.integers(min_value=0), st.integers(1, 255))
def test_any_change_to_a_frame_is_noticed(payload, position, flip):
    sender, receiver = connect()
    frame = bytearray(sender.seal(payload))
    frame[position % len(frame)] ^= flip
    with pytest.raises(framing.ProtocolError):
        receive(receiver, bytes(frame))


def test_frames_cannot_be_reordered_replayed_or_reflected():
    sender, receiver = connect()
    first, second = sender.seal(b"1"), sender.seal(b"2")
    receiver.seal(b"")
    for frame in (second, receiver.seal(b"1")):
        with pytest.raises(framing.AuthenticationError):
            receive(receiver, frame)
    receive(receiver, first)
    with pytest.raises(framing.AuthenticationError):
        receive(receiver, first)


@pytest.mark.parametrize(
    "difference",
    [
        {"key": b"other"},
        {"pod": "other"},
        {"claimed": framing.Greeting(framing.Role.PEER, DIALLER.nonce)},
    ],
)
def test_the_key_the_pod_and_the_role_must_match(difference):
    with pytest.raises(framing.AuthenticationError):
        connect(**difference)


def test_sizes_are_limited_and_a_stranger_may_send_nothing():
    sender, _ = connect()
    with pytest.raises(framing.ProtocolError, match="over the limit"):
        sender.seal(bytes(framing.MAX_PAYLOAD_BYTES + 1))
    with pytest.raises(framing.ProtocolError, match="limit of 0"):
        receive(framing.Session(b"key", "pod", LISTENER, DIALLER), sender.seal(b"x"))


def test_the_newest_common_version_is_spoken():
    newer = framing.Greeting(DIALLER.role, DIALLER.nonce, 1, 99)
    assert framing.Session(b"", "", newer, LISTENER).version == framing.NEWEST_VERSION
    with pytest.raises(framing.ProtocolError, match="no common protocol version"):
        framing.Session(b"", "", framing.Greeting(DIALLER.role, DIALLER.nonce, 99, 99), LISTENER)


def test_an_order_may_hold_fields_from_a_newer_operator():
    leader = {"leader_pod": "a", "leader_host": "::1", "leader_port": 1}
    place = messages.Assignment(world_size=1, pod_count=1, pod_rank=0, first_rank=0, **leader)
    order = messages.Order(verb="run", attempt=1, assignment=place)
    document = messages.to_json(order) | {"new": 1}
    document["assignment"]["new"] = 1
    assert messages.parse_order(document) == order


def test_a_job_document_is_versioned():
    document = job.Job(name="a", namespace="b", uid="c", files={"é.py": "\0"})
    assert job.Job.decode(document.encode()) == document
    with pytest.raises(ValueError, match="version 99"):
        job.Job.decode(gzip.compress(b'{"version": 99}'))


def archived(built):
    """Each module's name and source, with those that are packed as one."""
    with zipfile.ZipFile(io.BytesIO(built)) as archive:
        assert archive.namelist() == sorted(archive.namelist())
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
        for name in archive.namelist():
            parts = archive.read(name).split(b"\0")
            if name == job.WORKER_FILE:
                yield from zip(map(bytes.decode, parts[::2]), parts[1::2], strict=True)
            else:
                yield name, *parts


def test_the_archive_has_the_same_code_on_the_same_lines():
    def code(source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        return ast.dump(tree), [getattr(node, "lineno", 0) for node in ast.walk(tree)]

    package = pathlib.Path(bundle.__file__).parents[2]
    sources = dict(archived(bundle.build()))
    assert len(sources) == 1 + len([*package.glob("trainshed/**/*.py")])
    for name in sources.keys() - {"__main__.py"}:
        assert code(sources[name]) == code((package / name).read_bytes()), name


def test_the_archive_is_reproducible_and_boots_on_old_pythons():
    for name, source in archived(bundle.build()):
        oldest = (3, 5) if name.endswith(("__main__.py", "boot.py")) else (3, 10)
        ast.parse(source, feature_version=oldest)


SIZES = st.integers(0, 20) | st.integers(packets.CHUNK_BYTES - 60, packets.CHUNK_BYTES + 1)
PACKETS = st.builds(
    packets.Packet,
    st.sampled_from(packets.Kind),
    st.dictionaries(st.text(), st.integers(), max_size=2),
    st.lists(
        st.builds(lambda byte, size: bytes([byte]) * size, st.integers(0, 255), SIZES), max_size=3
    ),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(PACKETS, max_size=3), st.lists(st.integers(0, 100) | st.integers(0, 1 << 20)))
def test_packets_survive_a_stream_cut_anywhere(sent, cuts):
    chunks = [chunk for packet in sent for chunk in packet.chunks()]
    assert all(0 < len(chunk) <= packets.CHUNK_BYTES for chunk in chunks)
    data, decoder, received = b"".join(chunks), packets.Decoder(), []
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), len(data)], strict=True):
        received += decoder.feed(data[start:end])
    assert received == sent
