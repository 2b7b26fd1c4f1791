"""Runs that the release's `trainshed run` wrote, resumed by today's."""

import json
import os
import subprocess

import pyarrow.fs
import pytest

from tests.support import s3
from tests.support.sandbox import require_sandbox

# Returns what it found in the run, and what the run holds after its own steps.
PROGRAM = """
import os, pathlib, tempfile
import trainshed

LOSSES = {1: 0.9, 2: 0.1, 3: 0.3, 4: 0.8, 5: 0.2, 6: 0.7}

def read(checkpoint):
    with checkpoint.as_directory() as directory:
        return {path.name: path.read_text() for path in pathlib.Path(directory).glob("rank-*")}

def kept():
    return [[c.metrics, read(c.checkpoint)] for c in trainshed.get_all_reported_checkpoints()]

def main(config):
    rank, found = trainshed.get_context().get_world_rank(), kept()
    latest = trainshed.get_checkpoint()
    done = int(read(latest)[f"rank-{rank}"]) if latest else 0
    for step in range(done + 1, config["steps"] + 1):
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, f"rank-{rank}").write_text(str(step))
            metrics = {"step": step, "val": {"loss": LOSSES[step]}}
            name = config["name"].format(step=step)
            trainshed.report(metrics, trainshed.Checkpoint(directory), name)
    if config["crash"]:
        trainshed.barrier()
        os.kill(os.getpid(), 9)
    return {"began_after": done, "found": found, "left": kept()}
"""
BEST_TWO = {"numToKeep": 2, "checkpointScoreAttribute": "val/loss", "checkpointScoreOrder": "min"}


class Storage:
    def __init__(self, path, uri, environment):
        self.path, self.environment = path, environment
        self._files, self._root = pyarrow.fs.FileSystem.from_uri(uri)

    def checkpoints(self):
        """Each directory of the run that holds rank 0's file, and the step in that."""
        run = f"{self._root}/run/"
        found = self._files.get_file_info(pyarrow.fs.FileSelector(run, recursive=True))
        paths = [info.path for info in found if info.base_name == "rank-0"]
        return {os.path.dirname(path.removeprefix(run)): self._step(path) for path in paths}

    def _step(self, path):
        with self._files.open_input_stream(path) as stream:
            return int(stream.read())


@pytest.fixture(params=["directory", "s3"])
def storage(request, tmp_path):
    require_sandbox()
    if request.param == "directory":
        yield Storage(str(tmp_path / "runs"), str(tmp_path / "runs"), {})
        return
    with s3.serve(tmp_path) as server:
        yield Storage(f"s3://{s3.BUCKET}/runs", server.uri("runs"), server.environment())


@pytest.fixture
def train(storage, tmp_path):
    def with_program(trainshed, *, steps, name="step-{step}", crash=False):
        spec = {
            "trainLoopPerWorker": "train:main",
            "trainLoopConfig": {"steps": steps, "name": name, "crash": crash},
            "files": {"train.py": PROGRAM},
            "backendConfig": {"framework": "none"},
            "scalingConfig": {"numWorkers": 2},
            "runConfig": {"name": "run", "storagePath": storage.path, "checkpointConfig": BEST_TWO},
        }
        job = {"apiVersion": "trainshed.dev/v1alpha1", "kind": "TrainJob", "spec": spec}
        done = subprocess.run(
            [trainshed, "run", "-o", "json", "-"],
            input=json.dumps(job | {"metadata": {"name": "job"}}),
            env=os.environ | storage.environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == int(crash), done.stderr
        return json.loads(done.stdout)["status"]

    return with_program


def checkpoint(step, loss):
    return [{"step": step, "val": {"loss": loss}}, {"rank-0": str(step), "rank-1": str(step)}]


def assert_resumed(status):
    """The run kept its best two and its latest, and they are ranked with the new ones."""
    assert status["returnValue"] == {
        "began_after": 4,
        "found": [checkpoint(4, 0.8), checkpoint(3, 0.3), checkpoint(2, 0.1)],
        "left": [checkpoint(6, 0.7), checkpoint(5, 0.2), checkpoint(2, 0.1)],
    }
    assert (status["attempt"], status["reports"]) == (1, 6)
    assert status["checkpoint"]["metrics"] == {"step": "6", "val/loss": "0.7"}
    assert status["bestCheckpoint"]["metrics"] == {"step": "2", "val/loss": "0.1"}


@pytest.mark.parametrize("crash", [False, True], ids=["finished", "killed"])
def test_checkpoints_metrics_and_retention_carry_over(release, storage, train, crash):
    earlier = train(release.bin / "trainshed", steps=4, crash=crash)
    assert "workDirPath" not in earlier, "today's code has run in the release's place"
    assert storage.checkpoints() == {"step-2": 2, "step-3": 3, "step-4": 4}

    status = train("trainshed", steps=6)
    assert_resumed(status)
    assert status["workDirPath"] == f"{storage.path}/run/workdir"
    assert storage.checkpoints() == {"step-2": 2, "step-5": 5, "step-6": 6}


def test_checkpoints_that_all_have_one_name_carry_over(release, storage, train):
    train(release.bin / "trainshed", steps=4, name="latest")
    assert_resumed(train("trainshed", steps=6, name="latest"))
    stored = storage.checkpoints()
    assert (stored["latest"], sorted(stored.values())) == (6, [2, 5, 6])


def test_checkpoints_with_the_working_directorys_name_still_open(release, train):
    train(release.bin / "trainshed", steps=4, name="workdir")
    assert_resumed(train("trainshed", steps=6))
