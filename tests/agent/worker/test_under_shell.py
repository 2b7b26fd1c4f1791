"""A Python that a shell script starts is a worker like any other."""

import os
import signal

import pytest

from tests.agent import harness
from tests.agent.programs import kept, program
from tests.agent.workers.test_drains import drained, order_drain

RAISES = "def step(): raise ValueError('bad batch')\nstep()"


@pytest.fixture
def shell(pods, run):
    def shell(script, count=1, interpreter="sh", **sources):
        files = {f"{name}.py": source for name, source in sources.items()} | {"run.sh": script}
        command = [interpreter, "run.sh"]
        return pods.start(count, files=files, command=command, storage_path=str(run.parent))

    return shell


@pytest.mark.parametrize(
    ("script", "source", "summary"),
    [
        ("python train.py", RAISES, "raised ValueError: bad batch"),
        ("python train.py | tee log", RAISES, "raised ValueError: bad batch (in train.py, though"),
        ("python train.py; python -c pass", "raise SystemExit(3)", "exited with code 3 (in"),
        ("python train.py; echo done", "import os; os._exit(4)", "exited with code 4 (in"),
        ("python train.py", "import os; os.kill(os.getpid(), 9)", "was killed by SIGKILL"),
        ("python train.py | cat", "import os; os.kill(os.getpid(), 9)", "was killed by a signal"),
        ("python train.py || true; exit 5", RAISES, "exited with code 5"),
        ("python train.py", "import absent", "raised ModuleNotFoundError"),
        (
            "torchrun train.py | tee log",
            RAISES,
            "raised ValueError: bad batch (in train.py, though",
        ),
        ("python gone.py", "", "cannot open the script"),
    ],
)
async def test_the_status_gives_the_programs_failure(shell, script, source, summary):
    [state] = await (await shell(script, train=source)).run()
    assert state.failure.summary.startswith(summary)
    assert not any([state.succeeded, state.failure.permanent, state.failure.collateral])
    assert ("line 1, in step" in state.failure.detail) == (source is RAISES)


async def test_what_a_script_provides_for_may_fail_and_so_may_a_programs_children(shell):
    script = """
        python optional.py || true
        python -c 'import absent'
        python monitor.py & until [ -e $SHARED/monitoring ]; do sleep 0.01; done; kill $!; wait
        until python train.py; do touch again; done
        echo "$(python -c 'print(6 * 7)')" > $SHARED/answer
    """
    train = """
        import subprocess
        trainshed.report({})
        assert os.path.exists("again")
        assert subprocess.call([sys.executable, "optional.py"], close_fds=False) == 1
        if os.fork() == 0:
            raise ValueError("only a child")
        os.wait()
    """
    monitor = "import helpers; helpers.put('monitoring'); helpers.get('never')"
    group = await shell(script, optional=RAISES, monitor=monitor, train=program(train))
    await group.succeed()
    assert await group.get("answer") == 42


@pytest.mark.parametrize("rest", ["; sleep 1000", " || sleep 1000"])
async def test_a_crash_is_the_root_cause_though_its_script_goes_on(shell, rest):
    source = """
        trainshed.report({})
        if RANK == 1:
            raise ValueError("bad batch")
        get("never")
    """
    group = await shell(f"python train.py{rest}", 2, train=program(source))
    group.order_run()
    await group[1].logged("ValueError: bad batch")
    if "||" not in rest:
        await group[1].operator.wait_for(lambda state: state.failure)
    group.order_stop()
    bystander, culprit = (state.failure for state in await group.ended())
    assert (bystander, culprit.summary) == (None, "raised ValueError: bad batch")


async def test_an_error_that_only_says_that_a_peer_has_gone_is_collateral(shell):
    source = "trainshed.report({}); RANK and os.kill(os.getpid(), 9); trainshed.report({})"
    group = await shell("python train.py; exit", 2, train=program(source))
    bystander, culprit = (state.failure for state in await group.run())
    assert (bystander.reason, bystander.collateral) == ("Exception", True)
    assert (culprit.summary, culprit.collateral) == ("was killed by SIGKILL", False)


async def test_what_a_launcher_turns_into_is_the_worker(shell, run):
    launcher = "import os; os.execvp('python', ['python', 'train.py'])"
    train = program("trainshed.report({}, shard(1), 'first')\n" + RAISES)
    [state] = await (await shell("python launch.py; true", launch=launcher, train=train)).run()
    assert state.failure.summary.startswith("raised ValueError: bad batch")
    assert kept(run) == ["first"]


IN_BACKGROUND = [
    "nohup torchrun train.py > log 2>&1 &",
    "python -c pass; setsid python train.py &",
    "python monitor.py & (python -c pass; python train.py) & echo started",
]
MONITOR = "import helpers; helpers.put('monitoring'); helpers.get('never')"


@pytest.mark.parametrize("script", IN_BACKGROUND)
@pytest.mark.parametrize("end", ["success", "exception", "stop", "drain"])
async def test_training_that_a_script_leaves_in_the_background_is_its_work(shell, script, end):
    source = program(
        f"trainshed.report({{}}); put('training'); get('end'); assert {end == 'success'}"
    )
    group = await shell(script, train=source, monitor=MONITOR)
    group.order_run()
    await group.get("training")
    await group[0].logged("waits for train.py, which its script has left running")
    if end == "stop":
        group.order_stop()
    elif end == "drain":
        order_drain(group)
    else:
        group.put("end")
    [state] = await group.ended()
    assert state.succeeded == (end == "success")
    assert (state.failure and state.failure.reason) == {"exception": "Exception"}.get(end)


async def test_a_program_that_fails_before_it_trains_in_the_background(shell):
    [state] = await (await shell("nohup python train.py &", train="import absent")).run()
    assert state.failure.summary.startswith("raised ModuleNotFoundError")


@pytest.mark.parametrize("train", ["pass", "trainshed.report({})"])
async def test_what_only_served_a_scripts_work_is_not_waited_for(shell, train):
    script = """
        sleep 1000 &
        python monitor.py & until [ -e $SHARED/monitoring ]; do sleep 0.01; done
        python train.py
    """
    group = await shell(script, train=program(train), monitor=MONITOR)
    await group.succeed()
    await group[0].logged("rank 0 ends monitor.py, which its script has left running")


AWAIT_WORK = "until [ -e $SHARED/working ]; do sleep 0.01; done"


@pytest.mark.parametrize(
    "script",
    [
        f"({AWAIT_WORK}; exec python monitor.py) &\npython work.py",
        f"({AWAIT_WORK}; exec python monitor.py) &\nexec python work.py",
        f"{{ {AWAIT_WORK}; while :; do python sync.py; sleep 0.1; done; }} &\npython work.py",
    ],
)
async def test_a_helper_is_not_waited_for_though_it_arrives_after_the_work(shell, script):
    work = program("put('working'); get('monitoring')")
    await (
        await shell(script, work=work, monitor=MONITOR, sync=program("put('monitoring')"))
    ).succeed()


async def test_a_chore_after_training_has_been_left_in_the_background_does_not_end_it(shell):
    script = f"nohup python train.py &\n{AWAIT_WORK}; python -c 'print(1)'"
    group = await shell(script, train=program("trainshed.report({}); put('working'); get('end')"))
    group.order_run()
    await group[0].logged("waits for train.py")
    group.put("end")
    [state] = await group.ended()
    assert state.succeeded


@pytest.mark.parametrize("interpreter", ["sh", "bash"])
async def test_one_background_job_does_not_end_another(shell, interpreter):
    script = f"""
        nohup python train.py &
        ({AWAIT_WORK}; python other.py; touch done) &
        until [ -e done ]; do sleep 0.01; done
    """
    train = program("trainshed.report({}); put('working'); get('end')")
    group = await shell(script, interpreter=interpreter, train=train, other="")
    group.order_run()
    await group[0].logged("waits for train.py")
    group.put("end")
    [state] = await group.ended()
    assert state.succeeded


SAVES_WHEN_ASKED = """
    import os, signal, sys, helpers
    asked = []
    if (loader := os.fork()) == 0:
        helpers.get("never")
    signal.signal(signal.SIGTERM, lambda *_: asked.append(helpers.put("asked")))
    helpers.put("training")
    while not asked:
        helpers.get("asked")
    helpers.get("save")
    assert os.waitpid(loader, os.WNOHANG) == (0, 0) and os.path.exists("scratch")
    os.kill(loader, signal.SIGKILL)
    print("SAVED", len(asked))
"""


@pytest.mark.parametrize(
    ("interpreter", "script", "traps"),
    [
        ("sh", "python train.py; touch $SHARED/went-on", False),
        ("bash", "timeout 1000 python train.py | python tee.py; touch $SHARED/went-on", False),
        ("sh", "trap 'touch $SHARED/trap; exit' TERM; python train.py | tee log; echo", True),
        ("bash", "trap 'rm scratch; touch $SHARED/trap' EXIT; python train.py; echo", True),
        ("sh", "python - < train.py; touch $SHARED/went-on", False),
    ],
)
async def test_a_drains_sigterm_is_for_the_program_and_then_for_its_script(
    shell, interpreter, script, traps
):
    tee = "import sys; sys.stdout.writelines(sys.stdin)"
    group = await shell(f"touch scratch; {script}", 1, interpreter, train=SAVES_WHEN_ASKED, tee=tee)
    group.order_run()
    await group.get("training")
    order_drain(group)
    await group.get("asked")
    group.put("save")
    await drained(group)
    await group[0].logged("was drained")
    assert "SAVED 1" in group[0].log()
    assert not (group.shared / "went-on").exists()
    assert (group.shared / "trap").exists() == traps


async def test_a_shell_that_traps_sigterm_has_it_while_its_program_runs(shell):
    script = "trap 'echo 1 > $SHARED/save; wait' TERM; touch scratch; python train.py & wait"
    source = SAVES_WHEN_ASKED.replace('helpers.get("save")', 'helpers.get("go")')
    group = await shell(script, train=source)
    group.order_run()
    await group.get("training")
    order_drain(group)
    await harness.until((group.shared / "save").exists)
    group.put("go")
    await drained(group)
    await group[0].logged("SAVED 1")


@pytest.mark.parametrize("ending", ["drain", "stop"])
async def test_a_script_with_no_python_gets_sigterm_as_a_whole(shell, ending):
    inner = "trap 'touch $SHARED/saved; exit' TERM; (: > $SHARED/up; exec sleep 1000)"
    group = await shell('sh -c "$(cat inner.py)"; touch $SHARED/went-on', inner=inner)
    group.order_run()
    await harness.until((group.shared / "up").exists)
    order_drain(group) if ending == "drain" else group.order_stop()
    [state] = await group.ended()
    assert (state.succeeded, state.failure) == (False, None)
    assert sorted(os.listdir(group.shared)) == ["saved", "up"]


async def test_a_program_that_is_killed_in_a_drain_has_not_succeeded(shell):
    source = "import os, helpers; helpers.put('pid', os.getpid()); helpers.get('never')"
    group = await shell("python train.py | cat", train=source)
    group.order_run()
    pid = await group.get("pid")
    assert not harness.processes.catches(pid, signal.SIGTERM)
    order_drain(group)
    await drained(group)
