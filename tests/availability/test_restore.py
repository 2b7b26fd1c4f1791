"""etcd goes back to a snapshot, while the operator and the pods run on."""

import pytest

from tests.deploy.tools import SANDBOX, run
from tests.e2e import metrics
from tests.e2e.cluster import NO_FAILURES, WAITER, Job, wait_until

pytestmark = pytest.mark.timeout(600)

CODE = """
import itertools, pathlib, tempfile, time
import probe, trainshed

def main():
    start, saved = probe.start(), trainshed.get_checkpoint()
    with tempfile.TemporaryDirectory() as directory:
        pathlib.Path(directory, "state").touch()
        trainshed.report({"start": start}, trainshed.Checkpoint.from_directory(directory))
    while not (probe.SHARED / "finish").exists():
        assert not (probe.SHARED / f"fail-{start}").exists()
        time.sleep(0.05)
    return {"start": start, "resumed": bool(saved)}
"""
RUN = {"storagePath": "/shared/runs", "failureConfig": {"maxFailures": 2, "drainTimeoutS": 1}}


def in_third_attempt(jobs, job):
    for start in (1, 2):
        jobs.signal(f"fail-{start}")
        job.wait(state="Running", metrics={"start": str(start + 1)})


def run_far_ahead(jobs):
    """Or the restored cluster would soon have caught up with the old versions by itself."""
    jobs.create("configmaps", "filler")
    for number in range(1000):
        jobs.api.call("PATCH", f"{jobs.core}/configmaps/filler", {"data": {"n": str(number)}})


def test_jobs_carry_on_from_the_restored_state(jobs, operator, tmp_path):
    job = jobs.submit(code=CODE, workers=2, runConfig=RUN)
    job.wait(state="Running", metrics={"start": "1"})
    pods, snapshot = job.pod_names(), tmp_path / "snapshot"
    jobs.submit("deleted", suspend=True).wait(state="Suspended")
    run(SANDBOX, "etcd", "save", snapshot)

    run_far_ahead(jobs)
    in_third_attempt(jobs, job)
    jobs.kubectl("delete", "tj", "deleted")
    jobs.submit("vanished", suspend=True).wait(state="Suspended")
    run(SANDBOX, "etcd", "restore", snapshot)

    job.wait(attempt=3, state="Running", metrics={"start": "3"})
    back = Job(jobs, "deleted")
    back.edit(suspend=False)
    back.wait(state="Finished")
    jobs.signal("finish")
    status = job.wait(state="Finished", attempt=3, failures=NO_FAILURES)
    assert (status["returnValue"], job.pod_names()) == ({"start": 3, "resumed": True}, pods)
    jobs.submit("new", code=WAITER).wait(state="Finished")

    wait_until(lambda: "vanished" not in operator.get("/metrics").text)
    calls = "trainshed_operator_api_requests_total"
    assert metrics.total(operator.samples(), calls, code="409") < 20
    assert operator.get("/readyz").ok


def test_a_job_whose_pods_are_gone_takes_its_run_back(jobs, operator, tmp_path):
    """Only the run in storage still knows of the later attempts, and it refuses an earlier one."""
    job = jobs.submit(code=CODE, runConfig=RUN)
    job.wait(state="Running", metrics={"start": "1"})
    run(SANDBOX, "etcd", "save", tmp_path / "snapshot")
    in_third_attempt(jobs, job)
    job.edit(suspend=True)
    job.wait(state="Suspended")
    run(SANDBOX, "etcd", "restore", tmp_path / "snapshot")

    jobs.signal("finish")
    status = job.wait(state="Finished")
    assert status["returnValue"]["resumed"]
    assert (status["attempt"], status["failures"]["worker"]) == (4, 0)
