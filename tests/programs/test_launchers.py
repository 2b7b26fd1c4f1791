"""Real programs on the cluster: however they are started, two workers are one world."""

import pathlib

import pytest

from tests.e2e.cluster import NO_FAILURES, WORKLOAD_PATIENCE_S

SOURCES = pathlib.Path(__file__).parent / "sources"
FILES = {path.name: path.read_text() for path in SOURCES.iterdir() if path.is_file()}
SCRIPT = """#!/bin/bash
set -e
export MASTER_ADDR=localhost MASTER_PORT=29500 PYTHONPATH=.
accelerate launch --num_processes 2 "$1"
echo "the script went on"
"""
LAUNCHERS = {
    "python": "python",
    "torchrun": "torchrun --standalone --nproc_per_node=2",
    "accelerate": "accelerate launch --num_processes 2",
    "script": "./train.sh",
}

pytestmark = pytest.mark.timeout(2 * WORKLOAD_PATIENCE_S)


def submit(jobs, command, **spec):
    variables = {"RUN_DIR": "/shared", "STEPS": "4", "SAVE_EVERY": "2", "STEP_SECONDS": "0"}
    defaults = {
        "image": None,
        "workers": 2,
        "files": FILES | {"train.sh": SCRIPT},
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
    return jobs.submit(command=command.split(), **defaults | spec)


def assert_one_world_trained(jobs, job):
    status = job.wait(state="Finished", timeout=WORKLOAD_PATIENCE_S)
    assert status["failures"] == NO_FAILURES
    steps = [line.split()[2:] for line in (jobs.shared / "steps.log").read_text().splitlines()]
    assert sorted(steps) == [[str(rank), str(step)] for rank in (0, 1) for step in (1, 2, 3, 4)]


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("program", ["train_transformers.py", "train_lightning.py"])
def test_a_framework_trains_as_one_world(jobs, program, launcher):
    job = submit(jobs, f"{LAUNCHERS[launcher]} {program}")
    assert_one_world_trained(jobs, job)
    assert job.logs().count("the script went on") == 2 * (launcher == "script")


def test_accelerate_given_the_variables_of_per_pod_trains_as_one_world(jobs):
    script = (
        "#!/bin/sh\naccelerate launch --num_machines $NNODES --machine_rank $NODE_RANK"
        " --num_processes $WORLD_SIZE --main_process_ip $MASTER_ADDR"
        " --main_process_port $MASTER_PORT train_transformers.py"
    )
    job = submit(jobs, "./go.sh", launch="PerPod", files=FILES | {"go.sh": script})
    assert_one_world_trained(jobs, job)


def test_lightning_starts_its_own_processes_in_one_pod(jobs):
    job = submit(
        jobs, "python train_lightning.py", launch="PerPod", scalingConfig={"workersPerPod": 2}
    )
    assert_one_world_trained(jobs, job)


def test_a_script_around_torchrun_is_one_world(jobs):
    job = submit(jobs, "./run.sh")
    job.wait(state="Finished", timeout=WORKLOAD_PATIENCE_S)
    said = [line for line in job.logs().splitlines() if line.startswith("rank ")]
    assert sorted(said) == ["rank 0 of 2", "rank 1 of 2"]


def test_with_no_size_it_fails_before_any_pod(jobs):
    job = submit(jobs, "./run.sh", workers=None)
    assert "set scalingConfig.numWorkers to 2" in job.wait(state="Errored")["message"]
    assert job.pods() == []


@pytest.mark.parametrize(
    ("workers", "line", "reason", "remedy"),
    [
        (None, "torchrun --nproc_per_node $(echo 2) world.py", "SizeNotSet", "numWorkers to 2"),
        (2, "RANK=0 WORLD_SIZE=1 python world.py", "WorldMismatch", "take RANK and WORLD_SIZE"),
    ],
)
def test_what_only_the_pod_sees_is_not_retried(jobs, workers, line, reason, remedy):
    job = submit(
        jobs,
        "./go.sh",
        workers=workers,
        files=FILES | {"go.sh": f"#!/bin/sh\n{line} || true"},
        runConfig={"failureConfig": {"maxFailures": 3}},
    )
    status = job.wait(state="Errored", timeout=WORKLOAD_PATIENCE_S)
    assert (status["attempt"], status["lastFailure"]["reason"]) == (1, reason)
    assert remedy in status["message"]
