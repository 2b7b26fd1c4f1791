"""What lies under a job's template: its runtime, and under that the administrator's pod defaults.

The job keeps a copy of its runtime, but the administrator's defaults may change while it runs. New
pods get the new ones, except for those on which all of a job's pods must agree: where they queue,
and as whom they write files. Those are pinned in the status by the first start. The rest stay out
of it, as they may hold credentials.
"""

import copy
import dataclasses
import functools
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.pinned_defaults import PinnedDefaults
from trainshed_operator.api.runtime import Runtime, RuntimeSpec
from trainshed_operator.api.spec import ScalingConfig
from trainshed_operator.workers.manifests import (
    merging,
    probe,
    resources,
    runtime_template,
    security,
    template,
)
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import Manifest

_PINNED_FIELDS = ("hostNetwork", "priorityClassName", "schedulerName", "securityContext")
_PINNED_METADATA = re.compile("[kq]ueue|schedul")
_METADATA = ("labels", "annotations")


def pinned(job: TrainJob, settings: PodSettings) -> PinnedDefaults:
    stored = job.status.controller.pod_defaults
    return stored if stored and job.status.attempt else _pinned_by(settings, job.runtime)


def check(runtime: RuntimeSpec, settings: PodSettings) -> None:
    """Raises InvalidJobError for a runtime of the wrong shape, which no job could fix."""
    defaults = _together(settings, runtime)
    security.leaves_choice(defaults)
    _split(defaults)


@functools.lru_cache(maxsize=256)
def _pinned_by(settings: PodSettings, runtime: Runtime | None) -> PinnedDefaults:
    defaults = _together(settings, runtime.spec if runtime else None)
    lasting, passing = _split(defaults)
    restricted = security.leaves_choice(defaults)
    digest = hashlib.sha256(json.dumps(passing, sort_keys=True).encode()).hexdigest()[:8]
    return PinnedDefaults(template=lasting, restricted=restricted, digest=digest)


def under(job: TrainJob, settings: PodSettings) -> Manifest:
    """A copy of the job's template, with the defaults filled in."""
    _, passing = _split(_together(settings, job.runtime.spec if job.runtime else None))
    defaults = merging.overlay(passing, copy.deepcopy(pinned(job, settings).template))
    _yield_metadata(defaults, job.labels, job.annotations)
    _yield_resources(defaults, resources.per_worker(job.spec.scaling_config, settings.gpu_resource))
    own = copy.deepcopy(job.spec.pod_template)
    _yield_gpus(defaults, own, job.spec.scaling_config, settings.gpu_resource)
    pod = _lay(defaults, own)
    probe.drop_devices(pod, job, settings)
    return pod


def for_queueing(job: TrainJob, settings: PodSettings) -> TrainJob:
    """The job as queues and gang schedulers should see it."""
    pin = pinned(job, settings)
    if not pin.template:
        return job
    defaults = copy.deepcopy(pin.template)
    _yield_metadata(defaults, job.labels, job.annotations, *_metadata(job.spec.pod_template))
    merged = merging.overlay(defaults, job.spec.pod_template)
    return dataclasses.replace(job, spec=job.spec.model_copy(update={"pod_template": merged}))


def _together(settings: PodSettings, runtime: RuntimeSpec | None) -> Manifest:
    defaults = copy.deepcopy(dict(settings.pod_defaults))
    if settings.scheduler_name:
        template.mapping(defaults, "spec")["schedulerName"] = settings.scheduler_name
    return _without_nulls(_lay(defaults, runtime_template.of(runtime))) if runtime else defaults


def _lay(defaults: Manifest, own: Manifest) -> Manifest:
    """`own` over the defaults, less those that would undo or contradict it. Uses both up."""
    amounts = template.peek(template.trainer(own), "resources")
    _yield_metadata(defaults, *_metadata(own))
    _yield_resources(
        defaults, template.peek(amounts, "requests") | template.peek(amounts, "limits")
    )
    _yield_security(defaults, own)
    _yield_claims(defaults, own)
    return merging.overlay(defaults, own)


def _split(defaults: Manifest) -> tuple[Manifest, Manifest]:
    """Those that are pinned, and the others."""
    lasting: Manifest = {}
    passing = copy.deepcopy(defaults)
    for kind in _METADATA:
        entries = template.mapping(passing, "metadata", kind)
        for key in list(filter(_PINNED_METADATA.search, entries)):
            template.mapping(lasting, "metadata", kind)[key] = entries.pop(key)
    spec = template.mapping(passing, "spec")
    for field in _PINNED_FIELDS:
        if value := spec.pop(field, None):
            template.mapping(lasting, "spec")[field] = _without_nulls(value)
    if context := template.trainer(passing).pop("securityContext", None):
        trainer = {"name": names.TRAINER_CONTAINER, "securityContext": _without_nulls(context)}
        template.mapping(lasting, "spec")["containers"] = [trainer]
    return lasting, passing


def _without_nulls(value: Any) -> Any:
    """As the status will give it back."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


def _metadata(pod: Manifest) -> list[Manifest]:
    return [template.peek(pod, "metadata", kind) for kind in _METADATA]


def _yield_metadata(defaults: Manifest, *places: Mapping[str, object]) -> None:
    """A job may name its queue in any of four places, and each wins over a default."""
    for kind in _METADATA:
        entries = template.mapping(defaults, "metadata", kind)
        for key in list(filter(_PINNED_METADATA.search, entries)):
            if any(place.get(key) is not None for place in places):
                del entries[key]


def _yield_resources(defaults: Manifest, named: Iterable[str]) -> None:
    """A default limit could be below the job's request, or a default request above its limit."""
    for kind in ("requests", "limits"):
        for name in named:
            template.peek(template.trainer(defaults), "resources", kind).pop(name, None)


def _yield_gpus(defaults: Manifest, own: Manifest, config: ScalingConfig, resource: str) -> None:
    """A pod has GPUs of one kind, so the kind that the job names takes the place of any other."""
    named = resources.named_gpus(template.trainer(own), config, resource)
    if named or config.gpu_device_class:
        theirs = resources.named_gpus(template.trainer(defaults), config, resource)
        _yield_resources(defaults, theirs)


def _yield_security(defaults: Manifest, own: Manifest) -> None:
    """Kubernetes lets a container's setting win over the pod's, whoever wrote it."""
    of_trainer = template.peek(template.trainer(defaults), "securityContext")
    for key in template.peek(own, "spec", "securityContext"):
        of_trainer.pop(key, None)
    if security.setting(own, "runAsUser") == 0:
        of_trainer.pop("runAsNonRoot", None)
        template.peek(defaults, "spec", "securityContext").pop("runAsNonRoot", None)


def _yield_claims(defaults: Manifest, own: Manifest) -> None:
    """A kubelet never starts a pod that has the same claim under two names, so `own` names it."""
    own_volumes, default_volumes = _volumes_by_claim(own), _volumes_by_claim(defaults)
    taken = [volume.get("name") for volume in _listed(own, "volumes")]
    for claim, volume in default_volumes.items():
        if claim not in own_volumes or volume.get("name") in taken:
            continue
        defaults["spec"]["volumes"].remove(volume)
        for pod, kind in itertools.product((defaults, own), ("containers", "initContainers")):
            for container in _listed(pod, kind):
                for mount in template.items(dict(container), "volumeMounts"):
                    if mount.get("name") == volume.get("name"):
                        mount["name"] = own_volumes[claim].get("name")
                        if volume["persistentVolumeClaim"].get("readOnly"):
                            mount["readOnly"] = True


def _volumes_by_claim(pod: Manifest) -> dict[str, Manifest]:
    claims = ((template.peek(v, "persistentVolumeClaim"), v) for v in _listed(pod, "volumes"))
    return {str(source.get("claimName")): volume for source, volume in claims if source}


def _listed(pod: Manifest, key: str) -> list[Manifest]:
    """As `template.items`, but it leaves a null, which takes the defaults out."""
    return template.items(dict(template.peek(pod, "spec")), key)
