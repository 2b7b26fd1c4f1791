"""Signs of progress, and what is said of workers that show none."""

import os
import re
import signal

import pytest

from tests.agent import harness
from trainshed.agent.diagnostics.hangs import Counters, Monitor
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Agent
from trainshed_operator.controller.failures import hangs


def ranks_shown_in_main(group):
    """In the stacks. A rank may also log a traceback of its own, once another pod is stopped."""
    stack = r"^\[rank (\d)\] Main thread:\n(?:\[rank \1\]  .*\n)*?"
    frame = r'\[rank \1\] +File ".*train.py", line \d+, in main$'
    return sorted(re.findall(stack + frame, group.logs(), re.M))


async def fall_quiet(group):
    def all_quiet():
        states = [agent.operator.states[-1] for agent in group.agents]
        return all(state.quiet and state.progressed for state in states)

    await harness.until(all_quiet, group.logs)


async def culprit(group):
    """What the operator would find."""
    for agent in group.agents:
        agent.operator.order("stop", 1, hung=True)
    states = await group.ended()
    assert all(state.progressed for state in states)  # or the restart would be taken for a repeat
    failures = [state.failure for state in states]
    assert {failure.reason for failure in failures} == {"Hang"}
    members = [Member(0, "", "pod", None, Agent(), None, state) for state in states]
    return hangs.explain(members)


async def test_the_rank_that_keeps_a_report_waiting_is_named_despite_its_output(start):
    source = """
        def load_batch():
            while RANK == 2:
                print("still alive")
                time.sleep(0.2)

        def main():
            trainshed.report({})
            load_batch()
            trainshed.report({})
    """
    group = await start(source, workers_per_pod=2)
    group.order_run()
    await fall_quiet(group)
    failure = await culprit(group)
    assert failure.rank == 2
    assert failure.error.startswith("hung at train.py:")
    assert failure.error.endswith(" in load_batch")
    assert "load_batch()" in failure.detail
    assert ranks_shown_in_main(group) == ["0", "1", "2", "3"]


async def test_torch_collectives_are_progress_and_the_rank_with_fewest_is_stuck(pods):
    source = """
        import time, helpers, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        for _ in range(2):  # DDP's second forward has a collective of its own
            model(torch.ones(2)).backward()
        while not (dist.get_rank() == 1 and (helpers.SHARED / "stall").exists()):
            model(torch.ones(2)).backward()
            time.sleep(0.05)
        helpers.put("stalled")
        time.sleep(1000)
    """
    group = await pods.script(source, 2)
    group.order_run()
    for agent in group.agents:
        await agent.operator.wait_for(lambda state: state.progressed and not state.quiet)
    group.put("stall")
    await group.get("stalled")
    await fall_quiet(group)
    failure = await culprit(group)
    assert (failure.rank, failure.error) == (1, "hung at train.py:11 in <module>")
    assert " in backward" in group[0].log()


async def test_under_a_shell_the_stuck_rank_is_named_and_its_children_show_their_stacks(pods):
    source = """
        import os, helpers, trainshed
        def load_batch():
            os.fork() and os.wait()
            helpers.get("never")
        trainshed.report({})
        if os.environ["RANK"] == "1":
            load_batch()
        trainshed.report({})
    """
    files = {"train.py": source, "monitor.py": "import helpers; helpers.get('never')"}
    command = ["sh", "-c", "python monitor.py & python train.py | tee log"]
    group = await pods.start(2, files=files, command=command)
    group.order_run()
    await fall_quiet(group)
    failure = await culprit(group)
    assert (failure.rank, failure.error) == (1, "hung at train.py:4 in load_batch")
    assert "line 5, in load_batch" in group[1].log()


async def test_taking_the_stacks_does_not_crash_a_rank_whose_threads_run(start):
    source = """
        import threading

        def descend(depth):
            return depth and sum(descend(depth - 1) for _ in "x")

        def spin():
            while True:
                descend(200)

        def main():
            trainshed.report({})
            threading.Thread(target=spin, daemon=True).start()
            time.sleep(1000)
    """
    group = await start(source, workers_per_pod=2)
    group.order_run()
    await fall_quiet(group)
    await culprit(group)
    assert "Segmentation fault" not in group.logs()
    assert ranks_shown_in_main(group) == ["0", "1", "2", "3"]


async def test_a_rank_that_holds_the_gil_shows_its_stack(pods):
    source = """
        import ctypes, os
        def train():
            print("step 1")
            ctypes.PyDLL(None).read(os.pipe()[0], ctypes.create_string_buffer(1), 1)
        train()
    """
    group = await pods.script(source, 2)
    group.order_run()
    await fall_quiet(group)
    failure = await culprit(group)
    assert "holds the GIL" in failure.summary
    assert all(" in train\n" in agent.log() for agent in group.agents), group.logs()


async def test_a_frozen_rank_shows_where_it_froze_and_not_where_it_went_on(pods):
    source = """
        import os, signal, helpers
        def forward():
            os.kill(os.getpid(), signal.SIGSTOP)
        print("step 1", flush=True)
        forward()
        helpers.get("never")
    """
    group = await pods.script(source, 2)
    group.order_run()
    await fall_quiet(group)
    await culprit(group)
    assert all(" in forward\n" in agent.log() for agent in group.agents), group.logs()


@pytest.mark.parametrize("command", [["python", "train.py"], ["sh", "-c", "python train.py; :"]])
async def test_output_is_progress_and_a_frozen_rank_shows_its_stack(pods, command):
    source = """
        import os, helpers
        def train():
            print("step 1")
            helpers.put(f"pid-{os.environ['RANK']}", os.getpid())
            helpers.get("never")
        train()
    """
    group = await pods.start(2, files={"train.py": source}, command=command)
    group.order_run()
    frozen = await group.get("pid-1")
    os.kill(frozen, signal.SIGSTOP)
    await fall_quiet(group)
    failure = await culprit(group)
    assert failure.rank == 1
    assert "stopped by a signal" in failure.summary
    assert all(" in train\n" in agent.log() for agent in group.agents), group.logs()
    assert not harness.is_alive(frozen)


@pytest.mark.parametrize(
    ("sample", "progressed", "quiet"),
    [
        (lambda second: Counters(stderr_bytes=80), False, True),
        (lambda second: Counters(stderr_bytes=80 * second), True, False),
        (lambda second: Counters(collectives=min(second, 5), stdout_bytes=second), True, True),
        (lambda second: Counters(collectives=1, stdout_bytes=second), True, False),
        (lambda second: Counters(reporting_s=1, stdout_bytes=second, finished=True), True, False),
        (lambda second: Counters(collectives=99, last_lines=second, own_output=1), True, True),
        (lambda second: Counters(collectives=99, last_lines=1, own_output=second), True, True),
        (
            lambda second: Counters(collectives=99, last_lines=second, own_output=second),
            True,
            False,
        ),
    ],
    ids=[
        "an import's warning",
        "a log",
        "a heartbeat through a hang",
        "one barrier, then a log",
        "an export",
        "a thread's heartbeat after a fast loop",
        "a retry's one line",
        "an evaluation's log",
    ],
)
def test_what_output_proves(sample, progressed, quiet):
    monitor = Monitor(lambda: None)
    for second in range(1, 10):
        monitor.note(sample(second), second)
    assert (monitor.progressed, monitor.quiet) == (progressed, quiet)
