"""A job at default settings has a slow rank, as its user sees that."""

import subprocess

from tests.e2e.cluster import NO_FAILURES

# It is slow where the file /shared/slow names its rank. It saves every fifth step.
PROGRAM = """
import pathlib, tempfile, time
import probe, trainshed

def main():
    resumed, step = trainshed.get_checkpoint(), 0
    if resumed:
        with resumed.as_directory() as directory:
            step = int(pathlib.Path(directory, "step").read_text())
    while True:
        step += 1
        time.sleep(0.4 if (probe.SHARED / "slow").read_text() == str(probe.rank()) else 0.25)
        with open(probe.SHARED / f"steps-{probe.rank()}", "a") as log:
            print(step, file=log)
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, "step").write_text(str(step))
            saves = step % 5 == 0 and probe.rank() == 0
            trainshed.report({}, trainshed.Checkpoint(directory) if saves else None)
"""


def test_a_job_leaves_a_slow_node_and_clears_it_when_the_slowness_follows_the_rank(jobs):
    slow = jobs.shared / "slow"
    slow.write_text("1")
    job = jobs.submit(
        code=PROGRAM,
        workers=2,
        scalingConfig={"sparePods": 1},
        runConfig={"storagePath": "/shared/runs", "checkpointConfig": {"numToKeep": 2}},
    )
    [named] = job.wait(lambda status: "slowRanks" in status)["slowRanks"]
    node = job.nodes()[1]
    assert (named["rank"], named["node"]) == (1, node)
    assert named["percentSlower"] > 15
    [event] = job.wait_for_events("SlowRank")
    assert f"Rank 1 on node {node} is" in event["message"]

    status = job.wait(attempt=2, state="Running")
    assert [entry["name"] for entry in status["avoidedNodes"]] == [node]
    assert node not in job.nodes()

    status = job.wait(lambda status: "slowRanks" in status)
    assert "avoidedNodes" not in status
    command = ["trainshed", "describe", "--namespace", jobs.name, job.name]
    described = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Slow ranks:" in described
    assert "has followed a rank" in described
    print(described)

    slow.write_text("nobody")
    status = job.wait(lambda status: "slowRanks" not in status)
    assert (status["attempt"], status["failures"]) == (2, NO_FAILURES)
    for rank in range(2):
        steps = [int(line) for line in (jobs.shared / f"steps-{rank}").read_text().split()]
        assert steps == list(range(1, len(steps) + 1))
