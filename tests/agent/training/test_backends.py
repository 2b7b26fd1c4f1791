import subprocess
import sys

import pytest

BACKEND = """
import contextlib, dataclasses, os
import helpers, trainshed
from trainshed.backends import Backend, BackendConfig

events = []

class Recorder(Backend):
    def on_start(self, context, config):
        events.append(["on_start", trainshed.broadcast_from_rank_zero(context.get_world_rank())])

    def on_training_start(self, context, config):
        events.append(["on_training_start", config.timeout_s])

    def on_shutdown(self, context, config):
        helpers.put(f"events-{context.get_world_rank()}", [*events, "on_shutdown"])

@dataclasses.dataclass
class Config(BackendConfig):
    timeout_s: int = 1
    backend_cls = Recorder

    @property
    def train_func_context(self):
        @contextlib.contextmanager
        def around():
            events.append("enter")
            yield
            events.append("exit")
        return around

class Shared(BackendConfig):
    class backend_cls(Backend):
        share_cuda_visible_devices = True

class Replicated(BackendConfig):
    class backend_cls(Backend):
        has_replica_groups = True

class Classless(BackendConfig):
    backend_cls = dict

@dataclasses.dataclass
class Demanding(BackendConfig):
    address: str
"""

TRAIN = """
import os
import helpers, mine
from trainshed.backends import devices

def main():
    mine.events.append("train")
    seen = os.environ.get("CUDA_VISIBLE_DEVICES")
    helpers.put(f"gpus-{os.environ['RANK']}", [seen, list(devices.own_indices())])
"""

FILES = {"mine.py": BACKEND, "train.py": TRAIN, "broken.py": "import no_such_library"}


def start(pods, framework, count=1, files=FILES, **options):
    return pods.start(count, files=files, train_loop="train:main", framework=framework, **options)


async def refusal(group):
    [state] = await group.run()
    assert state.failure.permanent, group.logs()
    return state.failure.summary


async def test_a_users_backend_gets_its_hooks_in_order_on_every_rank(pods):
    group = await start(pods, "mine:Config", 2, backend_timeout_s=7)
    await group.succeed()
    expected = [["on_start", 0], ["on_training_start", 7], "enter", "train", "exit", "on_shutdown"]
    assert [await group.get(f"events-{rank}") for rank in (0, 1)] == [expected] * 2


async def test_a_timeout_that_the_backend_cannot_take_is_mentioned(pods):
    group = await start(pods, "mine:Shared", backend_timeout_s=7)
    await group.succeed()
    assert "backendConfig.timeoutS is unused" in group.logs()


@pytest.mark.parametrize(
    ("framework", "says"),
    [
        ("absent:Config", "found no module 'absent'"),
        ("broken:Config", "No module named 'no_such_library'"),
        ("mine:Absent", "found no class 'Absent' in the module 'mine'"),
        ("mine:Recorder", "must be a subclass of trainshed.backends.BackendConfig"),
        ("mine:Classless", "must be a subclass of trainshed.backends.Backend"),
        ("mine:Demanding", "missing a required argument: 'address'"),
        ("mine:Replicated", "has_replica_groups is true"),
    ],
)
async def test_a_backend_that_cannot_work_is_refused_for_good(pods, framework, says):
    assert says in await refusal(await start(pods, framework))


@pytest.mark.parametrize("library", ["jax", "tensorflow", "xgboost", "lightgbm"])
async def test_a_missing_library_is_named(pods, tmp_path, library):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    group = await start(pods, library, python=[tmp_path / "bare/bin/python"])
    assert f"cannot import {library}" in await refusal(group)


@pytest.mark.parametrize(
    ("framework", "inherited", "expected"),
    [
        ("none", None, [["0,1", [0, 1]], ["2,3", [0, 1]]]),
        ("none", "7,5,GPU-a,GPU-b", [["7,5", [0, 1]], ["GPU-a,GPU-b", [0, 1]]]),
        ("mine:Shared", None, [[None, [0, 1]], [None, [2, 3]]]),
        ("mine:Shared", "7,5,3,1", [["7,5,3,1", [0, 1]], ["7,5,3,1", [2, 3]]]),
    ],
)
async def test_a_worker_sees_its_own_gpus_or_the_pods(pods, framework, inherited, expected):
    env = {"CUDA_VISIBLE_DEVICES": inherited} if inherited else {}
    group = await start(pods, framework, workers_per_pod=2, gpus_per_worker=2, env=env)
    await group.succeed()
    assert [await group.get(f"gpus-{rank}") for rank in (0, 1)] == expected


async def test_too_few_visible_gpus_are_refused(pods):
    env = {"CUDA_VISIBLE_DEVICES": "3"}
    group = await start(pods, "none", workers_per_pod=2, gpus_per_worker=1, env=env)
    assert "need 2, and CUDA_VISIBLE_DEVICES is '3'" in await refusal(group)


DRIVER = """
static int started;
int cuInit(unsigned flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { return started ? 0 : 3; }
"""


async def test_gpus_cannot_be_hidden_once_cuda_has_started(pods, tmp_path):
    """Against a stand-in for the driver, which has only the two calls above."""
    driver = tmp_path / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", driver]
    subprocess.run(build, input=DRIVER, text=True, check=True)

    def importing(call):
        files = FILES | {"mine.py": f"import ctypes\nctypes.CDLL({str(driver)!r}){call}\n{BACKEND}"}
        return start(pods, "mine:Config", files=files, workers_per_pod=2, gpus_per_worker=1)

    await (await importing("")).succeed()
    assert "started CUDA before its backend" in await refusal(await importing(".cuInit(0)"))
