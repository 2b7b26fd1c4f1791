"""However `trainshed run` ends, it leaves nothing of its own and touches nothing of others'."""

import os
import pathlib
import signal
import subprocess
import uuid

import pytest

from tests.e2e.cluster import wait_until
from tests.support.local_runs import SPAWNER, manifest, run
from trainshed.agent.process import processes

__all__ = ["run"]

CHATTER = """
    import helpers

    def main():
        helpers.put("started")
        while True:
            print("x" * 1000)
"""


def started(running):
    return [running.get(f"rank-{rank}") for rank in range(2)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_aborts_the_job(run, number):
    # The suite itself may run under nohup, which the command would inherit and respect.
    running = run(manifest(SPAWNER), "-o", "json", wrapper=["env", "--default-signal=HUP"])
    started(running)
    os.killpg(running.process.pid, number)  # as a terminal sends it
    running.expect(128 + number)
    assert running.status["state"] == "Aborted"
    assert running.err.endswith(f"trainshed: Aborted: Interrupted by {number.name}\n")


def test_nohup_is_respected(run):
    running = run(manifest(SPAWNER), wrapper=["nohup"])
    started(running)
    running.process.send_signal(signal.SIGHUP)
    running.put("finish")
    running.expect(0)


def test_a_second_ctrl_c_does_not_wait_for_a_frozen_agent(run):
    running = run(manifest(SPAWNER), "-o", "json")
    os.kill(started(running)[0]["agent"], signal.SIGSTOP)
    running.process.send_signal(signal.SIGINT)
    wait_until(lambda: "stopping the workers" in running.err)
    running.process.send_signal(signal.SIGINT)
    running.expect(130)
    assert running.status["state"] == "Aborted"


def test_a_closed_pipe_ends_the_run(run):
    running = run(manifest(CHATTER), stdout=subprocess.PIPE)
    assert running.process.stdout.readline().startswith(b"[rank ")
    running.process.stdout.close()
    assert "Traceback" not in running.expect(128 + signal.SIGPIPE).err


def test_ctrl_c_works_while_the_reader_has_stalled(run):
    running = run(manifest(CHATTER), stdout=subprocess.PIPE)
    with running.process.stdout:
        running.get("started")
        running.process.send_signal(signal.SIGINT)
        running.expect(130)


@pytest.mark.parametrize("victim", ["agent", "keeper"])
def test_a_killed_pod_takes_its_processes_along_and_is_replaced(run, victim):
    job = manifest(SPAWNER, runConfig={"failureConfig": {"maxFailures": 1}})
    running = run(job, "-o", "json")
    survivor, doomed = started(running)
    agent = doomed["agent"]
    os.kill(agent if victim == "agent" else processes.status(agent).parent, signal.SIGKILL)
    assert running.get("rank-1-again")["agent"] != agent
    assert running.get("rank-0-again")["agent"] == survivor["agent"]
    assert not {agent, doomed["pid"]} & set(running.pids())
    running.put("finish")
    status = running.expect(0).status
    assert (status["lastFailure"]["reason"], status["failures"]["worker"]) == ("AgentExited", 1)


def test_sigterm_to_an_agent_is_an_eviction(run):
    running = run(manifest(SPAWNER), "-o", "json")
    os.kill(started(running)[1]["agent"], signal.SIGTERM)
    running.get("rank-1-again")
    running.put("finish")
    assert running.expect(0).status["failures"] == {"worker": 0, "controller": 0, "preemption": 1}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_only_its_own_shared_memory_and_processes_go(run, number):
    own, others = (pathlib.Path(f"/dev/shm/torch_{uuid.uuid4().hex}") for _ in range(2))
    code = f"""
        import helpers

        def main():
            held = open({str(own)!r}, "w")
            helpers.put("started")
            helpers.get("finish")
    """
    # A shell's earlier job stays a child of the command that the shell becomes.
    wrapper = ["sh", "-c", 'env -i sleep 600 & echo $! > "$SHARED/bystander"; exec "$@"', "sh"]
    in_a_pod = {"TRAINSHED_PRIVATE_SHM": "/dev/shm"}
    running = run(manifest(code, workers=1), env=in_a_pod, wrapper=wrapper)
    running.get("started")
    bystander = running.get("bystander")
    try:
        others.touch()
        running.process.send_signal(number)
        wait_until(lambda: not running.pids())
        assert (own.exists(), others.exists()) == (False, True)
        assert processes.status(bystander).state == "S"
    finally:
        os.kill(bystander, signal.SIGKILL)
        own.unlink(missing_ok=True)
        others.unlink(missing_ok=True)
