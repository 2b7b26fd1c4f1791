"""The agent's life: start-up, orders, connections and signals."""

import asyncio
import dataclasses
import itertools
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.agent import harness
from trainshed.protocol import checks, framing, job, messages

WAITS = """
import os, helpers
def main():
    helpers.put(f"pid-{os.environ['RANK']}", os.getpid())
    helpers.get("go")
"""


def outcome(state):
    """Without where its ranks were, and with no check of the node made."""
    assert state.preparation == messages.Preparation(checks=checks.Checks(stage="ready"))
    return dataclasses.replace(state, ranks=[], preparation=messages.Preparation())


@pytest.mark.parametrize(("succeeded", "code"), [(True, 0), (False, 79)])
async def test_an_attempt_runs_once_and_its_result_is_kept_until_exit(pods, succeeded, code):
    group = await pods.function("def main(): print('trained')")
    group.order_run()
    await group.succeed()
    phases = ((state.attempt, state.phase) for state in group[0].operator.states)
    changes = [phase for phase, _ in itertools.groupby(phases)]
    assert changes == [(0, "idle"), (1, "running"), (1, "ended")]
    group.order_run()
    group[0].operator.order("exit", 1, succeeded=succeeded)
    assert await group[0].exit_code() == code
    assert group[0].log().splitlines() == [
        "trainshed: attempt 1 starts: rank 0 of 1",
        "trained",
        "trainshed: attempt 1 succeeded",
    ]


async def test_workers_finish_with_no_operator_and_every_operator_hears(pods):
    group = await pods.function(WAITS)
    group.order_run()
    await group.get("pid-0")
    group[0].operator.close()
    overlapping = [await group[0].connect(), await group[0].connect()]
    group.put("go")
    assert [(await operator.ended()).succeeded for operator in overlapping] == [True, True]
    assert (await group[0].connect()).states[0].succeeded


async def test_a_stopped_attempt_has_not_failed_and_never_starts_again(pods):
    group = await pods.function(WAITS)
    group.order_run()
    pid = await group.get("pid-0")
    group.order_stop()
    (ended,) = await group.ended()
    assert outcome(ended) == messages.AgentState(attempt=1, phase="ended")
    assert [report.rank for report in ended.ranks] == [0]
    assert not harness.is_alive(pid)

    group.order_stop(attempt=3)
    group.order_run(attempt=3)
    group.order_run(attempt=2)
    (ended,) = await group.ended(3)
    assert (outcome(ended), ended.ranks) == (messages.AgentState(attempt=3, phase="ended"), [])
    group.put("go")
    await group.succeed(attempt=4)
    assert group[0].log().count(" starts: ") == 2


async def test_a_newer_attempt_replaces_a_running_one(pods):
    group = await pods.function(WAITS, 2)
    group.order_run()
    pids = [await group.get("pid-0"), await group.get("pid-1")]
    for attempt in range(2, 6):
        group.order_run(attempt)
    await harness.until(lambda: not any(map(harness.is_alive, pids)))
    group.put("go")
    await group.succeed(attempt=6)


async def test_exit_ends_running_workers(pods):
    group = await pods.function(WAITS)
    group.order_run()
    pid = await group.get("pid-0")
    group[0].operator.order("exit", 1)
    assert await group[0].exit_code() == 79
    assert not harness.is_alive(pid)


async def test_strangers_garbage_and_peers_give_no_orders(pods):
    group = await pods.function(WAITS)
    agent = group[0]
    exit_order = messages.to_json(messages.Order(verb="exit", attempt=9))
    with socket.create_connection((agent.host, agent.port)) as _silent:
        reader, writer = await asyncio.open_connection(agent.host, agent.port)
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: pod\r\n\r\n")
        assert len(await reader.read()) == framing.GREETING_BYTES
        writer.close()
        with pytest.raises(framing.AuthenticationError):
            await agent.dial(key=b"another job's key")
        peer = await agent.dial(framing.Role.PEER)
        peer.send(exit_order)
        with pytest.raises(EOFError):
            await peer.receive()
        peer.close()
        for nonsense in ({}, {"verb": "run", "attempt": 5}, {"verb": "stop", "attempt": "x"}):
            agent.operator.link.send(nonsense)
        group.put("go")
        await group.succeed()
    assert "Traceback" not in agent.log()


@pytest.mark.parametrize("command", [["python", "train.py"], ["sh", "-c", "python train.py; :"]])
async def test_sigterm_reaches_workers_which_may_take_their_time(pods, command):
    script = """
        import os, signal, sys, helpers
        rank = os.environ["RANK"]
        def save(*_):
            helpers.put(f"told-{rank}")
            if rank == "1":
                helpers.get("go")
                helpers.put("saved")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        helpers.put(f"pid-{rank}", os.getpid())
        helpers.get("never")
    """
    group = await pods.start(files={"train.py": script}, command=command, workers_per_pod=2)
    group.order_run()
    quick, _ = await group.get("pid-0"), await group.get("pid-1")
    group[0].process.terminate()
    await group[0].operator.wait_for(lambda state: state.phase == "terminating")
    await group.get("told-1")
    await harness.until(lambda: not harness.is_alive(quick))
    group.put("go")
    assert await group[0].exit_code() == 128 + signal.SIGTERM
    assert await group.get("saved")
    last = await group[0].operator.wait_for(lambda state: state.drained)
    assert [report.rank for report in last.ranks] == [0, 1]
    assert outcome(last) == messages.AgentState(
        attempt=1, phase="terminating", wary=True, drain="signal", drained=True
    )


async def test_sigterm_ends_an_idle_agent_and_one_that_waits_for_peers(pods):
    group = await pods.function(WAITS, 2)
    group.order_run(only=[0])
    await group[0].operator.wait_for(lambda state: state.phase == "running")
    for agent in group.agents:
        agent.process.terminate()
        assert await agent.exit_code() == 128 + signal.SIGTERM


async def test_a_taken_port_is_named_in_the_termination_message(pods):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        group = await pods.function(WAITS, port=port, connect=False)
        assert await group[0].exit_code() == 1
    assert f"cannot listen on port {port}" in group[0].termination_message()


async def test_an_old_python_is_named_in_the_termination_message(pods):
    pretend = (
        "import runpy, sys; sys.version_info = (3, 9); runpy.run_path(sys.argv[1], {}, '__main__')"
    )
    group = await pods.function(WAITS, python=[sys.executable, "-c", pretend], connect=False)
    assert await group[0].exit_code() == job.EXIT_UNSUPPORTED
    assert "needs Python 3.10 or newer" in group[0].termination_message()
    assert group[0].termination_message() == group[0].log()


async def test_the_archive_needs_only_the_standard_library_and_little_memory(pods):
    group = await pods.function("def main(): pass", python=[sys.executable, "-S"])
    await group.succeed()
    with open(f"/proc/{group[0].process.pid}/statm") as statm:
        resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    assert resident < 30 << 20


def test_importing_the_package_loads_nothing_else_of_it():
    code = "import sys, trainshed; print([m for m in sys.modules if m.startswith('trainshed.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
