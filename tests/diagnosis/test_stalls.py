"""Staged stalls and mismatches, with real agents and real torch, as the operator judges them."""

import os
import pathlib
import signal

import pytest

from tests.agent import harness
from trainshed.agent.process import processes
from trainshed.protocol import messages
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Agent
from trainshed_operator.controller.failures import root_cause, stall_verdict
from trainshed_operator.workers.agents import agent_state

FILES = {"train.py": pathlib.Path(__file__).with_name("stall_programs.py").read_text()}
FUNCTION = {"train_loop": "train:main", "framework": "torch"}
SCRIPT = {"command": ["python", "train.py"]}
SHELL = {"command": ["sh", "-c", "python train.py; echo over"]}
TORCHRUN = {"command": ["torchrun", "--nproc_per_node=3", "train.py"]}
ACCELERATE = {"command": ["accelerate", "launch", "train.py"]}
PER_POD = TORCHRUN | {"launch": "PerPod"}

# The rank, its state, a function in its stack, and what a peer waits in.
STALLS = {
    "subgroup": (2, "active", "subgroup", "all_reduce of 4 float32 (call 2 of group 1)"),
    "chain_of_groups": (3, "active", "chain_of_groups", "all_reduce of 4 float32 (call 1 of gr"),
    "pipeline": (1, "active", "pipeline", "recv of 2 float32 from rank 1"),
    "ring_with_a_receive_posted": (3, "active", "ring_with", "recv of 2 float32 from rank 3"),
    "loader_under_ddp": (1, "active", "loader_under_ddp", "all_reduce of 3 float32"),
    "before_a_new_group": (2, "active", "before_a_new_group", "new_group"),
    "before_a_report": (3, "active", "before_a_report", "report()"),
    "frozen_beside_an_idle_one": (3, "frozen", "frozen_beside", "barrier"),
    "holding_the_gil": (2, "silent", "", "barrier"),
    "rank_0_alone": (0, "active", "rank_0_alone", "barrier"),
}


@pytest.fixture
async def pods(tmp_path):
    started = harness.Pods(tmp_path)
    yield started
    started.close()


def latest(group):
    told = (messages.to_json(agent.operator.states[-1]) for agent in group.agents)
    return list(map(agent_state.parse, told))


def reports(group):
    """Once every pod has some."""
    states = latest(group)
    return all(state.ranks for state in states) and [r for state in states for r in state.ranks]


def members(group):
    return [
        Member(slot, str(slot), f"pod-{slot}", None, Agent(state=state), None, state)
        for slot, state in enumerate(latest(group))
    ]


async def test_each_stall_is_named_while_it_lasts_and_the_job_goes_on(pods):
    group = await pods.start(
        2, workers_per_pod=2, files=FILES, env={"CASE": "stall_in_turn"}, **SCRIPT
    )
    (group.shared / "cases").write_text(str(list(STALLS)).replace("'", '"'))
    group.order_run()
    for name, (rank, state, function, call) in STALLS.items():
        pid = await group.get(f"in-{name}")
        await harness.until(lambda: not any(one.ranks for one in latest(group)), group.logs)
        told = await harness.until(lambda: reports(group), group.logs)
        verdict = stall_verdict.judge(told)
        assert (verdict.culprits, verdict.blames_node) == ([rank], False), (name, told)
        assert any(waited.startswith(call) for waited, _ in verdict.others), (name, verdict)
        [culprit] = [report for report in told if report.rank == rank]
        assert (culprit.state, f"in {function}" in culprit.stack) == (state, True), (name, culprit)
        group.put(f"go-{name}")
        if state == "frozen":
            assert processes.status(pid).state == "T"
            os.kill(pid, signal.SIGCONT)
        elif state == "silent":
            os.close(os.open(group.shared / "fifo", os.O_WRONLY | os.O_NONBLOCK))
    assert all(state.succeeded for state in await group.ended()), group.logs()


async def test_sends_receives_and_output_are_progress_after_collectives(pods):
    group = await pods.start(
        workers_per_pod=2, files=FILES, env={"CASE": "advance_in_turn"}, **SCRIPT
    )
    group.order_run()
    await group.get("sending")
    seen = len(group[0].operator.states)
    await group.get("advanced")
    assert not any(state.quiet for state in group[0].operator.states[seen - 1 :]), group.logs()
    await harness.until(lambda: latest(group)[0].quiet)


async def test_long_steps_seldom_read_the_record_and_a_monitored_barrier_leaves_no_wait(pods):
    env = {"CASE": "saves_after_the_others_have_ended"}
    group = await pods.start(workers_per_pod=3, files=FILES, env=env, **SCRIPT)
    group.order_run()
    assert await group.get("looks") == 1

    def once_two_have_ended():
        told = reports(group) or []
        return sum(report.state == "finished" for report in told) == 2 and told

    verdict = stall_verdict.judge(await harness.until(once_two_have_ended, group.logs))
    assert (verdict.kind, verdict.culprits) == (stall_verdict.Kind.IDLE, [0])


LEFT, MISMATCH = "LeftEarly", "CollectiveMismatch"
# The case, its pods and the ranks in each, how they are started, and what must be said.
ENDINGS = [
    ("returns_early", (1, 2), FUNCTION, LEFT, 1, ["rank 0 waited in all_reduce of 4 float32"]),
    ("skips_a_report", (2, 1), FUNCTION, LEFT, 1, ["pod-1 finished, while rank 0 waited in rep"]),
    ("exits_with_0", (3, 1), SCRIPT, LEFT, 1, ["finished, while ranks 0, 2 waited in barrier"]),
    ("exits_with_3", (1, 2), SCRIPT, "ExitCode", 1, ["code 3, while rank 0 waited in all_reduce"]),
    ("exits_unannounced", (2, 1), SCRIPT, LEFT, 1, ["rank 0 waited in all_reduce of 4"]),
    ("skips_its_send", (2, 1), SHELL, LEFT, 0, ["rank 1 waited in recv of 2 float32 from rank 0"]),
    ("other_operation", (1, 3), TORCHRUN, MISMATCH, 2, ["called broadcast", "0-1 called all_red"]),
    ("larger", (3, 1), SCRIPT, MISMATCH, 1, ["of 4000 float32", "2 called all_reduce of 400 "]),
    ("smaller", (1, 2), SHELL, MISMATCH, None, ["0 called all_reduce of 4000 ", "of 400 float32"]),
    ("other_type", (1, 3), FUNCTION, MISMATCH, 0, ["of 400 float64", "of 400 float32"]),
    ("other_group", (1, 3), PER_POD, MISMATCH, 1, ["call 1 of group 1", "4 of the default group"]),
    ("both_receive", (1, 2), ACCELERATE, MISMATCH, None, ["from rank 0", "from rank 1"]),
    ("times_out", (1, 3), SCRIPT, "Hang", 2, ["in get, while ranks 0-1 waited in all_reduce"]),
    ("watchdog", (3, 1), SHELL, "Hang", 1, ["in get, while ranks 0, 2 waited in all_reduce"]),
    ("times_out", (1, 3), PER_POD, "Hang", 2, ["hung at helpers.py"]),
]


@pytest.mark.parametrize(
    ("case", "shape", "launch", "reason", "rank", "words"), ENDINGS, ids=[row[0] for row in ENDINGS]
)
async def test_the_cause_of_an_attempts_end(pods, case, shape, launch, reason, rank, words):
    count, per_pod = shape
    group = await pods.start(
        count, workers_per_pod=per_pod, files=FILES, env={"CASE": case}, **launch
    )
    group.order_run()

    def is_blocked():
        # A launcher that is slow to import is quiet too, and then no rank has a place.
        placed = [one for one in reports(group) or () if one.place]
        return placed and all(
            one.position and any(g.name != "trainshed" for g in one.position.groups)
            for one in placed
        )

    def has_failed():
        return any(state.failure for state in latest(group))

    # As the operator does: at a failure, or once hangTimeoutS is over.
    await harness.until(lambda: has_failed() or (reason != "Hang" and is_blocked()), group.logs)
    hung = not has_failed()
    for agent in group.agents:
        agent.operator.order("stop", 1, hung=hung)
    await group.ended()
    cause = root_cause.find(members(group), per_pod, announced=False)
    assert (cause.reason, cause.rank, cause.blames_node) == (reason, rank, False), latest(group)
    assert all(part in cause.summary for part in words), cause.summary
    assert f"in {case}" in cause.detail or reason == "ExitCode"
