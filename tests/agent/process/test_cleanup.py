"""An attempt leaves nothing behind, and takes nothing that is not its own."""

import mmap
import os
import signal
import subprocess
import sys

import pytest

from tests.agent import harness
from trainshed.agent.process import shared_memory
from trainshed.protocol import job

DAEMONISES = """
import os, signal, helpers
def main():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            helpers.put("daemon", os.getpid())
            helpers.get("never")
        os._exit(0)
    helpers.put("worker", os.getpid())
    helpers.get("go")
"""


@pytest.mark.parametrize("ending", ["success", "stop", "stop while frozen"])
async def test_daemons_end_with_their_attempt(pods, ending):
    group = await pods.function(DAEMONISES)
    group.order_run()
    pids = [await group.get("worker"), await group.get("daemon")]
    if ending == "stop while frozen":
        os.kill(pids[0], signal.SIGSTOP)
    group.put("go") if ending == "success" else group.order_stop()
    [state] = await group.ended()
    assert (state.succeeded, state.failure) == (ending == "success", None)
    assert not any(map(harness.is_alive, pids))


async def test_orphans_are_reaped_while_the_attempt_runs(pods):
    group = await pods.function(DAEMONISES)
    group.order_run()
    daemon = await group.get("daemon")
    os.kill(daemon, signal.SIGKILL)
    await harness.until(lambda: not harness.is_alive(daemon))
    assert group[0].operator.states[-1].phase == "running"


async def test_a_wrappers_background_process_is_left_alone(pods):
    wrapper = ["sh", "-c", 'sleep 600 & echo $! > "$SHARED/sshd"; exec "$@"', "sh"]
    group = await pods.function("def main(): pass", wrapper=wrapper)
    await group.succeed()
    assert harness.is_alive(await group.get("sshd"))


async def test_processes_that_cannot_be_killed_end_the_agent(pods):
    # No test can put a process into uninterruptible sleep, so this agent's SIGKILL does nothing.
    powerless = (
        "import os, runpy, sys; os.kill = lambda *_: None;"
        "from trainshed.agent.process import processes; processes.KILL_TIMEOUT_S = 0.2;"
        "runpy.run_path(sys.argv[1], {}, '__main__')"
    )
    group = await pods.function(DAEMONISES, python=[sys.executable, "-c", powerless])
    group.order_run()
    daemon = await group.get("daemon")
    try:
        group.order_stop()
        assert await group[0].exit_code() == job.EXIT_WEDGED
    finally:
        os.kill(daemon, signal.SIGKILL)
    assert f"pid {daemon}" in group[0].termination_message()
    assert all(state.phase != "ended" for state in group[0].operator.states)


async def test_private_shared_memory_is_emptied_of_what_the_attempt_made(pods):
    script = 'cd "$TRAINSHED_PRIVATE_SHM"; mkdir dir; touch batch dir/x; ln -s "$SHARED" link'
    group = await pods.start(command=["sh", "-c", script])
    (group[0].shm / "from-an-init-container").touch()
    group.put("kept")
    await group.succeed()
    assert os.listdir(group[0].shm) == ["from-an-init-container"]
    assert await group.get("kept")


async def test_shared_memory_that_others_may_use_loses_only_what_is_surely_ours(tmp_path):
    shm = tmp_path / "shm"
    shm.mkdir()
    (shm / "torch_older").write_text("x")
    leftovers = shared_memory.Leftovers(None, str(shm))
    for name in ("torch_ours", "torch_both", "torch_theirs", "database"):
        (shm / name).write_text("x")
    hold = (
        "import sys; files = [open(n) for n in sys.argv[1:]]; print(flush=True); sys.stdin.read()"
    )
    held = ["torch_older", "torch_ours", "torch_both", "database"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, *held], cwd=shm, **pipes) as worker:
        worker.stdout.readline()
        leftovers.note_use(lambda: [worker.pid])
    with open(shm / "torch_both", "r+b") as file, mmap.mmap(file.fileno(), 0):
        await leftovers.remove()
    assert sorted(os.listdir(shm)) == ["database", "torch_both", "torch_older", "torch_theirs"]
