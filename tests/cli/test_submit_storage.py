"""`submit` of a command does not start a job whose files would be lost."""

import pytest

from tests.cli.executable import Background, complaint, trainshed
from tests.e2e.cluster import BARE_IMAGE, Job
from trainshed_client import Client, NoStorageError

WRITES = ("--no-pack", "--image", BARE_IMAGE, "--cpu", "10m", "--", "sh", "-c", "echo a > model")


@pytest.mark.parametrize("flags", [[], ["--detach"], ["-o", "yaml"]], ids=str)
def test_with_no_storage_it_refuses_before_any_pod(jobs, flags):
    said = complaint("submit", "-n", jobs.name, *flags, *WRITES, code=1)
    for remedy in ("--storage pvc://CLAIM", "--storage none", "defaultStorage"):
        assert remedy in said
    assert Client(jobs.name).jobs() == []
    assert "Scheduled" not in jobs.kubectl("get", "events")


def test_the_python_client_refuses_alike(jobs):
    client = Client(jobs.name)
    with pytest.raises(NoStorageError, match=r"runConfig\.storagePath none"):
        client.submit(jobs.manifest(runConfig={"storagePath": "default"}))
    assert client.jobs() == []


def test_an_operator_that_is_late_is_not_waited_for_without_end(stopped_operator, namespace):
    stopped_operator.stop()
    submit = ("submit", "-n", namespace.name, "--name")
    with Background(*submit, "followed", *WRITES) as followed:
        detached = trainshed(*submit, "detached", "--detach", *WRITES)
        assert "the operator has not seen the job yet" in detached.stderr
        followed.says("Ctrl-C leaves it running")
        stopped_operator.start()
        assert followed.exit_code() == 1
        assert "--storage none" in followed.stderr
    assert Job(namespace, "detached").wait(state="Errored")["reason"] == "StorageNotConfigured"
    assert [job.name for job in Client(namespace.name).jobs()] == ["detached"]
