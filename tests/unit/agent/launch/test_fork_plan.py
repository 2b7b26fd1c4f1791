"""What a template imports for a program, judged from its text."""

import socket
import sys
import types

import pytest

from trainshed.agent.launch import commands, fork_plan
from trainshed.forking import libraries
from trainshed.integrations.torch import store_wait
from trainshed.protocol.job import Job

TRAINING = ["torch", *libraries.TRAINING_MODULES]
FUNCTION = {"command": None, "train_loop": "train:main"}


@pytest.fixture
def decide(tmp_path):
    def decide(source, files=None, **fields):
        for name, text in ({"train.py": source} | (files or {})).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        fields = {"command": [sys.executable, "train.py"]} | fields
        job = Job(name="job", namespace="default", uid="uid", **fields)
        program = commands.resolve(job, tmp_path, {})
        try:
            return list(fork_plan.make(job, program, str(tmp_path), {}).modules)
        except fork_plan.CannotFork as error:
            return str(error)

    return decide


@pytest.mark.parametrize(
    ("source", "options", "modules"),
    [
        ("import torch", {}, ["torch"]),
        ("from torch import optim", {}, TRAINING),
        ("import lightning", {}, TRAINING),
        ("import torch.optim, os\nos.environ['TORCHDYNAMO_DISABLE'] = '1'", {}, ["torch"]),
        ("import torch.optim, os\nos.environ['TORCH_NCCL_DESYNC_DEBUG'] = '1'", {}, TRAINING),
        ("import logging\nlog = logging.getLogger()\ndef f(): g()\nimport torch", {}, ["torch"]),
        ("if __name__ == '__main__':\n import torch", {}, ["torch"]),
        ("try:\n import torch\nexcept ImportError:\n pass", {}, ["torch"]),
        ("from ray.train import torch", {}, ["torch", "ray", "ray.train", "ray.train.torch"]),
        ("import ray, os\nos.environ['RAY_X'] = '1'\nimport ray.train", {}, ["ray"]),
        (
            "from lib import a",
            {"files": {"lib/a.py": "from .b import c", "lib/b.py": "import train, torch"}},
            ["torch"],
        ),
        ("import torch", {"command": [sys.executable, "-uO", "-m", "train"]}, ["torch"]),
        ("", {"command": [sys.executable, "-c", "import torch"]}, ["torch"]),
        ("def main():\n import ray", FUNCTION, ["torch"]),
        ("import sys\nsys.path.append('x')\nimport ray", FUNCTION, ["torch"]),
        ("", FUNCTION | {"framework": "none", "start_ray": True}, ["ray"]),
    ],
)
def test_the_template_holds_what_is_imported_first(decide, source, options, modules):
    assert decide(source, **options) == modules


@pytest.mark.parametrize(
    ("source", "options"),
    [("import numpy, json", {}), ("def main(): pass", FUNCTION | {"framework": "none"}), ("(", {})],
)
def test_a_job_without_heavy_libraries_gets_no_template_and_no_note(decide, source, options):
    assert decide(source, **options) == ""


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        (
            "import setup, torch",
            {"files": {"setup.py": "from os import environ\nenviron['CUDA_VISIBLE_DEVICES'] = ''"}},
            "setup.py (line 2) sets CUDA_VISIBLE_DEVICES before torch is imported",
        ),
        ("dotenv.load_dotenv()\nimport torch", {}, "sets environment variables"),
        ("monkey.patch_all()\nimport torch", {}, "calls monkey.patch_all"),
        ("sys.modules['triton'] = None\nimport torch", {}, "changes sys.modules"),
        ("def main():\n import torch", {}, "only inside a function"),
        ("if TYPE_CHECKING:\n import torch", {}, "only inside a function or a branch"),
        ("import torch", {"files": {"torch.py": ""}}, "its own"),
        ("import torch", {"files": {"sitecustomize.py": ""}}, "its own"),
        ("import torch", {"launch": "PerPod"}, "a launcher"),
        ("import torch", {"command": ["/bin/sh", "-c", "python train.py"]}, "not a `python"),
        ("import torch", FUNCTION | {"framework": "mine:Config"}, "mine:Config runs before"),
    ],
)
def test_a_program_that_may_affect_the_import_gets_no_template(decide, source, options, reason):
    assert reason in decide(source, **options)


def test_only_rank_zero_reaches_torch_before_the_store_listens(monkeypatch):
    name, pauses = "torch.distributed.rendezvous", []
    module = types.SimpleNamespace(_create_c10d_store=lambda *_: len(pauses))
    monkeypatch.setitem(sys.modules, name, module)
    store_wait.wait_before_dialling()
    with socket.socket() as store:
        store.bind(("127.0.0.1", 0))

        def sleep(seconds):
            pauses.append(seconds)
            store.listen()

        monkeypatch.setattr(store_wait.time, "sleep", sleep)
        assert module._create_c10d_store(*store.getsockname(), 0, 2) == 0
        assert module._create_c10d_store(*store.getsockname(), 1, 2) == 1
