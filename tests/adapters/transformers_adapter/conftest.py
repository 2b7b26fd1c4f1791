import pathlib

import pytest

from tests.agent.conftest import pods  # noqa: F401
from trainshed.runtime import local_run

ROOT = pathlib.Path(__file__).parents[3]
PROGRAMS = {
    file.name: file.read_text()
    for file in pathlib.Path(__file__).with_name("programs").glob("*.py")
}


@pytest.fixture
def start(pods, tmp_path):  # noqa: F811
    """Pods that share a working directory. `libraries` names one of the .venv-* directories."""

    def start(*command, count=1, libraries=None, env=None, **fields):
        env = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"} | (env or {})
        env |= local_run.VARIABLES  # with which the working directory is in the storage
        if libraries:
            env["PYTHONPATH"] = str(ROOT / f".venv-{libraries}")
        fields = {
            "framework": "torch",
            "storage_path": str(tmp_path / "runs"),
            "files": PROGRAMS,
        } | fields
        return pods.start(count, command=list(command) or None, env=env, **fields)

    return start


@pytest.fixture(params=[None, "transformers-old"], ids=["newest", "oldest"])
def release(request):
    return request.param
