"""Real agents on this machine's first GPU."""

import os
import pathlib
import subprocess
import sys

import pytest

from tests.agent.conftest import pods
from trainshed.protocol import gpus
from trainshed.runtime import local_run

__all__ = ["pods"]

PROGRAMS = {
    p.name: p.read_text() for p in pathlib.Path(__file__).with_name("programs").glob("*.py")
}


@pytest.fixture(scope="session", autouse=True)
def _has_a_gpu():
    """In another process, so that this one holds none."""
    code = "import torch; print('torch', torch.__version__); torch.ones(1, device='cuda').item()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        pytest.exit(f"these tests need a GPU that {done.stdout.strip()} can use: {why}", 1)


@pytest.fixture
def start(pods, tmp_path):
    """Start pods that have each been given the same GPU, as `grant`."""

    def start(count=1, *, grant="1 nvidia.com/gpu", env=None, **job):
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        variables = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
        variables |= {gpus.VARIABLE: grant, gpus.CHECK_VARIABLE: "1", "HOME": str(tmp_path)}
        variables |= {"CUDA_VISIBLE_DEVICES": first, "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
        variables |= local_run.VARIABLES | (env or {})
        return pods.start(count, files=PROGRAMS, gpus_per_worker=1, env=variables, **job)

    return start
