"""A runtime between a job and the chart's defaults."""

import dataclasses

import pytest

from tests.unit.operator.workers.manifests.test_pod_defaults import QUEUE, variables
from tests.unit.operator.workers.manifests.test_pod_manifest import (
    GPU,
    KEYS,
    MIG,
    job_with,
    trainer_with,
)
from trainshed_operator.api import runtime
from trainshed_operator.api.runtime import NoRuntimeError, Runtime
from trainshed_operator.api.runtime_ref import CLUSTER_WIDE, NAMESPACED, RuntimeRef
from trainshed_operator.api.status import ControllerStatus, Status
from trainshed_operator.workers.manifests import (
    pod_defaults,
    pod_manifest,
    pod_revision,
    storage,
    template,
)
from trainshed_operator.workers.manifests.settings import PodSettings


def body(name="ours", kind=NAMESPACED, **spec):
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


def job_on(shared, **spec):
    job = dataclasses.replace(job_with(**spec), status=Status())
    return dataclasses.replace(job, runtime=Runtime.parse(shared, "job-0", by_default=False))


def build(job, **settings):
    return pod_manifest.build(job, PodSettings(**settings), 0, "job-0-0")


def test_the_job_wins_over_its_runtime_and_that_over_the_chart():
    shared = body(env=variables(B="runtime", C="runtime"))
    pod = build(
        job_on(shared, image="mine", env=variables(C="job")),
        pod_defaults=trainer_with(env=variables(A="chart", B="chart", C="chart")),
    )
    assert template.trainer(pod)["env"][:3] == variables(A="chart", B="runtime", C="job")


@pytest.mark.parametrize(
    ("own", "shared", "image"),
    [
        ({"podTemplate": trainer_with(image="job")}, {"image": "runtime"}, "job"),
        ({}, {"image": "runtime", "podTemplate": trainer_with(image="other")}, "runtime"),
        ({}, {"podTemplate": trainer_with(image="runtime")}, "runtime"),
        ({}, {}, "chart"),
    ],
)
def test_the_nearest_image_is_taken(own, shared, image):
    settings = PodSettings(pod_defaults=trainer_with(image="chart"))
    assert pod_revision.of(job_on(body(**shared), **own), settings, KEYS).image == image


def test_its_image_runs_as_that_images_user():
    assert "securityContext" not in template.trainer(build(job_on(body(image="theirs"))))


def test_its_queue_and_scheduler_win_over_the_charts_and_yield_to_the_jobs():
    chart = {"metadata": {"annotations": {QUEUE: "chart"}}}
    settings = PodSettings(pod_defaults=chart, scheduler_name="chart")
    job = job_on(body(queue="team", podTemplate={"spec": {"schedulerName": "team"}}))
    seen = pod_defaults.for_queueing(job, settings).spec.pod_template
    assert (seen["metadata"]["labels"], seen["spec"]["schedulerName"]) == ({QUEUE: "team"}, "team")
    assert not seen["metadata"].get("annotations")
    labelled = dataclasses.replace(job, labels={QUEUE: "own"})
    assert "team" not in str(pod_defaults.under(labelled, settings)["metadata"])


def test_its_request_is_not_undone_by_the_charts_limit():
    job = job_on(body(podTemplate=trainer_with(resources={"requests": {"cpu": "8"}})))
    pod = build(job, pod_defaults=trainer_with(resources={"limits": {"cpu": "2"}}))
    amounts = template.trainer(pod)["resources"]
    assert (amounts["requests"]["cpu"], amounts["limits"].get("cpu")) == ("8", None)


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ({"scalingConfig": {"useGpu": True}}, {GPU: 8}),
        ({"scalingConfig": {"resourcesPerWorker": {MIG: 1}}}, {MIG: "1"}),
        ({"podTemplate": trainer_with(resources={"limits": {MIG: 1}})}, {MIG: 1}),
        ({"scalingConfig": {"useGpu": True, "gpuDeviceClass": "gpu.amd.com"}}, {}),
    ],
)
def test_its_gpus_yield_to_the_kind_that_the_job_names(own, limits):
    job = job_on(body(podTemplate=trainer_with(resources={"limits": {GPU: 8}})), **own)
    assert template.trainer(build(job))["resources"]["limits"] == limits


@pytest.mark.parametrize(
    ("own", "seconds"),
    [
        ({}, 600),
        ({"podTemplate": {"spec": {"terminationGracePeriodSeconds": 5}}}, 5),
        ({"runConfig": {"failureConfig": {"drainTimeoutS": 7}}}, 7),
    ],
)
def test_its_grace_period_is_the_drains_deadline(own, seconds):
    job = job_on(body(podTemplate={"spec": {"terminationGracePeriodSeconds": 600}}), **own)
    assert build(job)["spec"]["terminationGracePeriodSeconds"] == seconds


def test_a_claim_that_both_mount_has_one_name():
    own = trainer_with(volumeMounts=[{"name": "mine", "mountPath": "/out"}])
    own["spec"]["volumes"] = [{"name": "mine", "persistentVolumeClaim": {"claimName": "c"}}]
    mounts = [{"claimName": "c", "mountPath": path, "readOnly": True} for path in ("/a", "/b")]
    pod = build(job_on(body(volumes=mounts), podTemplate=own))
    assert [v["name"] for v in pod["spec"]["volumes"] if "persistentVolumeClaim" in v] == ["mine"]
    assert template.trainer(pod)["volumeMounts"][:3] == [
        {"name": "mine", "mountPath": "/a", "readOnly": True},
        {"name": "mine", "mountPath": "/b", "readOnly": True},
        {"name": "mine", "mountPath": "/out"},
    ]


@pytest.mark.parametrize(
    ("kind", "written", "taken"),
    [
        (NAMESPACED, "s3://b/runs", "s3://b/runs"),
        (CLUSTER_WIDE, "s3://b/runs?region=x", "s3://b/runs/team?region=x"),
        (CLUSTER_WIDE, "pvc://runs", "pvc://runs"),
        (NAMESPACED, "none", None),
        (NAMESPACED, None, "s3://chart/team"),
    ],
)
def test_its_storage_takes_the_place_of_the_charts(kind, written, taken):
    job = job_on(body(kind=kind, storagePath=written))
    assert storage.default_for(job, PodSettings(default_storage="s3://chart")) == taken


def test_a_job_stays_with_the_storage_that_has_its_code():
    job = job_on(body(storagePath="s3://new"), code={"snapshot": "0" * 64})
    job.status.controller.default_storage = "s3://old"
    assert storage.default_for(job, PodSettings()) == "s3://old"


def test_the_status_gives_the_same_pods_and_holds_no_variable():
    job = job_on(body(image="i", queue="q", env=variables(KEY="hunter2"), storagePath="s3://b"))
    first = pod_revision.of(job, PodSettings(), KEYS)
    pinned = ControllerStatus(
        pod_defaults=first.pod_defaults, default_storage="s3://b", gpu_defaults=first.gpu_defaults
    )
    status = Status(attempt=1, image=first.image, runtime=job.runtime.taken, controller=pinned)
    assert "hunter2" not in status.model_dump_json() + repr(job)
    without_its_copy = dataclasses.replace(job, runtime=None, status=status)
    assert pod_revision.of(without_its_copy, PodSettings(), KEYS) == first


LISTED = [
    body("both", CLUSTER_WIDE),
    body("shared", CLUSTER_WIDE, default=True),
    body("both"),
    body("ours", default=True),
]


@pytest.mark.parametrize(
    ("ref", "listed", "index"),
    [
        (None, LISTED, 3),
        (None, LISTED[:3], 1),
        (RuntimeRef(name="both"), LISTED, 2),
        (RuntimeRef(name="both", kind=CLUSTER_WIDE), LISTED, 0),
        (RuntimeRef(name="shared"), LISTED, 1),
    ],
)
def test_the_nearest_runtime_is_chosen(ref, listed, index):
    assert runtime.choose(ref, listed, "team") is LISTED[index]


def test_two_defaults_are_named_and_the_clusters_is_not_taken_instead():
    with pytest.raises(NoRuntimeError, match=r"2 TrainRuntimes are the default \(ours, second\)"):
        runtime.choose(None, [*LISTED, body("second", default=True)], "team")


def test_one_that_is_too_large_for_every_pod_to_repeat_is_refused():
    with pytest.raises(NoRuntimeError, match=r"TrainRuntime ours is invalid: .* the limit is"):
        job_on(body(env=variables(A="x" * 200_000)))
