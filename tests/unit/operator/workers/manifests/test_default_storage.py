import dataclasses

import pytest

from tests.unit.builders import make_job
from tests.unit.operator.controller.world import EPOCH, World
from tests.unit.operator.workers.manifests.test_pod_manifest import KEYS
from trainshed_operator.api.status import State, Status
from trainshed_operator.app import flags
from trainshed_operator.controller import machine, plan
from trainshed_operator.workers.manifests import pod_manifest, pod_revision, storage
from trainshed_operator.workers.manifests.settings import PodSettings

NOT_FOUND = '0/2 nodes are available: persistentvolumeclaim "runs" not found.'


def job_that_names(path):
    return make_job(runConfig={"storagePath": path} if path else {})


def under(default, job):
    """The job once an operator with this default has stepped it, and the pods that it made."""
    chosen = pod_revision.of(job, PodSettings(default_storage=default), KEYS)
    observation = dataclasses.replace(World().observe(), pod_revision=chosen)
    created = []
    for _ in range(6):
        step = machine.step(job, observation, EPOCH)
        job = dataclasses.replace(job, status=Status.model_validate(step.status.to_json()))
        created += [action for action in step.actions if isinstance(action, plan.CreatePod)]
    return job, created


@pytest.mark.parametrize(
    "path",
    ["pvc://runs", "pvc://runs/a", "/mnt/runs", "s3://b?region=x", "abfs://box@account.net/runs"],
)
def test_the_flag_takes_a_claim_a_path_or_a_uri(path):
    assert flags.parse(["--default-storage", path]).default_storage == path


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        *((path, "must be pvc://") for path in ("", "runs", "none", "pvc://", "pvc://Runs")),
        ("pvc://runs/..", "must be pvc://"),
        ("s3://id:hunter2@bucket/runs", "no credentials"),
        ("s3://id:hunter2?x@bucket/runs", "no credentials"),
        ("abfs://box@account.net/runs?sv=1&sig=hunter2", "no credentials"),
        ("abfs://box@account.net/runs?client_secret=hunter2", "no credentials"),
    ],
)
def test_the_flag_refuses_the_rest_and_repeats_no_secret(path, complaint, capsys):
    with pytest.raises(SystemExit):
        flags.parse(["--default-storage", path])
    said = capsys.readouterr().err
    assert complaint in said
    assert "hunter2" not in said


@pytest.mark.parametrize("written", [None, "default"])
@pytest.mark.parametrize(
    ("default", "taken"),
    [
        ("pvc://runs/all", "pvc://runs/all"),
        ("s3://bucket", "s3://bucket/team"),
        ("s3://bucket/runs/?region=x", "s3://bucket/runs/team?region=x"),
        ("/mnt/runs", "/mnt/runs/team"),
    ],
)
def test_each_namespace_gets_a_place_of_its_own(written, default, taken):
    job, created = under(default, job_that_names(written))
    assert job.storage_path == taken
    assert created


@pytest.mark.parametrize(("written", "kept_in"), [("none", None), ("s3://mine", "s3://mine")])
def test_a_job_may_decline_the_default(written, kept_in):
    job, _ = under("pvc://runs", job_that_names(written))
    assert storage.path_in_pod(job) == kept_in
    assert "claimName" not in str(pod_manifest.build(job, PodSettings(), 0, "job-0-0"))


def test_a_job_that_insists_on_a_default_fails_before_any_pod_where_there_is_none():
    job, created = under(None, job_that_names("default"))
    assert (job.status.state, job.status.reason) == (State.ERRORED, "StorageNotConfigured")
    assert "runConfig.storagePath" in job.status.message
    assert not created


@pytest.mark.parametrize(
    ("first", "then"), [("pvc://old", "pvc://new"), ("pvc://old", None), (None, "pvc://new")]
)
def test_a_new_default_reaches_only_jobs_that_have_not_started(first, then):
    waiting, _ = under(first, job_that_names(None))
    revision = waiting.status.controller.pods.revision
    moved, _ = under(then, waiting)
    assert moved.storage_path == then
    assert moved.status.controller.pods.revision != revision

    started = dataclasses.replace(waiting, status=waiting.status.model_copy(update={"attempt": 1}))
    chosen = pod_revision.of(started, PodSettings(default_storage=then), KEYS)
    assert (chosen.default_storage, chosen.hash) == (first, revision)


def test_a_missing_claim_is_laid_to_the_default_only_if_it_is_the_default():
    taken, _ = under("pvc://runs/all", job_that_names(None))
    assert "default storage is pvc://runs/all" in storage.explain(taken, NOT_FOUND)
    of_data = NOT_FOUND.replace("runs", "data")
    assert storage.explain(taken, of_data) == of_data
    named, _ = under("pvc://runs/all", job_that_names("pvc://runs"))
    assert storage.explain(named, NOT_FOUND) == NOT_FOUND
