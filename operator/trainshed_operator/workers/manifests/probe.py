"""How `trainshed doctor`'s jobs differ from others: they hold no idle device, and keep no run."""

import dataclasses

from trainshed_operator.api import names, release
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.spec import NO_STORAGE
from trainshed_operator.workers.manifests import merging, placement, storage, template
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import Manifest


def is_probe(job: TrainJob) -> bool:
    return names.PROBE_LABEL in job.labels


def describe_operator(settings: PodSettings) -> Manifest:
    """A user may be unable to read anything in the operator's namespace."""
    return {
        "version": release.version(),
        "probeVersion": release.PROBE_VERSION,
        "fields": sorted(release.own_fields()),
        "gpuResource": settings.gpu_resource,
        "gpuDeviceClass": settings.gpu_defaults.device_class,
    }


def drop_devices(pod: Manifest, job: TrainJob, settings: PodSettings) -> None:
    """A runtime or the pod defaults may give every pod GPUs."""
    if not is_probe(job) or job.spec.scaling_config.use_gpu:
        return
    spec = template.mapping(pod, "spec")
    spec.pop("resourceClaims", None)
    devices = {settings.gpu_resource}
    for container in template.items(spec, "containers") + template.items(spec, "initContainers"):
        template.peek(container, "resources").pop("claims", None)
        for kind in ("requests", "limits"):
            amounts = template.peek(container, "resources", kind)
            for name in [name for name in amounts if "/" in name]:
                devices.add(name)
                del amounts[name]
        # NVIDIA's runtime would show all of a node's GPUs to an image that asks for them.
        hidden = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
        merging.set_variable(template.items(container, "env"), hidden)
    for name in sorted(devices):  # the nodes that jobs run on may all have GPUs
        placement.tolerate(spec, name)


def without_run(job: TrainJob) -> TrainJob:
    """The job as its agents see it. With storage, they would write there after the clean-up."""
    if not is_probe(job):
        return job
    changes = {
        "train_loop_config": {"storage": storage.path_in_pod(job)},
        "run_config": job.spec.run_config.model_copy(update={"storage_path": NO_STORAGE}),
    }
    return dataclasses.replace(job, spec=job.spec.model_copy(update=changes))
