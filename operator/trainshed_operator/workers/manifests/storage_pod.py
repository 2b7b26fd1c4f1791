"""The pod through which a user reaches a job's storage. The user's client creates it.

It has the workers' image, user, variables and credentials, and none of their hardware.
"""

import re

from trainshed.protocol import job as pod_layout
from trainshed_operator.api.job import TrainJob
from trainshed_operator.workers.manifests import (
    merging,
    placement,
    pod_defaults,
    pod_manifest,
    storage,
    template,
)
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import Manifest

FORMAT_VERSION = 1

_OF_POD = (
    *("serviceAccountName", "automountServiceAccountToken", "imagePullSecrets", "securityContext"),
    *("nodeSelector", "tolerations", "dnsConfig", "hostAliases", "hostUsers", "volumes"),
)
_OF_CONTAINER = ("name", "imagePullPolicy", "env", "envFrom", "securityContext", "volumeMounts")
_CREDENTIAL_SOURCES = {"secret", "configMap", "projected", "downwardAPI", "csi", "emptyDir"}
_RESOURCES = {
    "requests": {"cpu": "50m", "memory": "256Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}
_OF_QUEUES = re.compile("[kq]ueue|schedul|volcano")


def describe(job: TrainJob, settings: PodSettings) -> Manifest:
    """The pod, which lacks a command, and where it finds the storage."""
    whole = pod_defaults.under(job, settings)
    spec = {key: value for key, value in template.mapping(whole, "spec").items() if key in _OF_POD}
    trainer = {k: value for k, value in template.trainer(whole).items() if k in _OF_CONTAINER}
    trainer |= {"image": job.status.image, "resources": _RESOURCES}
    spec |= {"containers": [trainer], "restartPolicy": "Never", "enableServiceLinks": False}
    if not spec.get("serviceAccountName"):
        spec.setdefault("automountServiceAccountToken", False)
    # NVIDIA's runtime would show all of a node's GPUs to an image that asks for them.
    added = [
        *(v.to_json() for v in job.spec.env),
        {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
    ]
    for variable in added:
        merging.set_variable(template.items(trainer, "env"), variable)
    if spec.get("nodeSelector"):  # it may select only nodes with GPUs
        placement.tolerate(spec, settings.gpu_resource)
    _choose_volumes(spec, trainer, job)
    metadata = {
        kind: without_queues(template.peek(whole, "metadata", kind))
        for kind in ("labels", "annotations")
    }
    metadata["labels"] = pod_manifest.DEFAULT_LABELS | metadata["labels"]
    pod = {"metadata": metadata, "spec": spec}
    pod_manifest.secure_default_image(pod, job, settings)
    return {"version": FORMAT_VERSION, "pod": pod, "path": storage.path_in_pod(job)}


def without_queues(entries: Manifest) -> Manifest:
    """Labels or annotations, less those that would have the pod wait in a queue."""
    return {key: value for key, value in entries.items() if not _OF_QUEUES.search(key)}


def _choose_volumes(spec: Manifest, trainer: Manifest, job: TrainJob) -> None:
    """Others, such as a claim with data, may be slow to attach or be in use on another node."""
    volumes, mounts = template.items(spec, "volumes"), template.items(trainer, "volumeMounts")
    path = (storage.path_in_pod(job) or "").removeprefix("file://")
    names = {volume.get("name") for volume in volumes if volume.keys() & _CREDENTIAL_SOURCES}
    mounts[:] = [
        mount
        for mount in mounts
        if mount.get("name") in names
        or f"{path}/".startswith(f"{str(mount.get('mountPath')).rstrip('/')}/")
    ]
    volumes[:] = [v for v in volumes if any(m.get("name") == v.get("name") for m in mounts)]
    volumes.append({"name": "trainshed-scratch", "emptyDir": {}})
    mounts.append({"name": "trainshed-scratch", "mountPath": pod_layout.SCRATCH_DIR})
    storage.mount(spec, trainer, job)
