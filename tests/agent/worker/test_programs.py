"""How functions and commands are run."""

import json
import subprocess
import sys

import pytest

import trainshed


@pytest.mark.parametrize(
    ("parameters", "config", "expected"),
    [
        ("config", {"lr": 0.1, "layers": [1, None]}, {"lr": 0.1, "layers": [1, None]}),
        ("config", None, {}),
        ("config=None", {"a": 1}, {"a": 1}),
        ("*, config='unused'", {"a": 1}, "unused"),
    ],
)
async def test_a_function_gets_its_config(pods, parameters, config, expected):
    source = f"import helpers\ndef main({parameters}): helpers.put('config', config)"
    group = await pods.function(source, train_loop_config=config)
    await group.succeed()
    assert await group.get("config") == expected


async def test_each_worker_knows_its_place(pods):
    source = """
        import os, sys, helpers, trainshed
        def main():
            c = trainshed.get_context()
            place = [c.get_world_rank(), c.get_world_size(), c.get_local_rank(),
                     c.get_local_world_size(), c.get_node_rank()]
            names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE NODE_RANK".split()
            assert place == [int(os.environ[name]) for name in names]
            assert "torch" not in sys.modules
            helpers.put(str(place[0]), [*place, c.get_experiment_name(), c.get_context_args()])
    """
    group = await pods.function(source, 2, workers_per_pod=2, run_name="exp", env={"RANK": "7"})
    group.order_run(only=[0], world_size=3, context_args=[{"shard": "a"}, {"shard": "b"}])
    group.order_run(only=[1], world_size=3)
    assert all(state.succeeded for state in await group.ended()), group.logs()
    assert [await group.get(rank) for rank in "012"] == [
        [0, 3, 0, 2, 0, "exp", {"shard": "a"}],
        [1, 3, 1, 2, 0, "exp", {"shard": "b"}],
        [2, 3, 0, 1, 1, "exp", {}],
    ]


def test_outside_a_job_there_is_one_local_worker():
    context = trainshed.get_context()
    assert (context.get_world_size(), context.get_world_rank()) == (1, 0)
    trainshed.barrier()
    assert trainshed.broadcast_from_rank_zero("mine") == "mine"


async def test_files_are_the_working_directory_and_may_shadow_modules_of_ours(pods):
    files = {
        "pkg/train.py": "from lib import net\ndef main(): assert open('a/b').read() == net.TEXT",
        "lib/net.py": "TEXT = 'é $(HOME)'",
        "a/b": "é $(HOME)",
        "socket.py": "raise SystemExit('not for the runner')",
    }
    await (await pods.start(files=files, train_loop="pkg.train:main")).succeed()


async def test_without_files_the_containers_working_directory_is_used(pods):
    group = await pods.start(train_loop="mine:main")
    (group[0].root / "workingDir" / "mine.py").write_text("def main(): open('mine.py')")
    await group.succeed()


async def test_with_no_torch_an_unset_framework_goes_on_and_a_set_one_fails(pods):
    files = {"train.py": "def main(): pass", "torch.py": "raise ImportError('no torch here')"}
    unset = await pods.start(files=files, train_loop="train:main", framework=None)
    await unset.succeed()
    assert unset[0].log().count("so there is no process group") == 1
    [state] = await (
        await pods.start(files=files, train_loop="train:main", framework="torch")
    ).run()
    assert (state.failure.reason, state.failure.permanent) == ("BackendUnavailable", True)


SELF_PORTRAIT = """
import atexit, json, os, sys, threading
import multiprocessing as mp

def child(queue):
    queue.put(__name__)

if __name__ == "__main__":
    seen = {
        "argv": sys.argv, "orig_argv": sys.orig_argv[1:], "path": sys.path[0],
        "globals": sorted(globals()), "file": globals().get("__file__"), "package": __package__,
        "spec": __spec__ and __spec__.name, "flags": list(sys.flags), "warn": sys.warnoptions,
        "main": sys.modules["__main__"].child is child, "threads": threading.active_count(),
    }
    if "spawn" in sys.argv:
        context = mp.get_context("spawn")
        queue = context.SimpleQueue()
        context.Process(target=child, args=(queue,)).start()
        seen["child"] = queue.get()
    atexit.register(lambda: print(json.dumps(seen)))
"""


@pytest.mark.parametrize(
    "arguments",
    [
        ["pkg/run.py", "spawn", "-m", "$(HOME) *"],
        ["-OW", "ignore", "-m", "pkg.run", "spawn"],
        ["-mpkg"],
        ["pkg"],
        ["-uc", SELF_PORTRAIT, "x"],
    ],
    ids=["script", "module", "package", "directory", "string"],
)
async def test_a_python_command_behaves_as_under_plain_python(pods, arguments):
    files = {"pkg/run.py": SELF_PORTRAIT, "pkg/__main__.py": SELF_PORTRAIT, "pkg/__init__.py": ""}
    locale = {"LC_ALL": "C.UTF-8"}
    group = await pods.start(files=files, command=[sys.executable, *arguments], env=locale)
    await group.succeed()
    [ours] = [line for line in group[0].log().splitlines() if line.startswith("{")]
    work_dir = group[0].root / "scratch" / "work"
    plain = subprocess.check_output([sys.executable, *arguments], cwd=work_dir, env=locale)
    assert json.loads(ours) == json.loads(plain)


async def test_an_isolated_interpreter_can_still_import_trainshed(pods):
    code = "import sys, trainshed; trainshed.barrier(); assert '' not in sys.path"
    await (await pods.start(command=["python", "-IS", "-c", code], workers_per_pod=2)).succeed()


async def test_python_means_the_agents_own_where_the_path_has_none(pods):
    await (await pods.start(command=["python", "-c", "pass"], env={"PATH": "/nowhere"})).succeed()


async def test_the_old_launcher_passes_the_local_rank(pods):
    script = "import os, sys; assert sys.argv[1:] == [f'--local-rank={os.environ[\"RANK\"]}', 'x']"
    command = ["python", "-m", "torch.distributed.launch", "--nproc_per_node=8", "train.py", "x"]
    group = await pods.start(files={"train.py": script}, command=command, workers_per_pod=2)
    await group.succeed()


PRINT_ENV = "import json, os, helpers; helpers.put(os.environ.get('RANK', 'pod'), dict(os.environ))"


async def test_a_command_gets_torchruns_variables_and_defaults_give_way(pods):
    env = {"PYTHONUNBUFFERED": "", "PYTHONPATH": "/theirs"}
    group = await pods.script(PRINT_ENV, 2, threads_per_worker=3, env=env)
    await group.succeed(attempt=2)
    first, second = await group.get("0"), await group.get("1")
    expected = {
        "GROUP_RANK": "1",
        "ROLE_RANK": "1",
        "LOCAL_RANK": "0",
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": first["MASTER_PORT"],
        "TORCHELASTIC_RESTART_COUNT": "1",
        "OMP_NUM_THREADS": "3",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONUNBUFFERED": "",
    }
    assert {name: second[name] for name in expected} == expected
    assert second["PYTHONPATH"].endswith(":/theirs")


async def test_per_pod_runs_once_with_a_launchers_variables(pods):
    files = {"run.sh": "#!/bin/sh\necho once\npython env.py", "env.py": PRINT_ENV}
    group = await pods.start(files=files, command=["./run.sh"], launch="PerPod", workers_per_pod=4)
    await group.succeed()
    variables = await group.get("pod")
    assert (variables["PET_NPROC_PER_NODE"], variables["PET_NODE_RANK"]) == ("4", "0")
    assert "LOCAL_RANK" not in variables
    assert group[0].log().splitlines().count("once") == 1


async def test_another_command_runs_per_worker_with_no_shell_and_can_use_trainshed(pods):
    code = "import sys, trainshed; print(trainshed.broadcast_from_rank_zero(sys.argv[1]))"
    command = ["env", "python", "-S", "-c", code, "$HOME; *"]
    group = await pods.start(command=command, workers_per_pod=2)
    await group.succeed()
    assert {"[rank 0] $HOME; *", "[rank 1] $HOME; *"} < set(group[0].log().splitlines())


async def test_a_syntax_error_in_the_functions_package_is_not_retried(pods):
    files = {"app/__init__.py": "def broken(:", "app/train.py": "def main(): pass"}
    [state] = await (await pods.start(files=files, train_loop="app.train:main")).run()
    assert (state.failure.reason, state.failure.permanent) == ("EntrypointInvalid", True)
    assert "SyntaxError" in state.failure.summary
