"""A standby in the place of a Python that a shell script starts."""

import os
import signal

import pytest

from tests.agent import harness

INHERITED = """
import resource, signal
mask = os.umask(0); os.umask(mask)
seen["inherited"] = [sys.argv[1:], os.path.basename(os.getcwd()), sys.stdin.read(), mask,
                     resource.getrlimit(resource.RLIMIT_CORE), str(signal.getsignal(signal.SIGHUP))]
os.write(3, b"on three\\n"); print("on one")
"""


def under(script, **options):
    return {"command": ["bash", "-c", script], **options}


async def test_the_worker_inherits_from_the_script_and_the_script_gets_its_exit_code(job):
    script = """
        python -c pass
        export SETTING=exported; umask 027; ulimit -c 0; trap '' HUP; mkdir -p sub; cd sub
        echo piped | python ../train.py $TORCHELASTIC_RESTART_COUNT 3>three >one || echo "code $?"
        cat one three
    """
    started = await job(after=INHERITED, end="sys.exit(5)", **under(script))
    cold = await started.begin()
    await started.ready()
    started.group.put("go-2")
    warm = await started.restart()
    assert (warm["warm"], warm["setting"]) == (True, "exported")
    assert warm["inherited"] == [["1"], *cold["inherited"][1:]]
    await started.group[0].logged("code 5\non one\non three\n")
    assert (await started.group.ended(2))[0].succeeded  # the script has provided for the failure


@pytest.mark.parametrize("script", ["python train.py; exit $?", "exec python train.py"])
async def test_a_killed_worker_is_reported_by_its_signal(job, script):
    started = await (await job(**under(script))).warm_up()
    seen = await started.restart()
    assert seen["warm"]
    os.kill(seen["pid"], signal.SIGKILL)
    [state] = await started.group.ended(2)
    assert state.failure.summary == "was killed by SIGKILL"


async def test_a_pipe_does_not_hide_the_traceback(job):
    started = await (await job(end="1 / 0", **under("python train.py | cat"))).warm_up()
    started.group.put("go-2")
    assert (await started.restart())["warm"]
    [state] = await started.group.ended(2)
    assert "ZeroDivisionError" in state.failure.summary
    assert "train.py" in state.failure.detail


async def test_the_scripts_signals_reach_the_worker(job):
    before = "import signal; signal.signal(signal.SIGUSR1, lambda *_: helpers.put('signalled'))"
    script = 'python train.py & echo $! >"$SHARED/pid"; wait $!; echo "code $?"'
    started = await (await job(before, **under(script))).warm_up()
    seen = await started.restart()
    stand_in = int((started.group.shared / "pid").read_text())
    assert seen["warm"]
    os.kill(stand_in, signal.SIGUSR1)
    await started.group.get("signalled")
    os.kill(stand_in, signal.SIGKILL)
    await started.gone(seen["pid"])
    await started.group[0].logged("code 137")


async def test_a_stop_signals_the_worker_once_and_the_script_does_not_go_on(job):
    before = """
        import signal
        def save(*_):
            print("saved in", ATTEMPT)
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
    """
    started = await (await job(before, **under("python train.py; echo went on"))).warm_up()
    seen = await started.restart()
    started.group.order_stop(2)
    [state] = await started.group.ended(2)
    await started.group[0].logged("attempt 2 was stopped")
    log = started.group[0].log()
    assert (seen["warm"], state.failure, harness.is_alive(seen["pid"])) == (True, None, False)
    assert (log.count("saved in 2"), "went on" in log) == (1, False)


async def test_a_hang_is_found_in_the_worker(job):
    started = await (await job(**under("python train.py; true"))).warm_up()
    assert (await started.restart())["warm"]
    started.group[0].operator.order("stop", 2, hung=True)
    [state] = await started.group.ended(2)
    assert state.failure.summary.startswith("hung at helpers.py")


async def test_a_script_that_exports_something_new_each_time_is_cold_and_says_why(job):
    started = await (await job(**under("RUN=$$ python train.py"))).warm_up()
    assert not (await started.restart())["warm"]
    await started.until(lambda: len(started.standbys()) == 2)
    assert not (await started.restart(3))["warm"]
    assert await started.problem() == "the variable RUN is not the same in each attempt"
    assert started.runs(2) == started.runs(3) == 1


ACCELERATE = {
    "accelerate/__init__.py": "import os; open(os.environ['SHARED'] + '/asked', 'a').write('.')",
    "accelerate/commands/launch.py": """
        import argparse, os
        default_config_file = os.environ["SHARED"] + "/default.yaml"
        def launch_command_parser():
            parser = argparse.ArgumentParser()
            parser.add_argument("--mixed_precision")
            parser.add_argument("--cpu")
            parser.add_argument("training_script")
            parser.add_argument("training_script_args", nargs=argparse.REMAINDER)
            return parser
        def prepare_simple_launcher_cmd_env(args):
            return [], dict(os.environ, SETTING=args.mixed_precision)
        def launch_command(args):
            simple_launcher(args)
    """,
    "torch/__init__.py": "",
    "torch/distributed/run.py": "run = None",
}


async def test_accelerate_is_asked_for_its_settings_once_for_a_pod_and_its_spare(job):
    command = ["python", "-m", "accelerate.commands.launch", "--mixed_precision=bf16", "train.py"]
    started = await job(installed=ACCELERATE, command=command, count=2)
    asked, spare = started.group.shared / "asked", started.group.agents.pop()
    await started.warm_up()
    seen = await started.restart()
    assert (seen["warm"], seen["setting"], asked.read_text()) == (True, "bf16", ".")

    started.teach(spare)
    await spare.operator.wait_for(lambda state: state.standby.ready)
    started.group.order_stop(2)
    started.group.agents[0] = spare
    seen = await started.begin(3)
    assert (seen["warm"], seen["setting"], asked.read_text()) == (True, "bf16", ".")

    (started.group.shared / "default.yaml").write_text("debug: false")
    await started.restart(4)
    assert asked.read_text() == ".."
