"""A job's status against the program's own clock."""

import itertools
import statistics

import pytest

# It calls what a framework's adapter calls. The first attempt saves at step 20 and dies at step 40.
PROGRAM = """
import os, time
import probe
from trainshed.ipc import steps

def main():
    attempt, times = probe.start(), []
    time.sleep(1)  # stands in for imports
    start = 0 if attempt == 1 else 20
    steps.warn(f"rank {probe.rank()} has an untested version")
    steps.begin(start, 100, "out/20" if start else None)
    for step in range(start + 1, 61):
        time.sleep(0.05)
        steps.note_step(step)
        times.append(time.time())
        steps.note_metrics({"train_loss": 15 / step})
        if step % 20 == 0 and (attempt, step) != (1, 40):
            steps.note_checkpoint(f"out/{step}")
        if (attempt, step) == (1, 40):
            if probe.rank() == 1:
                probe.note("killed", time.time())
                os.kill(os.getpid(), 9)
            probe.wait("never")
    probe.note(f"times-{probe.rank()}", times)
    probe.wait("finish")
"""


def test_the_status_counts_steps_and_kubectl_shows_them(jobs):
    run = {
        "name": "run",
        "storagePath": f"/shared/{jobs.name}",
        "failureConfig": {"maxFailures": 1},
    }
    job = jobs.submit(code=PROGRAM, workers=2, runConfig=run)
    status = job.wait(lambda status: status.get("progress", {}).get("step") == 60)
    end = status["progress"]["estimatedEndTime"]
    row = jobs.kubectl("get", "tj").splitlines()[1].split()
    assert row[:8] == ["job", "Running", "2", "2", "60", "100", "0.25", end]
    assert '{"train_loss":"0.25"}' in jobs.kubectl("get", "tj", "-o", "wide")
    jobs.signal("finish")
    status = job.wait(state="Finished")

    times = jobs.note("times-0")
    step_s = statistics.median(later - earlier for earlier, later in itertools.pairwise(times))
    assert status["goodput"]["productiveSeconds"] == pytest.approx(60 * step_s, rel=0.1)
    assert status["goodput"]["lostSeconds"] == pytest.approx(20 * step_s, rel=0.1)
    recovery_s = times[0] - jobs.note("killed")
    assert 1 < status["recovery"]["lastSeconds"] < recovery_s + 1
    assert status["checkpoint"]["path"] == f"{status['workDirPath']}/out/60"
    assert status["history"][1]["resumedFrom"] == f"{status['workDirPath']}/out/20"
    assert sorted(status["warnings"]) == [f"rank {rank} has an untested version" for rank in "01"]
