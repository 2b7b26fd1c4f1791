"""What `trainshed stacks` runs in a pod, against real workers."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.agent import harness
from trainshed.agent import paths as agent_paths
from trainshed.agent.process import processes
from trainshed.protocol import job as layout
from trainshed.protocol.messages import Replica
from trainshed_client import stacks

SOURCE = """
    import ctypes, os, threading, helpers
    RANK = int(os.environ["RANK"])

    def healthy():
        threading.Thread(target=helpers.get, args=["go"], name="prefetch").start()
        helpers.put(f"pid-{RANK}", os.getpid())
        helpers.get("go")

    def in_native_code():
        gate = os.open(helpers.SHARED / "gate", os.O_RDWR)
        read = ctypes.PyDLL(None).read  # keeps the GIL
        helpers.put(f"pid-{RANK}", os.getpid())
        assert read(gate, ctypes.create_string_buffer(1), 1) == 1

    in_native_code() if RANK == 1 else healthy()
"""


def start_asking(agent):
    variables = {
        agent_paths.ROOT_VARIABLE: str(agent.root),
        layout.POD_NAME_VARIABLE: agent.name,
        layout.POD_IP_VARIABLE: agent.host,
        layout.PORT_VARIABLE: str(agent.port),
    }
    command = [sys.executable, *stacks.COMMAND[1:-1], agent.root / "job" / layout.AGENT_FILE]
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE)


async def answer_of(asker):
    output, _ = await asyncio.to_thread(asker.communicate)
    assert asker.returncode == 0
    return json.loads(output)


async def ask(agent):
    return await answer_of(start_asking(agent))


async def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    await harness.until(lambda: processes.status(pid).state == "T")


@pytest.mark.parametrize(
    "command", [["python", "train.py"], ["sh", "-c", "python train.py || exit"]]
)
async def test_healthy_stuck_and_stopped_ranks_answer_and_go_on(pods, command):
    group = await pods.start(files={"train.py": SOURCE}, command=command, workers_per_pod=3)
    os.mkfifo(group.shared / "gate")
    assert await ask(group[0]) == []
    group.order_run()
    pids = [await group.get(f"pid-{rank}") for rank in range(3)]
    await harness.until(lambda: processes.status(pids[1]).state == "S")
    await stop(pids[2])

    healthy, stuck, stopped = sorted(await ask(group[0]), key=lambda stack: stack["rank"])
    assert [stack["pid"] for stack in (healthy, stuck, stopped)] == pids
    for stack in (healthy, stuck, stopped):
        title, outermost, *_ = stack["text"].splitlines()
        assert title == "Main thread:"
        assert outermost.endswith('train.py", line 16, in <module>')
    assert healthy["note"] == ""
    assert "Thread prefetch:" in healthy["text"]
    assert "GIL" in stuck["note"]
    assert stuck["text"].endswith("assert read(gate, ctypes.create_string_buffer(1), 1) == 1\n")
    assert stopped["note"] == "stopped by a signal"
    assert "in healthy" in stopped["text"]
    await harness.until(lambda: processes.status(pids[2]).state == "T")

    os.kill(pids[2], signal.SIGCONT)
    group.put("go")
    (group.shared / "gate").write_text("x")
    assert (await group.ended())[0].succeeded, group.logs()
    assert "File" not in group[0].log()


async def test_a_rank_that_is_stopped_amid_running_threads_survives_many_askers(pods):
    source = """
        import os, threading, helpers
        def descend(depth):
            return depth and descend(depth - 1)
        def churn():
            while not (helpers.SHARED / "go").exists():
                descend(900)
        threading.Thread(target=churn, name="prefetch").start()
        helpers.put("pid", os.getpid())
        helpers.get("go")
    """
    group = await pods.script(source)
    group.order_run()
    pid = await group.get("pid")
    for _ in range(5):
        await stop(pid)
        for (only,) in await asyncio.gather(*(ask(group[0]) for _ in range(3))):
            assert (only["pid"], only["note"]) == (pid, "stopped by a signal"), group.logs()
            assert "Thread prefetch:" in only["text"]
        os.kill(pid, signal.SIGCONT)
    group.put("go")
    assert (await group.ended())[0].succeeded, group.logs()


async def test_a_rank_that_is_stopped_with_the_gil_held_stays_so_if_the_asker_is_terminated(pods):
    group = await pods.script(SOURCE, workers_per_pod=2)
    os.mkfifo(group.shared / "gate")
    group.order_run()
    pid = await group.get("pid-1")
    await harness.until(lambda: processes.status(pid).state == "S")
    await stop(pid)
    asker = start_asking(group[0])
    await harness.until(lambda: processes.status(pid).state != "T" or asker.poll() is not None)
    asker.terminate()
    (stack,) = (one for one in await answer_of(asker) if one["pid"] == pid)
    assert stack["note"] == "stopped by a signal"
    assert "in in_native_code" in stack["text"]
    assert processes.status(pid).state == "T"


async def test_a_worker_whose_threads_contend_for_the_gil_survives_every_question(pods):
    source = """
        import copy, json, os, threading, helpers
        def work():
            nested = json.loads("[1," * 120 + "1" + "]" * 120)
            started.wait()
            while True:
                copy.deepcopy(nested)
        started = threading.Event()
        for _ in range(16):
            threading.Thread(target=work, daemon=True).start()
        helpers.put("pid", os.getpid())
        started.set()
        helpers.get("go")
        os._exit(0)
    """
    group = await pods.script(source)
    group.order_run()
    pid = await group.get("pid")
    for _ in range(2):
        for (only,) in await asyncio.gather(*(ask(group[0]) for _ in range(5))):
            assert (only["pid"], only["note"]) == (pid, ""), group.logs()
            assert only["text"].count(" in work\n") == 16
    group.put("go")
    assert (await group.ended())[0].succeeded, group.logs()


async def test_a_thread_that_computes_with_the_gil_held_is_shown_beside_the_main_one(pods):
    source = """
        import re, threading, helpers
        def tokenize():
            helpers.put("matching")
            re.match("(a+)+b", "a" * 99)
        threading.Thread(target=tokenize).start()
        helpers.get("never")
    """
    group = await pods.script(source)
    group.order_run()
    await group.get("matching")
    (only,) = await ask(group[0])
    main, other = only["text"].split("Thread:")
    assert "GIL" in only["note"]
    assert " in <module>" in main
    assert " in tokenize" in other


async def test_a_rank_without_python_is_named_by_its_place_in_the_world(pods):
    group = await pods.start(command=["sleep", "1000"])
    group.order_run(replica=Replica(index=2, count=3))
    await group[0].logged("starts: rank 0 of 1 in replica group 2 of 3")
    (only,) = await ask(group[0])
    assert (only["rank"], only["pid"]) == (2, None)
    assert "no Python" in only["note"]


async def test_a_source_file_that_cannot_be_read_holds_up_nothing(pods, tmp_path):
    os.mkfifo(stuck := tmp_path / "on_mount.py")
    group = await pods.function(f"""
        import time, helpers

        def main():
            exec(compile("helpers.put('up'); time.sleep(999)", {str(stuck)!r}, "exec"))
    """)
    group.order_run()
    await group.get("up")
    [answer] = await ask(group[0])
    assert "on_mount.py" in answer["text"]
    group[0].operator.order("stop", 1, hung=True)
    await group.ended()
    group[0].process.terminate()
    await group[0].exit_code()
