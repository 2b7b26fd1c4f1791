"""Workers under Pod Security admission."""

import pytest

from tests.e2e.cluster import BARE_IMAGE, wait_until
from tests.platform.release import enforce_restricted, plain_job

WHO_AM_I = """
import getpass, os, pathlib

def main():
    (pathlib.Path.home() / "cache").mkdir()
    pathlib.Path("output").write_text("")
    return [os.getuid(), getpass.getuser()]
"""
NOTICE = "PodSecurityApplied"


@pytest.fixture(autouse=True, scope="module")
def _stop_the_operator_afterwards(operator_process):
    yield
    operator_process.stop()


def notices(job):
    return [event["message"] for event in job.events() if event["reason"] == NOTICE]


def test_the_default_image_passes_restricted_wherever_it_runs(jobs):
    job = plain_job(jobs, WHO_AM_I)
    assert job.wait(state="Finished")["returnValue"] == [1000, "trainer"]

    [pod] = job.pods()
    enforce_restricted(jobs.name)
    copy = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "copy"}, "spec": pod["spec"]}
    unrestricted = copy | {"spec": pod["spec"] | {"hostPID": True}}
    path = f"{jobs.core}/pods"
    wait_until(
        lambda: jobs.api.request("POST", path, unrestricted, dryRun="All").status_code == 403
    )
    jobs.api.call("POST", path, copy, dryRun="All")


def test_a_command_with_no_files_can_write_where_it_starts(jobs):
    enforce_restricted(jobs.name)
    job = plain_job(jobs, command=["python3", "-c", f"{WHO_AM_I}\nprint(main())"], files=None)
    job.wait(state="Finished")
    assert "[1000, 'trainer']" in job.logs()
    assert notices(job) == []


def job_on_a_claim(jobs, **spec):
    jobs.back_claim("runs")
    wanted = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    jobs.create("persistentvolumeclaims", "runs", spec=wanted)
    run_config = {"storagePath": "pvc://runs", "name": "run"}
    return plain_job(jobs, WHO_AM_I, runConfig=run_config, **spec)


def test_a_claim_that_only_root_may_write_works_where_root_is_allowed(jobs):
    jobs.shared.chmod(0o755)
    assert job_on_a_claim(jobs).wait(state="Finished", attempt=1)["returnValue"] == [0, "root"]
    assert any((jobs.shared / "run").iterdir())


def test_a_claim_is_written_without_root_where_it_must_be(jobs):
    enforce_restricted(jobs.name)
    job = job_on_a_claim(jobs)
    assert job.wait(state="Finished", attempt=1)["returnValue"] == [1000, "trainer"]
    assert (jobs.shared / "run").stat().st_uid == 1000
    wait_until(lambda: notices(job))


def test_a_command_with_no_files_keeps_what_it_writes_in_a_home_that_the_policy_gave_it(jobs):
    enforce_restricted(jobs.name)
    job = job_on_a_claim(jobs, command=["sh", "-c", "echo trained > model"], files=None)
    job.wait(state="Finished", attempt=1)
    assert (jobs.shared / "run/workdir/model").read_text() == "trained\n"


def test_a_claim_that_only_root_may_write_is_named_where_root_is_not_allowed(jobs):
    jobs.shared.chmod(0o755)
    enforce_restricted(jobs.name)
    job_on_a_claim(jobs).wait_for_message("Permission denied")


def test_a_users_image_keeps_root_where_that_is_allowed(jobs):
    job = plain_job(jobs, WHO_AM_I, image=BARE_IMAGE)
    assert job.wait(state="Finished")["returnValue"] == [0, "root"]
    assert notices(job) == []


def test_a_users_image_runs_without_root_where_it_must_and_is_told(jobs):
    enforce_restricted(jobs.name)
    helper = {"name": "prepare", "image": BARE_IMAGE, "command": ["/bin/true"]}
    own = {"spec": {"initContainers": [helper]}}
    job = plain_job(jobs, WHO_AM_I, image=BARE_IMAGE, workers=2, podTemplate=own)
    assert job.wait(state="Finished", attempt=1)["returnValue"] == [1000, "trainer"]
    [notice] = wait_until(lambda: notices(job))
    assert "run as user 1000" in notice


def test_a_pod_that_cannot_pass_waits_and_names_only_what_to_mend(jobs):
    enforce_restricted(jobs.name)
    job = jobs.submit()
    message = job.wait_for_message("violates PodSecurity")["message"]
    assert "hostPath" in message
    assert "seccompProfile" not in message
    assert notices(job) == []
