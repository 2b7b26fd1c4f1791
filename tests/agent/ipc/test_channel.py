"""One channel carries all that a program and its agent say, and nothing on it blocks the rest."""

import asyncio
import errno
import itertools
import socket

import pytest

from tests.agent import harness
from trainshed.agent.ipc.channel import Channel
from trainshed.ipc import channel
from trainshed.ipc.packets import Assembler, Kind, Packet

LARGE = bytes(range(256)) * 20_000


@pytest.fixture
async def ends():
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    agent, program = Channel(near, 0, lambda *_: None), channel.Channel(far)
    yield agent, program
    agent.close()
    program.close()


def test_packets_whose_fragments_are_mixed_arrive_whole():
    sent = [Packet(Kind.CALL, {}, [LARGE]), Packet(Kind.ANSWER, {}, [LARGE[::-1], b""])]
    fragments = [packet.fragments(number, 1 << 20) for number, packet in enumerate(sent)]
    mixed, assembler = itertools.chain(*itertools.zip_longest(*fragments)), Assembler()
    assert [packet for one in filter(None, mixed) for packet in assembler.feed(one)] == sent


async def test_a_probe_passes_a_large_result_and_all_else_keeps_its_order(ends):
    agent, program = ends
    agent.send(Packet(Kind.RESULT, {}, [LARGE]))
    agent.send(Packet(Kind.LEADER_GONE))
    agent.probe()
    got = await asyncio.to_thread(list, itertools.islice(program.incoming(), 3))
    assert [packet.kind for packet in got] == [Kind.PROBE, Kind.RESULT, Kind.LEADER_GONE]
    assert got[1].parts == [LARGE]


async def test_its_last_packets_are_read_though_the_program_left_a_question_unread(ends):
    agent, program = ends
    agent.probe()
    program.send(Packet(Kind.EXITING, {"code": 3}))
    program.close()
    await harness.until(agent.closed.is_set)
    assert agent.announced_code == 3


async def test_a_signal_handler_and_a_fork_may_send_amid_large_collectives(start):
    source = """
        import signal
        from trainshed.ipc import channel
        from trainshed.ipc.packets import Kind

        def main():
            signal.signal(signal.SIGALRM, lambda *_: channel.send(Kind.IN_STEP))
            signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
            for step in range(5):
                if not (child := os.fork()):
                    channel.send(Kind.FAILURE, {"rank": 0, "reason": "Child", "summary": ""})
                    os._exit(0)
                large = bytes([step]) * 5_000_000
                assert trainshed.broadcast_from_rank_zero(large) == large
                assert os.waitpid(child, 0)[1] == 0
            signal.setitimer(signal.ITIMER_REAL, 0)
    """
    states = await (await start(source)).run()
    assert all(state.succeeded and state.in_step for state in states), states


def test_a_packet_that_recurs_is_decoded_once():
    call, assembler = Packet(Kind.CALL, {"operation": "report"}, [b""]), Assembler()
    [first], [second] = (assembler.feed(*call.fragments(number, 1 << 20)) for number in range(2))
    assert first == call
    assert second is first


async def test_large_packets_pass_through_small_send_buffers():
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    agent, program = Channel(near, 0, lambda *_: None), channel.Channel(far)
    for end in (near, far):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
    agent.on_call = lambda _, call: agent.send(call)
    sent = Packet(Kind.CALL, {}, [LARGE[:200_000]])
    await asyncio.to_thread(program.send, sent)
    assert await asyncio.to_thread(next, program.incoming()) == sent
    agent.close()
    program.close()


async def test_a_send_that_fails_is_not_taken_for_a_peer_that_has_gone(ends, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOBUFS, "no buffer space")

    (agent, program), said = ends, []
    monkeypatch.setattr(socket.socket, "send", refuse)
    monkeypatch.setattr("trainshed.agent.log.say", said.append)
    with pytest.raises(OSError, match="no buffer space"):
        program.request(Kind.QUESTION, {}, timeout_s=0)
    agent.send(Packet(Kind.RESULT))
    await harness.until(agent.closed.is_set)
    assert list(program.incoming()) == []
    assert "no buffer space" in said[0]
