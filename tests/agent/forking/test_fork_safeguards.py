"""When workers are forked and when not, with a stand-in for torch that imports in no time."""

import os
import signal
import sys
import textwrap

import pytest

from tests.agent import harness
from trainshed.agent.process import processes

# `FAULT` is code that runs while the template, and only the template, imports it.
STAND_IN = """
import os, pathlib, time
import dependency

IMPORTED_BY = os.getpid()
SETTING = os.environ.get("SETTING")
cuda_is_broken = False

class default_generator:
    seed = lambda: None

class ones:
    def __init__(self, size, device):
        assert not cuda_is_broken or os.getpid() == IMPORTED_BY
    def item(self): return 1

if "--template" in open("/proc/self/cmdline").read():
    with open(os.environ["SHARED"] + "/templates", "a") as file:
        print(IMPORTED_BY, file=file)
    exec(os.environ.get("FAULT", ""))
"""
TELLS = """
import os, helpers, torch
seen = {"forked": torch.IMPORTED_BY != os.getpid(), "pid": os.getpid(), "setting": torch.SETTING,
        "origin": torch.dependency.ORIGIN}
helpers.put(os.environ["TORCHELASTIC_RESTART_COUNT"], seen)
"""
NOTE = "workers start afresh"


@pytest.fixture
def start(pods, tmp_path):
    site = tmp_path / "site-packages"
    site.mkdir()
    (site / "torch.py").write_text(STAND_IN)
    (site / "dependency.py").write_text("ORIGIN = 'installed'")
    (site / "meddler.py").write_text("import os; os.environ['SETTING'] = 'meddled'")

    async def start(before="", after="", *, env=None, files=None, **options):
        source = before + TELLS + textwrap.dedent(after)
        return await pods.start(
            files={"train.py": source} | (files or {}),
            env={"PYTHONPATH": str(site)} | (env or {}),
            **{"command": ["python", "train.py"]} | options,
        )

    return start


def has_ended(pid):
    """An orphan stays a zombie where nothing reaps it."""
    return not (found := processes.status(pid)) or found.state == "Z"


def templates(group):
    record = group.shared / "templates"
    return [int(pid) for pid in record.read_text().split()] if record.exists() else []


async def idle_forks(group, count):
    """The forks that wait to become workers, once there are that many."""

    def waiting():
        everyone = filter(None, map(processes.status, processes.visible_pids()))
        idle = {p.pid for p in everyone if p.name == "trainshed-idle" and p.parent == agent}
        return len(idle) == count and idle

    agent = group[0].process.pid
    return await harness.until(waiting)


async def run(group, attempt=1):
    await group.succeed(attempt)
    return await group.get(str(attempt - 1))


def with_setting(name, value):
    code = (
        "import runpy, sys; sys.path.insert(0, sys.argv[1]);"
        "from trainshed.agent.launch import forker;"
        f"forker.{name} = {value}; runpy.run_path(sys.argv[1], {{}}, '__main__')"
    )
    return [sys.executable, "-c", code]


async def test_one_template_warms_before_any_order_and_serves_every_attempt(start):
    group = await start("import os, sys; os.environ['WANDB_MODE'] = 'x'; sys.path.insert(0, 'lib')")
    await harness.until(lambda: templates(group))
    assert [(await run(group, attempt))["forked"] for attempt in (1, 2)] == [True, True]
    assert len(templates(group)) == 1
    assert NOTE not in group.logs()


@pytest.mark.parametrize("then", ["", "1 / 0"])
async def test_the_agent_says_when_the_template_has_stopped_warming(start, then):
    slow = f"while not os.path.exists(os.environ['SHARED'] + '/go'): time.sleep(0.01)\n{then}"
    group = await start(env={"FAULT": slow})
    await harness.until(lambda: templates(group) and group[0].operator.states)
    assert all(state.warming for state in group[0].operator.states)
    group.put("go")
    assert (await group[0].operator.wait_for(lambda state: not state.warming)).phase == "idle"


OWN = "ORIGIN = 'own'"


@pytest.mark.parametrize(
    ("options", "expected", "reason"),
    [
        ({"before": "import os; os.environ['OMP_NUM_THREADS'] = '3'"}, {}, "sets OMP_NUM_THREADS"),
        ({"before": "import os; os.environ['SETTING'] = 'a'"}, {"setting": "a"}, "SETTING is set"),
        ({"before": "import meddler"}, {"setting": "meddled"}, "SETTING is set"),
        ({"before": "import dependency as d; d.ORIGIN = 'x'"}, {"origin": "x"}, "changes d.ORIGIN"),
        ({"files": {"dependency.py": OWN}}, {"origin": "own"}, "work/dependency.py"),
        (
            {"before": "import sys; sys.path.insert(0, 'a')", "files": {"a/dependency.py": OWN}},
            {"origin": "own"},
            "a/dependency.py is put on sys.path",
        ),
        ({"env": {"FAULT": "os.getenv('RANK')"}}, {}, "torch reads RANK"),
        ({"command": ["python", "-Xdev", "train.py"]}, {}, "flags -X dev"),
        ({"env": {"FAULT": "1 / 0"}}, {}, "ZeroDivisionError"),
        ({"env": {"FAULT": "os.kill(os.getpid(), 9)"}}, {}, "ended during its imports"),
        (
            {"env": {"FAULT": "import threading; threading.Timer(600, print).start()"}},
            {},
            "starts a thread",
        ),
        (
            {"env": {"FAULT": "time.sleep(600)"}, "python": with_setting("WARM_TIMEOUT_S", 0.2)},
            {},
            "took over 0.2 s",
        ),
        ({"env": {"FAULT": "cuda_is_broken = True"}, "gpus_per_worker": 1}, {}, "CUDA does not"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_where_a_fork_would_differ_workers_start_afresh(start, options, expected, reason):
    group = await start(after="import trainshed; trainshed.barrier()", workers_per_pod=2, **options)
    for attempt in (1, 2):
        seen = await run(group, attempt)
        assert seen == seen | {"forked": False} | expected
    [note] = [line for line in group[0].log().splitlines() if NOTE in line]
    assert reason in note
    assert len(templates(group)) <= 1
    await harness.until(lambda: not any(map(harness.is_alive, templates(group))))


async def test_a_canary_that_lives_allows_forking(start):
    assert (await run(await start(gpus_per_worker=1)))["forked"]


async def test_the_switch_leaves_no_template(start):
    group = await start(env={"TRAINSHED_FORK": "0"})
    assert not (await run(group))["forked"]
    assert templates(group) == []


async def test_a_program_that_changes_between_attempts_is_read_again(start):
    group = await start(command=["python", "other.py"])
    script = group[0].root / "scratch" / "work" / "other.py"
    await harness.until(script.parent.exists)
    script.write_text(TELLS)
    assert (await run(group))["forked"]
    script.write_text("import os; os.environ.update(SETTING='new')" + TELLS)
    assert (await run(group, attempt=2))["setting"] == "new"


@pytest.mark.parametrize(
    ("ending", "summary"),
    [
        ("os._exit(7)", "exited with code 7"),
        ("raise KeyError('k')", "raised KeyError: 'k'"),
        ("import ctypes; ctypes.string_at(0)", "was killed by SIGSEGV"),
    ],
)
async def test_the_agent_sees_how_a_forked_worker_ends(start, ending, summary):
    group = await start(after=ending)
    [state] = await group.run()
    assert (await group.get("0"))["forked"]
    assert state.failure.summary == summary
    assert ("train.py" in state.failure.detail) == (ending != "os._exit(7)")


async def test_a_template_that_dies_harms_no_worker_and_is_replaced(start):
    group = await start(after="helpers.get('go')")
    group.order_run()
    await group.get("0")
    [template] = templates(group)
    os.kill(template, signal.SIGKILL)
    await harness.until(lambda: not harness.is_alive(template))
    group.put("go")
    assert (await group.ended())[0].succeeded
    assert (await run(group, attempt=2))["forked"]


@pytest.mark.parametrize("to_the_fork", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_frozen_template_gives_way_to_a_fresh_worker(start, to_the_fork):
    group = await start(python=with_setting("FORK_TIMEOUT_S", 2))
    [idle_fork] = await idle_forks(group, 1)
    os.kill(templates(group)[0], signal.SIGSTOP)
    os.kill(idle_fork, to_the_fork)
    assert not (await run(group))["forked"]
    assert "the template did not fork" in group[0].log()


async def test_every_attempts_workers_are_forked_before_it_is_ordered(start):
    after = "helpers.put(f'{os.getpid()}', os.getsid(0)); helpers.get(f'go-{os.getpid()}')"
    group = await start(after=after, workers_per_pod=3)
    waiting = await idle_forks(group, 3)
    for attempt in (1, 2):
        workers = waiting
        group.order_run(attempt)
        assert {await group.get(str(pid)) for pid in workers} == workers
        assert len({processes.status(pid).name for pid in (*workers, *templates(group))}) == 1
        waiting = await idle_forks(group, 3)  # which the end of this attempt must leave alone
        for pid in workers:
            group.put(f"go-{pid}")
        assert (await group.ended(attempt))[0].succeeded


async def test_a_fork_that_is_killed_while_it_waits_is_made_again(start):
    group = await start()
    [idle_fork] = await idle_forks(group, 1)
    os.kill(idle_fork, signal.SIGKILL)
    await harness.until(lambda: not harness.is_alive(idle_fork))
    assert (await run(group))["forked"]
    assert len(templates(group)) == 1


async def test_a_template_outlives_a_fork_that_is_refused(start):
    refusing_once = "def refuse(fork=os.fork): os.fork = fork; raise OSError\nos.fork = refuse"
    group = await start(env={"FAULT": refusing_once})
    assert (await run(group))["forked"]
    assert len(templates(group)) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_waiting_fork_ends_with_its_agent(start, number):
    group = await start()
    [idle_fork] = await idle_forks(group, 1)
    group[0].process.send_signal(number)
    await group[0].exit_code()
    await harness.until(lambda: has_ended(idle_fork))


async def test_an_attempt_can_be_stopped_while_the_template_warms(start):
    wait = "while not os.path.exists(os.environ['SHARED'] + '/go'): time.sleep(0.01)"
    group = await start(env={"FAULT": wait})
    group.order_run()
    await group[0].logged("attempt 1 starts")
    group.order_stop()
    assert (await group.ended())[0].failure is None
    group.put("go")
    assert (await run(group, attempt=2))["forked"]
    assert len(templates(group)) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_warming_template_ends_with_its_agent(start, number):
    group = await start(env={"FAULT": "time.sleep(600)"})
    [template] = await harness.until(lambda: templates(group))
    group[0].process.send_signal(number)
    await group[0].exit_code()
    await harness.until(lambda: has_ended(template))
