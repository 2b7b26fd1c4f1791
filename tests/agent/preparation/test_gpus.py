"""Pods that were given GPUs, with the torch of this machine and a driver that has no devices."""

import subprocess
import sys

import pytest

from tests.support import cuda_driver
from trainshed.protocol import gpus

GIVEN = {gpus.VARIABLE: "1 nvidia.com/gpu", gpus.CHECK_VARIABLE: "1"}
STARTS = "import helpers; helpers.put('started')"


@pytest.fixture
def bare(tmp_path):
    """A Python with no libraries."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    return [tmp_path / "bare/bin/python"]


def with_driver(tmp_path, **options):
    return GIVEN | {"LD_LIBRARY_PATH": cuda_driver.build(tmp_path / "driver", **options)}


async def test_the_gpus_are_tried_once_in_a_pods_life(pods, bare, tmp_path):
    group = await pods.function("def main(): pass", python=bare, env=with_driver(tmp_path))
    await group.succeed()
    await group.succeed(attempt=2)
    assert group.logs().count("the GPUs work: 1 of NVIDIA L4") == 1


async def test_a_pod_whose_driver_fails_leaves_before_any_attempt(pods, bare, tmp_path):
    env = with_driver(tmp_path, error=cuda_driver.NO_DEVICE)
    group = await pods.function("def main(): pass", python=bare, env=env, connect=False)
    assert await group[0].exit_code() == gpus.EXIT_BROKEN
    assert "cuInit returned CUDA_ERROR_NO_DEVICE (100)" in group[0].termination_message()


async def test_a_python_that_only_a_script_knows_does_not_train_on_the_cpu(pods, bare, tmp_path):
    train = f"import torch; torch.optim.SGD([torch.ones(1)]).step(); {STARTS}"
    group = await pods.start(
        files={"train.py": train},
        command=["sh", "-c", f"{sys.executable} train.py || true"],
        python=bare,
        env=with_driver(tmp_path, count=1),
    )
    [state] = await group.run()
    assert (state.failure.reason, state.failure.permanent) == (gpus.UNSUPPORTED, True)
    assert "would train on the CPU" in state.failure.summary
    assert not (group.shared / "started").exists()


@pytest.mark.parametrize(
    ("configured", "expected"), [("", "=lo"), ("NCCL_SOCKET_IFNAME=ib0\n", None)]
)
async def test_nccl_is_told_of_the_hosts_network(pods, tmp_path, configured, expected):
    (tmp_path / "nccl.conf").write_text(configured)
    env = {gpus.VARIABLE: "1 nvidia.com/gpu", gpus.HOST_NETWORK_VARIABLE: "1"}
    env["NCCL_CONF_FILE"] = str(tmp_path / "nccl.conf")
    group = await pods.script("import helpers, os; helpers.put('env', dict(os.environ))", env=env)
    await group.succeed()
    seen = await group.get("env")
    assert (seen.get("NCCL_SOCKET_IFNAME"), seen["NCCL_HOSTID"]) == (expected, group[0].name)
