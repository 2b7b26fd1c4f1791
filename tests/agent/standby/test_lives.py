"""When there are standbys, and what becomes of them."""

import os
import re
import signal
import zlib

import pytest

from tests.agent import harness
from trainshed.agent.process import processes
from trainshed.protocol import framing

WAIT = "while not os.path.exists(os.environ['SHARED'] + '/go'): time.sleep(0.01)"


@pytest.mark.parametrize(
    ("ending", "summary"),
    [
        ("os._exit(7)", "exited with code 7"),
        ("raise KeyError('k')", "raised KeyError: 'k'"),
        ("import ctypes; ctypes.string_at(0)", "was killed by SIGSEGV"),
    ],
)
async def test_the_agent_sees_how_a_warm_worker_ends(job, ending, summary):
    started = await (await job(end=ending)).warm_up()
    started.group.put("go-2")
    assert (await started.restart())["warm"]
    [state] = await started.group.ended(2)
    assert state.failure.summary == summary
    assert ("train.py" in state.failure.detail) == (ending != "os._exit(7)")


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"env": {"TRAINSHED_FORK": "0"}}, "TRAINSHED_FORK is 0"), ({"launch": "PerPod"}, "PerPod")],
)
async def test_a_job_that_has_no_standbys_says_why(job, options, problem):
    started = await job(**options)
    assert problem in await started.problem()
    assert not started.state().warming


async def test_a_standby_that_is_killed_while_it_waits_harms_no_worker_and_is_replaced(job):
    started = await (await job()).warm_up()
    await started.kill(started.standbys()[0])
    await started.until(lambda: len(started.standbys()) == 2)
    assert (started.state().phase, started.state().failure) == ("running", None)
    assert (await started.restart())["pid"] == started.standbys()[1]


async def test_the_next_standby_waits_for_a_restarts_first_step(job):
    step = "from trainshed.ipc import steps; steps.note_report(1); helpers.get('end')"
    started = await (await job(end=step, agent="pool._LONGEST_POLL_S = 0.05")).warm_up()
    started.group.order_stop()
    await started.group.ended()
    started.group.order_run(2, has_stepped=True)
    assert (await started.group.get("2-0"))["warm"]
    await started.until(lambda: not started.state().standby.ready)
    link = await started.group[0].dial(framing.Role.LEARNER)
    taught = await link.receive_bytes()
    link.close()
    assert len(taught) < 200, "a spare would start its imports"
    assert len(started.standbys()) == 1
    started.group.put("go-2")
    await started.ready()


async def test_a_frozen_standby_gives_way_to_a_fresh_worker(job):
    started = await (await job(agent="standby.ANSWER_TIMEOUT_S = 0.1")).warm_up()
    os.kill(started.standbys()[0], signal.SIGSTOP)
    assert not (await started.restart())["warm"]
    await started.group[0].logged("the standby did not answer")
    await started.gone(started.standbys()[0])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"env": {"FAULT": "os.kill(os.getpid(), 9)"}}, "ended during its imports"),
        (
            {"env": {"FAULT": "time.sleep(600)"}, "agent": "standby.IMPORT_TIMEOUT_S = 0.2"},
            "imports did not end",
        ),
    ],
)
async def test_after_a_standby_that_never_gets_ready_the_restart_is_cold(job, options, problem):
    started = await job(**options)
    await started.begin()
    assert problem in await started.problem()
    assert not (await started.restart())["warm"]


async def test_a_standby_that_is_half_warm_is_used(job):
    started = await job(
        after="import library.lazy; seen['lazy'] = library.lazy.AHEAD", env={"FAULT": WAIT}
    )
    await started.begin()
    [standby] = await started.until(started.standbys)
    started.group.order_stop()
    started.group.order_run(2)
    await started.until(lambda: has_an_offer(standby))
    started.group.put("go")
    seen = await started.group.get("2-0")
    assert (seen["pid"], seen["warm"], seen["lazy"]) == (standby, True, False)


async def test_an_attempt_can_be_stopped_while_it_waits_for_a_standby(job):
    started = await job(env={"FAULT": WAIT})
    await started.begin()
    await started.until(started.standbys)
    started.group.order_run(2)
    await started.group[0].logged("attempt 2 starts")
    started.group.order_stop(2)
    assert (await started.group.ended(2))[0].failure is None
    started.group.put("go")
    await started.begin(3)


async def test_a_standby_learns_what_the_program_imports_later(job):
    end = """
        import library.lazy
        helpers.put(f"lazy-{ATTEMPT}", library.lazy.AHEAD)
        helpers.get("never")
    """
    started = await job(end=end)
    await started.warm_up()
    count = len(started.group[0].operator.states)
    started.group.put("go-1")
    await started.until(
        lambda: any(not s.standby.ready for s in started.group[0].operator.states[count:])
    )
    await started.ready()
    started.group.put("go-2")
    assert [(await started.restart())["pid"]] == started.standbys()
    assert await started.group.get("lazy-2")


@pytest.mark.parametrize("fault", ["", "time.sleep(600)"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_standby_ends_with_its_agent(job, number, fault):
    started = await job(env={"FAULT": fault})
    worker = await started.begin()
    [standby] = await started.until(started.standbys)
    started.group[0].process.send_signal(number)
    started.group.put("go-1")
    await started.group[0].exit_code()
    await started.gone(standby)
    await started.gone(worker["pid"])


async def test_standbys_give_way_when_memory_gets_short_and_stay_away_for_that_attempt(job):
    gauge = (
        "import os; short = os.environ['SHARED'] + '/short'\n"
        "free = lambda: (1 if os.path.exists(short) else 7) << 30\n"
        "memory.Gauge.read = lambda _: [memory.Room(free(), 8 << 30)]"
    )
    started = await (await job(agent=gauge)).warm_up()
    started.group.put("short")
    assert "too little memory" in await started.problem()
    await started.gone(started.standbys()[0])
    assert (started.state().standby.ready, started.state().standby.memory) == (False, 0)
    (started.group.shared / "short").unlink()
    assert not (await started.restart())["warm"]
    await started.ready()
    assert started.state().standby.problem is None


async def test_a_spare_learns_from_a_pod_and_leaves_to_the_worker_what_reads_its_rank(job):
    framework = """
        import os
        os.environ["SETTING"] = os.environ["SECRET"] + " and more"
        import library
        AHEAD = os.readlink("/proc/self/fd/1").startswith("/memfd:")
        RANK = os.environ.get("RANK")
    """
    before = """
        os.environ["SECRET"] = "from a file"
        import framework
        seen["framework"] = [framework.AHEAD, framework.RANK]
    """
    started = await job(before, installed={"framework.py": framework}, count=3)
    spare = started.group.agents.pop()
    assert spare.operator.states[-1].warming
    await started.warm_up()
    started.teach(spare)
    state = await spare.operator.wait_for(lambda state: not state.warming)
    assert (state.phase, state.standby.ready, state.standby.problem) == ("idle", True, None)
    assert "ignoring" not in spare.log()
    link = await started.group[0].dial(framing.Role.LEARNER)
    with pytest.raises(zlib.error):
        zlib.decompress((await link.receive_bytes())[16:])
    link.close()

    started.group.order_stop()
    await started.group.ended()
    started.group.agents[1] = spare
    seen = await started.begin(2, rank=1)
    assert (seen["warm"], seen["framework"]) == (True, [False, "1"])
    assert (seen["setting"], started.runs(2, rank=1)) == ("from a file and more", 1)
    await spare.operator.wait_for(lambda state: state.attempt == 2 and not state.standby.ready)
    await started.ready(1)
    assert (await started.restart(3, rank=1))["framework"] == [True, "1"]


async def test_a_spare_that_is_needed_amid_its_imports_goes_on_with_its_new_rank(job):
    framework = {"framework.py": "import os, library\nRANK = os.environ['RANK']"}
    before = "import framework; seen['rank'] = framework.RANK"
    fault = f"if '/pod-2/' in os.getcwd():\n    {WAIT}"
    started = await job(before, installed=framework, count=3, env={"FAULT": fault})
    spare = started.group.agents.pop()
    await started.warm_up()
    started.teach(spare)
    await started.until(lambda: len(started.standbys()) == 3)
    started.teach(spare, pod=1)
    started.group.order_stop()
    started.group.agents[1] = spare
    started.group.order_run(2)
    await started.until(lambda: has_an_offer(started.standbys()[2]))
    started.group.put("go")
    seen = await started.group.get("2-1")
    assert (seen["pid"], seen["rank"], started.runs(2, 1)) == (started.standbys()[2], "1", 1)


def has_an_offer(pid):
    """The descriptors in it are on their way."""
    infos = (processes.read(pid, f"fdinfo/{number}") for number in os.listdir(f"/proc/{pid}/fd"))
    return any(re.search(rb"scm_fds:\s*[1-9]", info) for info in infos)


async def test_a_spare_whose_teacher_knows_nothing_yet_keeps_nobody_waiting(job):
    started = await job(count=2, agent="pool.TEACHER_WAIT_S = 600")
    spare = started.group.agents.pop()
    started.teach(spare)
    assert not (await spare.operator.wait_for(lambda state: not state.warming)).standby.ready
    await started.begin()
    await harness.until(lambda: spare.operator.states[-1].standby.ready, spare.log)
