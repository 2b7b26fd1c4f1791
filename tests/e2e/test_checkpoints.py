"""Checkpoints and progress as a user meets them: through a manifest and a status."""

import os
import urllib.parse

import pytest

from tests.e2e.cluster import kubectl, wait_until
from tests.support import s3

# Each rank saves a shard at each step. With `die_at`, rank 1 is killed after that step.
TRAINER = """
import os, pathlib, tempfile
import probe, trainshed

def main(config):
    rank, done = probe.rank(), 0
    if checkpoint := trainshed.get_checkpoint():
        with checkpoint.as_directory() as directory:
            shards = {path.name: path.read_text() for path in pathlib.Path(directory).iterdir()}
        probe.note(f"resumed-{rank}", shards)
        done = int(shards[f"rank-{rank}"])
    for step in range(done + 1, config["steps"] + 1):
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, f"rank-{rank}").write_text(str(step))
            metrics = {"step": step, "loss": abs(step - 2)}
            trainshed.report(metrics, trainshed.Checkpoint(directory), f"step-{step}")
        if step == config.get("die_at") and rank == 1:
            os.kill(os.getpid(), 9)
        if step == config.get("wait_at"):
            probe.wait("go")
    return {"began_after": done}
"""
BEST_ONE = {"numToKeep": 1, "checkpointScoreAttribute": "loss", "checkpointScoreOrder": "min"}


def train(jobs, storage, name="job", workers=2, spec=None, **config):
    run = {
        "name": "run",
        "storagePath": storage,
        "checkpointConfig": BEST_ONE,
        "failureConfig": {"maxFailures": 1},
    }
    options = {"trainLoopConfig": config, "runConfig": run, **(spec or {})}
    return jobs.submit(name, code=TRAINER, workers=workers, **options)


def assert_resumes_after_a_kill(jobs, storage, spec=None):
    job = train(jobs, storage, spec=spec, steps=4, die_at=3)
    status = job.wait(state="Finished")
    assert jobs.note("resumed-1") == {"rank-0": "3", "rank-1": "3"}
    assert (status["attempt"], status["returnValue"]) == (2, {"began_after": 3})
    assert status["runPath"] == f"{storage}/run"
    assert status["checkpoint"]["path"] == f"{storage}/run/step-4"
    assert status["bestCheckpoint"]["path"] == f"{storage}/run/step-2"


def steps_in(directory):
    return sorted(path.name for path in directory.glob("step-*"))


def test_a_mounted_path_resumes_after_a_kill(jobs):
    assert_resumes_after_a_kill(jobs, "/shared/runs")
    assert steps_in(jobs.shared / "runs/run") == ["step-2", "step-4"]


@pytest.fixture
def claimed_directory(jobs):
    jobs.back_claim("claim")
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    jobs.create("persistentvolumeclaims", "claim", spec=claim)
    yield jobs.shared
    kubectl("delete", "persistentvolume", jobs.name, "--wait=false")


def test_a_claim_resumes_after_a_kill(jobs, claimed_directory):
    assert_resumes_after_a_kill(jobs, "pvc://claim/runs")
    assert steps_in(claimed_directory / "runs/run") == ["step-2", "step-4"]


def test_s3_resumes_after_a_kill(jobs, tmp_path):
    bridge = urllib.parse.urlsplit(jobs.api.server).hostname
    with s3.serve(tmp_path, bridge) as server:
        env = [{"name": name, "value": value} for name, value in server.environment().items()]
        assert_resumes_after_a_kill(jobs, f"s3://{s3.BUCKET}/e2e", {"image": None, "env": env})


def test_a_second_job_resumes_the_run_and_the_first_gives_way(jobs):
    first = train(jobs, "/shared/runs", "first", workers=1, steps=9, wait_at=2)
    first.wait(lambda status: status.get("checkpoint", {}).get("path", "").endswith("step-2"))
    second = train(jobs, "/shared/runs", "second", workers=1, steps=4)
    assert second.wait(state="Finished")["returnValue"] == {"began_after": 2}
    jobs.signal("go")
    status = first.wait(state="Errored")
    assert (status["attempt"], status["lastFailure"]["reason"]) == (1, "RunSuperseded")
    assert "different run names" in status["message"]
    assert steps_in(jobs.shared / "runs/run") == ["step-2", "step-4"]


def test_storage_in_the_container_is_refused_for_two_pods_and_warned_of_for_one(jobs):
    two = train(jobs, "/runs", "two", steps=1)
    one = train(jobs, "/runs", "one", workers=1, steps=1, wait_at=1)
    scratch = train(jobs, "/trainshed/scratch/runs", "scratch", workers=1, steps=1, wait_at=1)
    one.wait_for_message("/runs/run is on the container's own filesystem")
    scratch.wait_for_message("is on an emptyDir")
    status = two.wait(state="Errored")
    assert (status["attempt"], status["lastFailure"]["reason"]) == (1, "StorageUnshared")
    assert "reports" not in status or not status["reports"]


AWKWARD = """
import tempfile
import probe, trainshed

def main():
    metrics = {"blob": "x" * 3_000_000, "loss": float("nan"), "val": {"accuracy": 0.5}}
    with tempfile.TemporaryDirectory() as directory:
        trainshed.report(metrics, trainshed.Checkpoint(directory))
    probe.wait("finish")
    return {"loss": float("nan"), "model": object}
"""
WORKER_METRICS = [
    f"trainshed_{name}_seconds"
    for name in ("report_blocked", "checkpoint_sync", "checkpoint_transfer")
]


def test_awkward_metrics_reach_the_status_and_times_the_operator(jobs, operator):
    job = jobs.submit(code=AWKWARD, workers=2, runConfig={"storagePath": "/shared/runs"})
    status = job.wait(lambda status: "checkpoint" in status and "metrics" in status)
    shown = {"loss": "nan", "val/accuracy": "0.5", "blob": "x" * 61 + "..."}
    assert status["metrics"] == status["checkpoint"]["metrics"] == shown
    run = jobs.shared / "runs" / os.path.basename(status["runPath"])
    assert (run / "checkpoint_manager_snapshot.json").stat().st_size > 3_000_000

    def timed():
        return {
            (sample.name.removesuffix("_total"), sample.labels["rank"])
            for sample in operator.samples()
            if "rank" in sample.labels and jobs.name in sample.labels.values() and sample.value > 0
        }

    wait_until(lambda: timed() == {(name, r) for name in WORKER_METRICS for r in "01"}, timed)
    jobs.signal("finish")
    returned = job.wait(state="Finished")["returnValue"]
    assert returned == {"loss": "NaN", "model": "<class 'object'>"}
