"""The pod writer and the release of groups, with an API server that answers from a table."""

import dataclasses
import datetime
import hashlib
import json
import types

import pytest

from tests.unit.builders import make_job
from trainshed_operator.api.status import ControllerStatus, PodSet, State, Status
from trainshed_operator.callbacks import schedulers
from trainshed_operator.callbacks.schedulers.kueue import QUEUE, KueueCallback
from trainshed_operator.controller import plan
from trainshed_operator.controller.core.observation import Observation, Pod, PodRevision, Stage
from trainshed_operator.kube.api.client import ApiError, Client
from trainshed_operator.kube.gangs import group_release
from trainshed_operator.kube.gangs.scheduling import Scheduling, held_by
from trainshed_operator.kube.reconcile import pod_writer
from trainshed_operator.workers.keys import Keys
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.observing import pod_loss

NOW = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
GROUP = "job-012345-abcd1234"
POD_REVISION = PodRevision(hash="abcd1234", image="image", workers_per_pod=1)
FIRST_POD = [plan.CreatePod(0, "job-012345-0-0")]


class TableClient(Client):
    """Answers by the end of the path. It serves only the older version of Kueue's API."""

    def __init__(self, **failures):
        super().__init__()
        self.failures, self.writes = failures | {"v1beta2": 404}, []

    async def _send(self, method, resource_path, body, query, headers):
        if method != "GET":
            self.writes.append((method, resource_path.rpartition("/team/")[2]))
        if code := self.failures.get(resource_path.rpartition("/")[2]):
            return code, "", b'{"message": "etcd is full"}'
        anything = {"resources": [{"name": "workloads"}], "metadata": {"resourceVersion": "1"}}
        return 200, "", json.dumps(body or anything).encode()


def services(api):
    async def is_silent(node):
        return node == "dead"

    return types.SimpleNamespace(
        client=api,
        pods=types.SimpleNamespace(note=lambda pod: None, of_job=lambda *_: {}),
        nodes=types.SimpleNamespace(is_silent=is_silent),
        keys=Keys(b"master"),
        pod_settings=PodSettings(),
        schedulers=schedulers.BUILT_IN,
        gang_schedulers=schedulers.DEFAULT_GANG_SCHEDULERS,
    )


def job_with(labels=None, count=1, ending=None, attempt=0, **spec):
    controller = ControllerStatus(pods=PodSet(count=count, revision="abcd1234"), ending=ending)
    status = Status(image="image", attempt=attempt, controller=controller)
    return dataclasses.replace(make_job(status=status, **spec), labels=labels or {})


def observation(*pods):
    return Observation(
        pod_revision=POD_REVISION,
        start_timeout=datetime.timedelta(),
        watched_since=NOW,
        pods={pod.name: pod for pod in pods},
    )


def writer(job, api):
    return pod_writer.PodWriter(services(api), Scheduling(job, services(api)))


@pytest.mark.parametrize(
    ("plural", "what"),
    [("pods", "the pods"), ("secrets", "the job's Secret"), ("configmaps", "the job's ConfigMap")],
)
async def test_an_error_is_retried_and_told_once_it_lasts(monkeypatch, plural, what):
    job, api, clock = job_with(), TableClient(**{plural: 500}), [1]
    monkeypatch.setattr(pod_writer, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    pods = writer(job, api)
    with pytest.raises(ApiError):
        await pods.create(job, FIRST_POD)
    clock[0] += pod_writer.LASTING_ERROR_S
    refusal = await pods.create(job, FIRST_POD)
    assert (refusal.message, refusal.invalid) == (f"cannot create {what}: etcd is full", False)

    api.failures.clear()
    assert await pods.create(job, FIRST_POD) is None
    api.failures["pods"] = 503
    with pytest.raises(ApiError):
        await pods.create(job, FIRST_POD)


@pytest.mark.parametrize(
    ("scheduler", "title"),
    [("volcano", "Volcano"), ("kai-scheduler", "KAI"), ("scheduler-plugins-scheduler", "plugins")],
)
async def test_nothing_is_made_for_a_scheduler_that_is_not_installed(scheduler, title):
    job, api = job_with(podTemplate={"spec": {"schedulerName": scheduler}}), TableClient()
    refusal = await writer(job, api).create(job, FIRST_POD)
    assert f"{title}, which is not installed" in refusal.message
    assert (refusal.invalid, api.writes) == (False, [])


@pytest.mark.parametrize(("attempt", "ends_the_job"), [(0, True), (1, False)])
async def test_a_conflict_ends_only_a_job_that_has_not_run(attempt, ends_the_job):
    job = job_with({QUEUE: "team", "kueue.x-k8s.io/pod-group-name": "mine"}, attempt=attempt)
    assert (await writer(job, TableClient()).create(job, FIRST_POD)).invalid is ends_the_job


async def test_a_held_groups_size_and_queue_are_part_of_its_revision():
    jobs = [
        job_with(),
        job_with({QUEUE: "a"}),
        job_with({QUEUE: "b"}),
        job_with({QUEUE: "a"}, scalingConfig={"numWorkers": 2}),
    ]
    scheduling = Scheduling(jobs[0], services(TableClient()))
    revisions = [(await scheduling.observe(job, observation(), NOW)).pod_revision for job in jobs]
    assert revisions[0] == POD_REVISION
    assert len({pod_revision.hash for pod_revision in revisions}) == 4


@pytest.mark.parametrize(
    ("sizes", "exact_count"),
    [
        ({"numWorkers": 3}, 2),
        ({"minWorkers": 1, "maxWorkers": 2}, 2),
        ({"numWorkers": 1}, 1),
        ({"numWorkers": 3, "resourcesPerWorker": {"CPU": 2}}, 3),
    ],
)
async def test_kueues_group_serves_for_as_long_as_the_job_may_be_that_large(sizes, exact_count):
    """The stored status is as the first release wrote it, with no size of the group."""
    job = job_with({QUEUE: "a"}, count=2, scalingConfig=sizes)
    terms = json.dumps([POD_REVISION.hash, [("kueue", 2, {QUEUE: "a"})]])
    stored = job.status.controller.pods.revision = hashlib.sha256(terms.encode()).hexdigest()[:8]
    made_from = "87654321" if "resourcesPerWorker" in sizes else POD_REVISION.hash
    callbacks = Scheduling(job, services(TableClient())).asked_for(job)
    found = held_by(callbacks, job, dataclasses.replace(POD_REVISION, hash=made_from))
    assert (found.exact_count, found.hash == stored) == (exact_count, exact_count == 2)


def pod(name="job-012345-0-0", group=GROUP, **fields):
    held = {"groups": (("kueue", group),), "finalizers": (KueueCallback.finalizer,)}
    usual = {"stage": Stage.RUNNING, "node": "alive", **held}
    return Pod(name=name, uid=name, since=NOW, **usual | fields)


@pytest.mark.parametrize(
    ("before", "after"), [({QUEUE: "a"}, {}), ({QUEUE: "a"}, {QUEUE: "b"}), ({}, {QUEUE: "b"})]
)
async def test_no_pod_joins_a_running_group_under_another_queue(before, after):
    job = job_with(before)
    scheduling = Scheduling(job, services(TableClient()))
    seen = observation(pod() if before else pod(groups=(), finalizers=()))
    job.status.controller.pods.revision = (
        await scheduling.observe(job, seen, NOW)
    ).pod_revision.hash
    assert await scheduling.objection(job) is None
    edited = dataclasses.replace(job, labels=after)
    await scheduling.observe(edited, seen, NOW)
    assert "queue was edited" in (await scheduling.objection(edited)).message


async def tend(job, *pods, **failures):
    api = TableClient(**failures)
    release = group_release.GroupRelease(Scheduling(job, services(api)), services(api))
    await release.tend(job, observation(*pods), NOW)
    return api.writes, release.look_again_at is not None


async def test_a_running_group_is_left_alone_even_if_its_label_is_removed():
    assert await tend(job_with({QUEUE: "team"}), pod()) == ([], False)
    assert await tend(job_with(), pod()) == ([], False)


async def test_a_workload_is_deleted_until_it_lets_go_of_its_pods():
    suspended, deletion = job_with({QUEUE: "team"}, count=0), [("DELETE", f"workloads/{GROUP}")]
    assert await tend(suspended, pod()) == (deletion, True)
    assert await tend(suspended, pod(), **{GROUP: 500}) == (deletion, True)
    assert await tend(suspended, pod(finalizers=())) == (deletion, False)


@pytest.mark.parametrize(
    ("refusal", "released"),
    [
        ("unable to create new content in namespace team because it is being terminated", True),
        ("exceeded quota: few, requested: count/pods=1, used: count/pods=2", True),
        ('failed calling webhook "mpod.kb.io"', False),
    ],
)
async def test_a_workload_goes_if_its_deleted_pods_keep_their_replacements_out(refusal, released):
    job = job_with({QUEUE: "team"})
    job.status.reason, job.status.message = "PodsRefused", refusal
    deleted = pod(stage=Stage.ENDED, deleted_by=NOW)
    assert (await tend(job, deleted))[0] == [("DELETE", f"workloads/{GROUP}")] * released
    assert (await tend(job, deleted, pod("job-012345-1-0")))[0] == []


async def test_a_group_that_we_did_not_name_is_never_deleted():
    assert await tend(job_with(count=0), pod(group="another-jobs")) == ([], False)


async def test_an_ended_job_keeps_its_workload_only_for_the_sake_of_logs():
    job = job_with({QUEUE: "team"}, ending=State.ERRORED)
    assert (await tend(job, pod()))[0] == []
    assert (await tend(job, pod(stage=Stage.ENDED)))[0] == [("PATCH", f"workloads/{GROUP}/status")]
    gated = pod(stage=Stage.UNSCHEDULED, node=None, deleted_by=NOW)
    assert (await tend(job, gated))[0] == [("DELETE", f"workloads/{GROUP}")]


@pytest.mark.parametrize(
    ("name", "node", "overdue_s", "written_off"),
    [
        ("old", "alive", 59, False),
        ("old", "alive", 60, True),
        ("old", "dead", -100, True),
        ("job-012345-0-0", "dead", -100, False),  # still a member
    ],
)
async def test_a_replaced_pod_that_will_not_end_is_written_off(name, node, overdue_s, written_off):
    leaving = pod(name, node=node, deleted_by=NOW - datetime.timedelta(seconds=overdue_s))
    writes, _ = await tend(job_with({QUEUE: "team"}), leaving)
    assert writes == [("PATCH", f"pods/{name}/status")] * written_off


@pytest.mark.parametrize(
    ("cause", "reason"), [("Preempted", "Preempted"), ("PodsReadyTimeout", "Evicted")]
)
def test_kueues_condition_names_the_loss(cause, reason):
    target = {"type": "TerminationTarget", "status": "True", "message": "why"}
    status = {"conditions": [target | {"reason": f"WorkloadEvictedDueTo{cause}"}]}
    loss = pod_loss.find({"metadata": {"deletionTimestamp": "soon"}, "status": status}, None)
    assert (loss.is_preemption, loss.reason, loss.detail) == (True, reason, "why")
