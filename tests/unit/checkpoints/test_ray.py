"""Against real Ray: it opens our runs, and we and it take turns on one run."""

import math
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from tests.unit.checkpoints.helpers import contents, directories, names, save
from trainshed.checkpoints import DamagedRunError, Retention, Status, layout
from trainshed.checkpoints.commit import snapshot
from trainshed.checkpoints.commit.run import Run

pytestmark = pytest.mark.usefixtures("offline")


def from_path(storage):
    from ray.train import Result

    return Result.from_path(storage.path, storage.filesystem)


def test_ray_opens_a_run_that_was_never_closed(storage):
    run = Run(storage, Retention(2, "loss", "min"))
    assert from_path(storage).checkpoint is None
    for loss in (np.float32(0.5), 3, 2):
        entry = save(run, str(loss), "latest", {"loss": loss}, validation=True)
        run.finish_validation(entry.serial, Status.VALIDATED, {"accuracy": 1})
    spec = {"fn_kwargs": {"a": 1}, "timeout_s": None}
    save(run, "last", "latest", {"loss": math.nan}, validation=spec)

    result = from_path(storage)
    assert math.isnan(result.metrics["loss"])
    assert [metrics["loss"] for _, metrics in result.best_checkpoints[1:]] == [2, 0.5]
    with result.checkpoint.as_directory() as directory:
        assert pathlib.Path(directory, "model").read_text() == "last"


@pytest.mark.parametrize("padding", ["", "x" * 400_000], ids=["many", "large"])
def test_an_abridged_snapshot_has_the_latest_and_the_best(local, monkeypatch, padding):
    monkeypatch.setattr(snapshot, "ABRIDGED_ENTRIES", 200 if padding else 2)
    run = Run(local, Retention(None, "score"))
    for score in (5, 9, 8, 2, 1):
        save(run, metrics={"score": score, "padding": padding})
    result = from_path(local)
    assert result.metrics["score"] == 1
    assert list(result.metrics_dataframe["score"]) == [1, 8, 9]
    run.close()
    assert list(from_path(local).metrics_dataframe["score"]) == [1, 2, 5, 8, 9]


def test_a_torn_snapshot_is_rebuilt_or_refused_but_never_taken_for_a_new_run(local):
    path = f"{local.path}/{layout.SNAPSHOT}"
    local.files.write(path, b'{"checkpoint_res')
    with pytest.raises(DamagedRunError, match="cannot be read"):
        Run(local, Retention())
    local.files.remove(path)
    save(Run(local, Retention()), name="a")
    local.files.write(path, b"")
    Run(local, Retention())
    assert from_path(local).checkpoint.path == f"{local.path}/a"


RAY_PROGRAM = """
import pathlib, sys, tempfile
import ray, ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def train():
    with ray.train.get_checkpoint().as_directory() as directory:
        resumed = pathlib.Path(directory, "model").read_text()
    for name, score in [("c", 7), ("d", float("nan"))]:
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, "model").write_text(f"{name} after {resumed}")
            checkpoint = ray.train.Checkpoint.from_directory(directory)
            ray.train.report({"score": score}, checkpoint, checkpoint_dir_name=name)

ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1",
         _temp_dir=sys.argv[2], object_store_memory=100_000_000)
keep = ray.train.CheckpointConfig(num_to_keep=2, checkpoint_score_attribute="score")
config = ray.train.RunConfig(name="run", storage_path=sys.argv[1], checkpoint_config=keep)
DataParallelTrainer(train, run_config=config).fit()
ray.shutdown()
"""


def test_ray_train_continues_our_run_and_we_continue_its(local):
    retention = Retention(2, "score")
    run = Run(local, retention)
    save(run, "a", "a", {"score": 9})
    save(run, "b", "b", {"score": math.nan})
    run.begin("c")  # we crash with this name reserved, and Ray then commits under it

    with tempfile.TemporaryDirectory() as short_path:  # Ray's socket paths must be short
        command = [sys.executable, "-c", RAY_PROGRAM, local.path.removesuffix("/run"), short_path]
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr[-3000:]
    written_by_ray = local.files.read(f"{local.path}/{layout.SNAPSHOT}")

    for only_ray_has_been_here in (False, True):
        if only_ray_has_been_here:
            local.files.remove(f"{local.path}/{layout.PRIVATE}")
            local.files.write(f"{local.path}/{layout.SNAPSHOT}", written_by_ray)
        run = Run(local, retention)
        assert names(run.entries()) == ["d", "c", "a"]
        assert run.report_count == 4
        assert contents(local, run.latest.directory) == {"model": "d after b"}
        assert contents(local, "c") == {"model": "c after b"}

    save(run, "e", "e", {"score": 8})
    assert directories(local) == {"a", "e"}
    assert from_path(local).metrics == {"score": 8}
