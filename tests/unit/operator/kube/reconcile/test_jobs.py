"""An object that cannot be read harms no other, and a deleted job leaves nothing."""

import pytest

from tests.unit.operator.kube.cache.test_pod_cache import pod
from trainshed_operator.api.job import TrainJob
from trainshed_operator.kube.reconcile.jobs import Jobs
from trainshed_operator.workers.observing import pod_status


def overflow(_):
    raise OverflowError


def test_a_pod_that_cannot_be_read_is_named_and_not_read_again_until_it_changes(
    monkeypatch, caplog
):
    monkeypatch.setattr(pod_status, "observe", overflow)
    jobs = Jobs([None])
    jobs.on_pod(pod(10))
    assert "cannot read pod team/p" in caplog.text
    assert not jobs.stale_pods([pod(10)])
    assert jobs.stale_pods([pod(11)])


def test_and_so_is_a_job(monkeypatch, caplog):
    monkeypatch.setattr(TrainJob, "parse", overflow)
    jobs = Jobs([None])
    metadata = {"namespace": "team", "name": "job", "uid": "u", "resourceVersion": "10"}
    jobs.on_job({"metadata": metadata})
    assert "team/job is left alone" in caplog.text
    assert not jobs.is_unseen(metadata)
    assert jobs.is_unseen(metadata | {"resourceVersion": "11"})


@pytest.mark.parametrize("job_is_deleted", [False, True])
def test_a_deleted_pod_is_kept_only_while_its_job_is(job_is_deleted):
    jobs = Jobs([None])
    jobs.on_pod(pod(10))
    if job_is_deleted:
        jobs.on_job({"metadata": {"uid": "job"}}, gone=True)
    jobs.on_pod(pod(11), gone=True)
    assert list(jobs.pods.of_job("team", "job")) == ([] if job_is_deleted else ["p"])
