"""A secret variable reaches the pod, and neither the TrainJob nor any output."""

import json

import pytest

from tests.cli.executable import complaint, kubeconfig, trainshed
from tests.cli.test_submit import SMALL
from tests.e2e.cluster import Job, wait_until
from trainshed_client import Client, ClusterError, JobExistsError

VALUE = "v4lue-$(HOME)-$$-é"
PROGRAM = "import os; v = os.environ['HF_TOKEN']; print(v[::-1]); raise ValueError('refused ' + v)"


def secrets_of(namespace):
    items = namespace.api.call("GET", f"{namespace.core}/secrets")["items"]
    return [item for item in items if "-env-" in item["metadata"]["name"]]


def with_token(namespace, **spec):
    return namespace.manifest(env=[{"name": "HF_TOKEN", "value": "v4lue"}], suspend=True, **spec)


def test_it_arrives_masked_by_a_secret_that_goes_with_the_job(jobs):
    submit = ("submit", "-n", jobs.name, "--name", "job", "--no-pack", "--replace", *SMALL)
    for value in (VALUE, f"{VALUE}-again"):
        words = ("-e", "HF_TOKEN", "python3", "-c", PROGRAM)
        done = trainshed(*submit, *words, env={"HF_TOKEN": value}, code=1)
        assert value[::-1] in done.stdout.splitlines()
        assert "ValueError: refused ***" in done.stderr
        assert "v4lue" not in done.stderr
    job = Job(jobs, "job")
    assert "v4lue" not in json.dumps([job.get(), *(pod["spec"] for pod in job.pods())])
    wait_until(lambda: len(secrets_of(jobs)) == 1)
    trainshed("delete", "job", "-n", jobs.name)
    wait_until(lambda: not secrets_of(jobs))


def test_a_submit_that_fails_leaves_no_secret_and_no_job(namespace):
    client = Client(namespace.name)
    assert "v4lue" not in json.dumps(client.submit(with_token(namespace), dry_run=True).manifest)
    assert (client.jobs(), secrets_of(namespace)) == ([], [])
    client.submit(with_token(namespace))
    with pytest.raises(JobExistsError):
        client.submit(with_token(namespace))
    assert len(secrets_of(namespace)) == 1

    call = client.api.call

    def away_for_the_secret(method, where, body=None, query=None):
        if where.endswith("/secrets") and not query:
            raise ClusterError("away")
        return call(method, where, body, query)

    client.api.call = away_for_the_secret
    with pytest.raises(ClusterError, match="away"):
        client.submit(with_token(namespace, name="other"))
    assert [job.name for job in client.jobs()] == ["job"]


def test_a_user_who_may_not_create_secrets_is_told_and_needs_no_other_right(namespace, tmp_path):
    def allow(resource):
        namespace.kubectl("create", "role", resource, "--verb=create", f"--resource={resource}")
        account = f"--serviceaccount={namespace.name}:default"
        namespace.kubectl("create", "rolebinding", resource, f"--role={resource}", account)

    user = {"token": namespace.kubectl("create", "token", "default").strip()}
    config = kubeconfig(tmp_path / "config", user=user, namespace=namespace.name)
    submit = (
        "submit",
        "--kubeconfig",
        config,
        "--no-pack",
        "-oyaml",
        "-e",
        "HF_TOKEN=v4lue",
        "true",
    )
    allow("trainjobs")
    said = complaint(*submit)
    assert "cannot create a Secret for HF_TOKEN" in said
    assert "--secret NAME=SECRET:KEY" in said
    assert Client(namespace.name).jobs() == []
    allow("secrets")
    printed = trainshed(*submit).stdout
    assert "secretKeyRef" in printed
    assert "v4lue" not in said + printed
