"""A launcher becomes the one worker that runs it. These programs import no torch."""

import os
import pathlib

import pytest

from tests.agent import harness
from tests.agent.workers.test_drains import order_drain

BIN = pathlib.Path(harness.PYTHON).parent
LAUNCHER = f"#!{harness.PYTHON}\nexit('the real launcher ran')"
SEEN = """
    import os, sys, helpers, trainshed
    trainshed.barrier()
    helpers.put(f"{sys.argv[-1]}-{os.environ['RANK']}", dict(os.environ, args=sys.argv[1:]))
"""


def start(pods, script, count=1, files=None, **options):
    files = {"seen.py": SEEN, "run.sh": f"#!/bin/bash\nset -e\n{script}\n"} | (files or {})
    return pods.start(count, files=files, command=["./run.sh"], **options)


async def test_every_way_to_call_a_launcher_in_one_script(pods):
    lines = [
        "torchrun --standalone --nproc_per_node=8 seen.py",
        "env A=b torchrun --nnodes 4 --rdzv-endpoint=nowhere:1 -m seen",
        f"{BIN}/torchrun --no-python python seen.py",
        "python -u -m torch.distributed.run --nproc-per-node 2 seen.py",
        f"PATH={BIN}:$PATH torchrun --nproc-per-node 2 seen.py",
        "PYTHONPATH=src torchrun --nproc-per-node 2 seen.py",
        "PYTHONPATH=src python3 -m torch.distributed.launch --nproc_per_node 2 seen.py",
        "deepspeed --num_gpus 2 seen.py",
        "exec deepspeed --no_local_rank --include localhost:0,1 --module seen",
    ]
    exports = "export MASTER_ADDR=localhost MASTER_PORT=1 WORLD_SIZE=8 RANK=0 LOCAL_RANK=0"
    numbered = [f"{line} {index}" for index, line in enumerate(lines)]
    script = "\n".join([exports, "PATH=$PATH:$PWD/bin", *numbered])
    files = {".deepspeed_env": "NCCL_DEBUG=INFO\n", "bin/deepspeed": LAUNCHER}
    group = await start(pods, script, 2, files, host="127.0.0.2", workers_per_pod=2)
    await group.succeed()
    for index in range(len(lines)):
        for rank in range(4):
            seen = await group.get(f"{index}-{rank}")
            place = [seen[name] for name in ("WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR")]
            assert place == ["4", str(rank % 2), "127.0.0.2"]
            assert seen["MASTER_PORT"] != "1"
            flags = {6: [f"--local-rank={rank % 2}"], 7: [f"--local_rank={rank % 2}"]}
            assert seen["args"] == [*flags.get(index, []), str(index)]
    assert (await group.get("5-0"))["PYTHONPATH"].endswith(":src")
    last = await group.get("7-3")
    assert [last[name] for name in ("LOCAL_SIZE", "CROSS_RANK", "NCCL_DEBUG")] == ["2", "1", "INFO"]


async def test_a_script_goes_on_only_when_its_launchers_program_has_ended_everywhere(pods):
    slow = """
        import os, helpers
        if os.environ["RANK"] == "0":
            helpers.get("release")
            helpers.put("model")
    """
    script = 'torchrun --nproc_per_node 2 slow.py\ntest -e "$SHARED/model"'
    group = await start(pods, script, 2, {"slow.py": slow})
    group.order_run()
    await harness.until(lambda: is_at_the_barrier(group[1]), group.logs)
    group.put("release")
    assert all(state.succeeded for state in await group.ended()), group.logs()


async def test_a_drain_reaches_a_launchers_program_and_ends_the_wait_for_it(pods):
    train = """
        import os, signal, sys, helpers
        if os.environ["RANK"] == "0":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(helpers.put("saved")))
            helpers.put("training")
            helpers.get("never")
    """
    script = 'torchrun --nproc_per_node 2 train.py\ntouch "$SHARED/went-on"'
    group = await start(pods, script, 2, {"train.py": train})
    group.order_run()
    await group.get("training")
    await harness.until(lambda: is_at_the_barrier(group[1]), group.logs)
    order_drain(group)
    assert all(state.drained for state in await group.ended()), group.logs()
    assert sorted(os.listdir(group.shared)) == ["saved", "training"]


def is_at_the_barrier(agent):
    family = [agent.process.pid]
    for pid in family:
        tasks = pathlib.Path(f"/proc/{pid}/task").glob("*/children")
        family += [child for task in tasks for child in read(task).split()]
    return any("-m\0trainshed.launchers.barrier" in read(f"/proc/{p}/cmdline") for p in family)


def read(path):
    try:
        return pathlib.Path(path).read_text()
    except OSError:
        return ""


async def test_one_worker_may_run_a_launcher_by_itself(pods):
    script = 'if [ $RANK = 0 ]; then torchrun --standalone alone.py; fi; echo "rank $RANK is done"'
    await (await start(pods, script, 1, {"alone.py": ""}, workers_per_pod=2)).succeed()


async def test_a_launchers_failure_is_its_programs(pods):
    files = {"bad.py": "import os; assert os.environ['RANK'] == '0', 'bad batch'"}
    script = "torchrun --nproc_per_node 2 bad.py; echo done"
    [state] = await (await start(pods, script, 1, files, workers_per_pod=2)).run()
    assert (state.failure.rank, state.failure.summary) == (1, "raised AssertionError: bad batch")


async def test_a_launcher_that_a_python_program_starts_is_its_worker_too(pods):
    source = """
        import subprocess, sys
        child = "import os, helpers; helpers.put(os.environ['RANK'], os.environ['WORLD_SIZE'])"
        launcher = ["torchrun", "--standalone", "--nproc_per_node=8", "--no-python"]
        subprocess.run([*launcher, sys.executable, "-c", child], check=True)
    """
    await (group := await pods.script(source, workers_per_pod=2)).succeed()
    assert [await group.get("0"), await group.get("1")] == ["2", "2"]


@pytest.mark.parametrize(
    ("pods_own", "scripts", "expected"),
    [(None, "4,5", None), ("2,3", "0,1", "2,3"), (None, "", "")],
)
async def test_a_scripts_list_of_gpus_gives_way_to_the_pods(pods, pods_own, scripts, expected):
    group = await start(
        pods,
        f"CUDA_VISIBLE_DEVICES={scripts} torchrun --nproc_per_node 2 seen.py x",
        workers_per_pod=2,
        gpus_per_worker=1,
        env={"CUDA_VISIBLE_DEVICES": pods_own} if pods_own else {},
    )
    await group.succeed()
    assert (await group.get("x-1")).get("CUDA_VISIBLE_DEVICES") == expected


@pytest.mark.parametrize(
    "command",
    [
        ["torchrun", "--nproc_per_node=3", "seen.py"],
        ["deepspeed", "--num_gpus=3", "seen.py"],
        ["sh", "-c", "torchrun --nproc_per_node=$((1 + 2)) seen.py || true"],
    ],
)
async def test_a_job_with_no_size_fails_for_good_if_its_launcher_asks_for_several(pods, command):
    group = await pods.start(files={"seen.py": SEEN}, command=command, has_size=False)
    [state] = await group.run()
    assert (state.failure.reason, state.failure.permanent) == ("SizeNotSet", True)
    assert "set scalingConfig.numWorkers to 3" in state.failure.summary
    assert not os.listdir(group.shared)


async def test_a_job_with_no_size_may_have_a_launcher_that_asks_for_one(pods):
    await (await start(pods, "torchrun --standalone seen.py x", has_size=False)).succeed()


async def test_per_pod_forms_one_world_though_its_launcher_asks_for_a_world_in_each(pods):
    script = "torchrun --standalone --nproc_per_node=2 seen.py x"
    group = await start(pods, script, 2, launch="PerPod")
    await group.succeed()
    assert [(await group.get(f"x-{rank}"))["WORLD_SIZE"] for rank in (0, 1)] == ["2", "2"]


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "export PYTHONPATH=src PATH=$PWD/bin:$PATH; torchrun --nproc_per_node=2 a.py"],
        ["bash", "-c", "PYTHONPATH=src bin/torchrun --standalone --nnodes=1:4 a.py"],
        ["python", "-c", "import os; os.environ['PYTHONPATH'] = ''; os.system('bin/torchrun a')"],
    ],
)
async def test_a_launcher_out_of_reach_is_refused(pods, command):
    files = {"bin/torchrun": f"#!{harness.PYTHON}\nimport time; time.sleep(30)"}
    [state] = await (await pods.start(files=files, command=command, workers_per_pod=2)).run()
    assert (state.failure.reason, state.failure.permanent) == ("WorldMismatch", True)
    assert "PYTHONPATH=src:$PYTHONPATH" in state.failure.summary


async def test_other_uses_of_a_launchers_name_reach_the_real_one(pods):
    files = {"bin/accelerate": '#!/bin/sh\necho "real $1, $2"'}
    group = await start(pods, "PATH=${PATH%%:*}:$PWD/bin accelerate env 'a b'", 1, files)
    await group.succeed()
    assert "real env, a b" in group[0].log()


@pytest.mark.parametrize("rank", [0, 1])
async def test_a_launchers_line_that_one_worker_skips_fails_with_the_remedy(pods, rank):
    line = "torchrun --nproc_per_node 2 empty.py"
    script = f"{line}\nif [ $RANK = {rank} ]; then {line}; fi\necho done"
    states = await (await start(pods, script, 2, {"empty.py": ""})).run()
    failure = states[rank].failure
    assert (failure.rank, failure.reason, failure.permanent) == (rank, "WorldMismatch", True)
    assert f"rank {1 - rank} has ended" in failure.summary
    assert "TRAINSHED_ONE_WORLD=0 WORLD_SIZE=1 python" in failure.summary


ACTIVATES = """
    python -m venv --without-pip venv
    printf '#!%s\\nexit("the real launcher ran")' $PWD/venv/bin/python > venv/bin/torchrun
    chmod +x venv/bin/torchrun
    source venv/bin/activate
"""


async def test_a_script_may_activate_a_venv_and_replace_pythonpath(pods):
    script = f"""{ACTIVATES}
        set -ux
        PYTHONPATH=. torchrun --standalone --nproc_per_node=2 seen.py inline
        export PYTHONPATH=$PWD
        torchrun --standalone --nproc_per_node=2 seen.py launcher
        deactivate; . venv/bin/activate
        python $PYTHONPATH/seen.py plain | cat
        false | true; test "${{PIPESTATUS[*]}}" = "1 0"
        mkdir made; test $_ = made
        python -c 'import os, sys; assert sys.prefix == os.environ["VIRTUAL_ENV"]'
    """
    await (group := await start(pods, script, 2)).succeed()
    for name in ("inline", "launcher", "plain"):
        assert (await group.get(f"{name}-1"))["WORLD_SIZE"] == "2"
    assert "_trainshed" not in group.logs()
    assert "+ case" not in group.logs()


async def test_the_images_own_bash_env_still_runs(pods, tmp_path):
    (tmp_path / "own").write_text("GREETING=hello")
    for value in ("~/own", "$HOME/own"):
        env = {"HOME": str(tmp_path), "BASH_ENV": value}
        await (await start(pods, 'test "$GREETING" = hello', env=env)).succeed()


async def test_a_runner_may_put_its_venv_first(pods, tmp_path):
    (tmp_path / "uv").write_text('#!/bin/sh\nshift; PATH=$PWD/venv/bin:$PATH exec "$@"')
    (tmp_path / "uv").chmod(0o755)
    script = f"{ACTIVATES}\ndeactivate; export PYTHONPATH=.; uv run torchrun seen.py x"
    env = {"PATH": f"{tmp_path}:{BIN}:{os.defpath}"}
    await (await start(pods, script, env=env)).succeed()


@pytest.mark.parametrize("rest", ["", "export PYTHONPATH=."])
async def test_a_script_may_install_a_launcher_that_it_does_not_find(pods, rest):
    script = f"""
        command -v deepspeed || {{ mkdir bin; cp deepspeed.py bin/deepspeed; }}
        test -e bin/deepspeed; PATH=$PATH:$PWD/bin; {rest}
        deepspeed --num_gpus 2 seen.py x
    """
    await (group := await start(pods, script, 2, {"deepspeed.py": LAUNCHER})).succeed()
    assert (await group.get("x-1"))["WORLD_SIZE"] == "2"
