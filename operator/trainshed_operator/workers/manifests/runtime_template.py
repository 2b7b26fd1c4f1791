"""A runtime as one pod template."""

import copy

from trainshed_operator.api import names
from trainshed_operator.api.runtime import RuntimeSpec
from trainshed_operator.workers.manifests import merging, template
from trainshed_operator.workers.manifests.template import Manifest


def of(spec: RuntimeSpec) -> Manifest:
    """Its podTemplate, with its other fields laid over that."""
    pod = copy.deepcopy(spec.pod_template)
    trainer = template.trainer(pod)
    if spec.image:
        trainer["image"] = spec.image
    if spec.queue:
        template.mapping(pod, "metadata", "labels")[names.QUEUE_LABEL] = spec.queue
    for variable in spec.env:
        merging.set_variable(template.items(trainer, "env"), variable.to_json())
    for volume in spec.volumes:
        mount = volume.to_json()
        mount["name"] = _volume_of(pod, mount.pop("claimName"))
        trainer |= merging.overlay(trainer, {"volumeMounts": [mount]})
    return pod


def _volume_of(pod: Manifest, claim: str) -> object:
    """Its name. A kubelet never starts a pod that has the same claim under two."""
    volumes = template.items(pod["spec"], "volumes")
    for volume in volumes:
        if template.peek(volume, "persistentVolumeClaim").get("claimName") == claim:
            return volume.get("name")
    name = f"runtime-{len(volumes)}"
    volumes.append({"name": name, "persistentVolumeClaim": {"claimName": claim}})
    return name
