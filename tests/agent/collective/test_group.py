"""The rendezvous, and collectives through the collective server."""

import types

import pytest

from tests.agent import harness
from trainshed.agent import log
from trainshed.agent.collective import peers, server
from trainshed.ipc.packets import Kind, Packet
from trainshed.protocol import job, messages
from trainshed.runtime import attempt_config

MEETS = """
import helpers, trainshed
def main():
    trainshed.barrier()
    helpers.put(f"met-{trainshed.get_context().get_world_rank()}")
    helpers.get("go")
"""


@pytest.mark.parametrize("late", [0, 2], ids=["the leader", "a peer"])
async def test_user_code_waits_for_a_late_pod(pods, late):
    group = await pods.function(MEETS, 3)
    early = [index for index in range(3) if index != late]
    group.order_run(only=early)
    for index in early:
        await group[index].operator.wait_for(lambda state: state.phase == "running")
        await group[index].connect()  # a further round trip, for anything it was about to do
    assert "starts" not in group.logs()
    group.order_run(only=[late])
    group.put("go")
    assert all(state.succeeded for state in await group.ended()), group.logs()


async def test_a_peer_of_an_older_attempt_is_refused(pods):
    group = await pods.function(MEETS, 2)
    group.order_run(attempt=2, only=[0])
    await group[0].operator.wait_for(lambda state: state.attempt == 2)
    group.order_run(attempt=1, only=[1])
    failure = (await group[1].operator.ended(1)).failure
    assert failure.collateral
    assert "attempt 1 is over" in failure.summary
    group.put("go")
    await group.succeed(attempt=2)


async def test_losing_the_leader_is_collateral(pods):
    group = await pods.function(MEETS, 2)
    group.order_run()
    await group.get("met-1")
    group[0].kill()
    failure = (await group[1].operator.ended()).failure
    assert (failure.rank, failure.reason, failure.collateral) == (1, "LeaderLost", True)


async def test_a_leader_that_finishes_first_disturbs_nobody(pods):
    source = "import os, helpers\nos.environ['RANK'] == '0' or helpers.get('go')"
    group = await pods.script(source, 2)
    group.order_run()
    await group[0].operator.ended()
    group.put("go")
    assert all(state.succeeded for state in await group.ended())


async def test_a_leader_that_cannot_be_reached_is_named(monkeypatch):
    monkeypatch.setattr(peers, "REACH_TIMEOUT_S", 0.1)
    closed = harness.reserve_port()
    host, port = closed.getsockname()
    leader = {"leader_pod": "pod-0", "leader_host": host, "leader_port": port}
    place = messages.Assignment(world_size=2, pod_count=2, pod_rank=1, first_rank=1, **leader)
    config = attempt_config.AttemptConfig(
        job=job.Job(name="", namespace="", uid=""), attempt=1, assignment=place
    )
    membership = peers.Membership(types.SimpleNamespace(key=b"key"), config, print, print)
    with closed, pytest.raises(peers.JoinError, match=r"reach rank 0's pod pod-0.*NetworkPolicy"):
        await membership.join(None)


async def test_every_pattern_with_small_and_large_payloads(pods):
    source = """
        import trainshed
        from trainshed.ipc.channel import collective
        from trainshed.ipc.packets import Pattern
        def main():
            rank = trainshed.get_context().get_world_rank()
            for size in [0, 1, 5_000_000, *range(100)]:
                parts = [bytes([sender]) * size for sender in range(4)]
                assert collective("a", Pattern.ALL_GATHER, parts[rank]) == parts
                assert collective("b", Pattern.GATHER, parts[rank]) == ([] if rank else parts)
                assert trainshed.broadcast_from_rank_zero({"x": parts[rank]}) == {"x": parts[0]}
                trainshed.barrier()
    """
    await (await pods.function(source, 2, workers_per_pod=2)).succeed()


@pytest.mark.parametrize(
    ("rank_one_does", "message", "collateral"),
    [
        ("pass", "barrier() cannot complete: rank 1 finished without calling it", False),
        ("os._exit(1)", "barrier() cannot complete: rank 1 failed or went away", True),
        ("os.kill(os.getppid(), 9)", "lost its connection to rank 1", True),
        (
            "trainshed.broadcast_from_rank_zero(1)",
            "rank 0 called barrier() but rank 1 called broadcast_from_rank_zero()",
            False,
        ),
    ],
    ids=["returns", "fails", "loses its pod", "calls another"],
)
async def test_a_collective_that_cannot_complete_says_why(pods, rank_one_does, message, collateral):
    source = f"""
        import os, trainshed
        def main():
            if os.environ["RANK"] == "0":
                trainshed.barrier()
            else:
                {rank_one_does}
    """
    group = await pods.function(source, 2)
    group.order_run()
    failure = (await group[0].operator.ended()).failure
    assert message in failure.summary
    assert failure.collateral is collateral


async def test_a_workers_child_is_refused_and_the_worker_goes_on(pods):
    source = """
        import multiprocessing, trainshed
        def main():
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=trainshed.barrier)
                child.start()
                child.join()
                assert child.exitcode == 1
                trainshed.barrier()
    """
    group = await pods.function(source, workers_per_pod=2)
    await group.succeed()
    assert group[0].log().count("can only be called by a worker itself") == 4


class Member(list):
    __hash__ = object.__hash__
    send = list.append
    close = list.clear


async def test_a_long_wait_names_the_missing_ranks(monkeypatch):
    lines = []
    monkeypatch.setattr(server, "REMINDER_INTERVAL_S", 0.01)
    monkeypatch.setattr(log, "say", lines.append)
    collectives = server.CollectiveServer(6, lambda: 1234)
    collectives.join(Member(), range(3))
    await harness.until(lambda: len(lines) > 1)
    assert lines[0] == "the start has waited 0 s for ranks 3-5"
    assert not collectives.join(Member(), range(2, 6))
    collectives.join(Member(), range(3, 6))
    lines.clear()
    collectives.receive(Packet(Kind.CALL, {"rank": 4, "operation": "report", "pattern": "gather"}))
    await harness.until(lambda: lines)
    collectives.close()
    assert lines[0] == "report() has waited 0 s for ranks 0-3, 5"
