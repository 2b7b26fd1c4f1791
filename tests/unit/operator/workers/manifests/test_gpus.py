import dataclasses

import pytest

from tests.unit.builders import make_job
from tests.unit.operator.workers.manifests.test_pod_manifest import GPU, KEYS, MIG, trainer_with
from trainshed.protocol import gpus as kinds
from trainshed_operator.api.gpu_defaults import GpuDefaults
from trainshed_operator.api.status import PodSet, Status
from trainshed_operator.workers.manifests import assets, pod_manifest, pod_revision, template
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import InvalidJobError
from trainshed_operator.workers.observing import needs

AMD, SHARED = "amd.com/gpu", "nvidia.com/gpu.shared"
USUAL = PodSettings()
BY_CLAIM = PodSettings(gpu_defaults=GpuDefaults(cpu="0", memory="0", device_class="gpu.amd.com"))


def job_with(per_pod=1, attempt=0, claimed=None, template=None, **scaling):
    status = Status(image="image", workers_per_pod=per_pod, attempt=attempt)
    job = make_job(status=status, scalingConfig=scaling, podTemplate=template or {})
    return dataclasses.replace(job, claimed_gpus=claimed)


def build(job, settings=USUAL):
    pod = pod_manifest.build(job, settings, 0, "job-0-0")
    return pod["spec"], template.trainer(pod)


def limiting(**limits):
    return trainer_with(resources={"limits": limits})


@pytest.mark.parametrize(
    ("options", "cpu", "memory"),
    [
        ({"useGpu": True}, "2", "8Gi"),
        ({"useGpu": True, "per_pod": 2, "resourcesPerWorker": {"GPU": 2}}, "8", "32Gi"),
        ({"useGpu": True, "resourcesPerWorker": {"CPU": 3}}, "3", "8Gi"),
        ({"useGpu": True, "resourcesPerWorker": {"CPU": 0, "memory": 0}}, None, None),
        ({"resourcesPerWorker": {MIG: 1}}, "0.5", "2Gi"),
        ({"template": limiting(memory="1Gi", **{AMD: 2})}, "4", None),
        (
            {"useGpu": True, "template": {"spec": {"resources": {"limits": {"cpu": 1}}}}},
            None,
            "8Gi",
        ),
        ({"useGpu": True, "attempt": 1}, None, None),  # an earlier version has started it
        ({"template": limiting(**{GPU: 1}), "attempt": 1}, "1", None),
    ],
)
def test_a_gpu_brings_cpus_and_memory_unless_something_names_them(options, cpu, memory):
    requests = build(job_with(**options))[1]["resources"]["requests"]
    assert (requests.get("cpu"), requests.get("memory")) == (cpu, memory)


@pytest.mark.parametrize("name", [GPU, AMD, "amd.com/cpx_nps4", MIG, SHARED])
def test_each_kind_reaches_the_worker_and_serves_use_gpu(name):
    job = job_with(useGpu=True, resourcesPerWorker={name: 1})
    spec, trainer = build(job, BY_CLAIM)
    assert trainer["resources"]["limits"] == {name: "1"}
    assert "resourceClaims" not in spec
    assert assets.document(job, USUAL, trainer).gpus_per_worker == 1
    assert f"{name.partition('/')[0]}/gpu" in [each["key"] for each in spec["tolerations"]]
    assert needs.of_pod(spec).claimed == 0


@pytest.mark.parametrize("name", ["nvidia.com/gpumem", "nvidia.com/hostdev", "amd.com/vnic"])
def test_the_makers_other_resources_are_no_gpus(name):
    assert not kinds.is_gpu(name)


def test_a_device_class_takes_the_place_of_the_resource():
    job = job_with(per_pod=2, useGpu=True, resourcesPerWorker={"GPU": 3})
    spec, trainer = build(job, BY_CLAIM)
    assert trainer["resources"]["limits"] == trainer["resources"]["requests"] == {}
    assert assets.document(job, BY_CLAIM, trainer).gpus_per_worker == 3
    assert needs.of_pod(spec).claimed == 6
    assert AMD in [each["key"] for each in spec["tolerations"]]


def test_new_defaults_replace_only_gpu_pods_that_have_not_started():
    def hashes(job):
        return {pod_revision.of(job, settings, KEYS).hash for settings in (USUAL, BY_CLAIM)}

    jobs = job_with(), job_with(useGpu=True, attempt=1), job_with(useGpu=True)
    assert [len(hashes(job)) for job in jobs] == [1, 1, 2]


def test_pods_that_an_earlier_version_has_queued_stay_as_they_are():
    job = job_with(useGpu=True)
    job.status.controller.pods = PodSet(count=1, revision="abcd1234")
    assert len({pod_revision.of(job, settings, KEYS).hash for settings in (USUAL, BY_CLAIM)}) == 1
    assert build(job, BY_CLAIM)[1]["resources"]["requests"] == {GPU: "1"}
    job.status.controller.gpu_defaults = USUAL.gpu_defaults
    assert pod_revision.of(job, BY_CLAIM, KEYS).gpu_defaults == BY_CLAIM.gpu_defaults


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"per_pod": 2, "resourcesPerWorker": {MIG: 1}}, "more than one MIG slice"),
        ({"per_pod": 2, "useGpu": True, "gpuDeviceClass": "mig.nvidia.com"}, "one MIG slice"),
        ({"resourcesPerWorker": {SHARED: 2}}, "may all be the same GPU"),
        ({"resourcesPerWorker": {GPU: 1, AMD: 1}}, "as both"),
        (
            {"useGpu": True, "gpuDeviceClass": "a", "template": limiting(**{GPU: 1})},
            "so does nvidia",
        ),
        ({"per_pod": 2, "template": limiting(**{GPU: 1})}, "cannot be shared equally"),
        (
            {"useGpu": True, "resourcesPerWorker": {"GPU": 2}, "claimed": kinds.Grant(1, "a")},
            "comes to 2 for each pod, but the claims in spec.podTemplate hold 1",
        ),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(InvalidJobError, match=words):
        build(job_with(**options))
