"""What the status says of a stall, while it lasts and once it has ended an attempt."""

import dataclasses

import pytest

from tests.unit.operator.controller.failures.test_stall_verdict import at
from tests.unit.operator.controller.world import started
from trainshed.protocol import messages, stalls
from trainshed_operator.api.status import State
from trainshed_operator.workers.agents import agent_state

STACK = '  File "train.py", line 9, in save'
WAITING = [at(1, 5, 4), at(2, 5, 4)]


def stalled(first, **failure_config):
    world = started(3, **failure_config)
    world.go_quiet(0, 1, 2)
    for slot, report in enumerate([first, *WAITING]):
        world.tell(world.name(slot), ranks=[report])
    return world


def saving():
    return at(0, 4, 4, "active", place="train.py:9 in save", stack=STACK)


def test_a_rank_that_works_alone_is_named_as_a_fact_until_progress_returns():
    world = stalled(saving())
    assert world.wait(50).stall is None
    status = world.wait(10)
    assert (status.state, status.reason) == (State.RUNNING, "NoProgress")
    assert (status.stall.rank, status.stall.pod, status.stall.stack) == (0, world.name(0), STACK)
    assert status.stall.message == (
        f"rank 0 in pod {world.name(0)} is at train.py:9 in save,"
        " while ranks 1-2 wait in all_reduce (call 5 of g)"
    )
    assert status.stall.message in status.message
    assert world.wait(1000) == status
    world.agents[world.name(0)] = dataclasses.replace(world.agents[world.name(0)], quiet_since=None)
    status = world.settle()
    assert (status.stall, status.reason) == (None, "Running")


def test_what_no_wait_can_mend_is_named_sooner_and_restarts_nothing():
    status = stalled(at(0, 4, 4, "finished")).wait(10)
    assert (status.state, status.stall.reason, status.stall.rank) == (State.RUNNING, "LeftEarly", 0)


@pytest.mark.parametrize(
    ("refusal", "reason", "rank"),
    [
        ("report() cannot complete: ranks 1-2 finished without calling it", "LeftEarly", 1),
        ("report() cannot complete: rank 7 finished without calling it", "Exception", 0),
        (
            "rank 0 called report() but rank 1 called barrier():"
            " all ranks must make the same calls in the same order",
            "CollectiveMismatch",
            None,
        ),
    ],
    ids=["left", "no such rank", "another call"],
)
def test_a_rank_whose_report_is_refused_has_only_waited(refusal, reason, rank):
    world = started(3, maxFailures=1)
    pod = None if rank is None else world.name(rank)
    world.fail(0, f"raised CollectiveError: {refusal}")
    failure = world.settle().last_failure
    assert (failure.reason, failure.rank, failure.pod) == (reason, rank, pod)


def test_an_agents_reports_are_cut_to_size():
    calls = {"x": "", "²": ""} | {str(number): "c" * 999 for number in range(99)}
    group = stalls.Group(id="i" * 999, name="n", size=2, begun=-1, calls=calls)
    position = stalls.Position(groups=[group] * 40, peers=[stalls.Peer(rank=2**70)] * 40)
    report = stalls.RankReport(rank=2**70, state="active", position=position, stack="s" * 9999)
    told = agent_state.parse(messages.to_json(messages.AgentState(ranks=[report] * 20))).ranks
    assert (len(told), told[0].rank) == (stalls.MAX_RANKS, 2**31 - 1)
    assert len(told[0].stack) == stalls.MAX_STACK_CHARACTERS
    groups, peers = told[0].position.groups, told[0].position.peers
    assert (len(groups), len(peers)) == (stalls.MAX_GROUPS, stalls.MAX_PEERS)
    assert list(groups[0].calls) == ["0", "1", "2", "3", "4", "5"]
    assert max(map(len, [groups[0].id, *groups[0].calls.values()])) == 120
