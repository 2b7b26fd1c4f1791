"""The administrator's pod defaults, which lie under every job's template.

They may change while a job runs. New pods get the new ones, except for those on which all of a
job's pods must agree: where they queue, and as whom they write files. Those are pinned in the
status by the first start. The rest stay out of it, as they may hold credentials.
"""

import copy
import dataclasses
import functools
import hashlib
import json
import re

from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.pinned_defaults import PinnedDefaults
from trainshed_operator.workers.manifests import merging, resources, security, template
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import Manifest

_PINNED_FIELDS = ("hostNetwork", "priorityClassName", "schedulerName", "securityContext")
_PINNED_METADATA = re.compile("[kq]ueue|schedul")
_METADATA = ("labels", "annotations")


def pinned(job: TrainJob, settings: PodSettings) -> PinnedDefaults:
    stored = job.status.controller.pod_defaults
    return stored if stored and job.status.attempt else _pinned_by(settings)


@functools.lru_cache(maxsize=1)
def _pinned_by(settings: PodSettings) -> PinnedDefaults:
    lasting, passing = _split(settings)
    restricted = security.leaves_choice(copy.deepcopy(dict(settings.pod_defaults)))
    digest = hashlib.sha256(json.dumps(passing, sort_keys=True).encode()).hexdigest()[:8]
    return PinnedDefaults(template=lasting, restricted=restricted, digest=digest)


def under(job: TrainJob, settings: PodSettings) -> Manifest:
    """A copy of the job's template, with the defaults filled in."""
    pin, (_, passing) = pinned(job, settings), _split(settings)
    defaults = merging.overlay(passing, copy.deepcopy(pin.template))
    own = copy.deepcopy(job.spec.pod_template)
    _yield_metadata(defaults, job)
    _yield_resources(defaults, own, job, settings)
    _yield_security(defaults, own)
    return merging.overlay(defaults, own)


def for_queueing(job: TrainJob, settings: PodSettings) -> TrainJob:
    """The job as queues and gang schedulers should see it."""
    pin = pinned(job, settings)
    if not pin.template:
        return job
    defaults = copy.deepcopy(pin.template)
    _yield_metadata(defaults, job)
    merged = merging.overlay(defaults, job.spec.pod_template)
    return dataclasses.replace(job, spec=job.spec.model_copy(update={"pod_template": merged}))


def _split(settings: PodSettings) -> tuple[Manifest, Manifest]:
    """Those that are pinned, and the others."""
    lasting: Manifest = {}
    passing = copy.deepcopy(dict(settings.pod_defaults))
    for kind in _METADATA:
        entries = template.mapping(passing, "metadata", kind)
        for key in list(filter(_PINNED_METADATA.search, entries)):
            template.mapping(lasting, "metadata", kind)[key] = entries.pop(key)
    spec = template.mapping(passing, "spec")
    if settings.scheduler_name:
        spec["schedulerName"] = settings.scheduler_name
    for field in _PINNED_FIELDS:
        if value := spec.pop(field, None):
            template.mapping(lasting, "spec")[field] = _without_nulls(value)
    if context := template.trainer(passing).pop("securityContext", None):
        trainer = {"name": names.TRAINER_CONTAINER, "securityContext": _without_nulls(context)}
        template.mapping(lasting, "spec")["containers"] = [trainer]
    return lasting, passing


def _without_nulls(value: object) -> object:
    """As the status will give it back."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


def _yield_metadata(defaults: Manifest, job: TrainJob) -> None:
    """A job may name its queue in any of four places, and each wins over a default."""
    own = [template.peek(job.spec.pod_template, "metadata", kind) for kind in _METADATA]
    for kind in _METADATA:
        entries = template.mapping(defaults, "metadata", kind)
        for key in list(filter(_PINNED_METADATA.search, entries)):
            if any(place.get(key) is not None for place in (job.labels, job.annotations, *own)):
                del entries[key]


def _yield_resources(
    defaults: Manifest, own: Manifest, job: TrainJob, settings: PodSettings
) -> None:
    """A default limit could be below the job's request, or a default request above its limit."""
    amounts = template.peek(template.trainer(own), "resources")
    named = {*template.peek(amounts, "requests"), *template.peek(amounts, "limits")}
    named |= resources.per_worker(job.spec.scaling_config, settings.gpu_resource).keys()
    for kind in ("requests", "limits"):
        for name in named:
            template.peek(template.trainer(defaults), "resources", kind).pop(name, None)


def _yield_security(defaults: Manifest, own: Manifest) -> None:
    """Kubernetes lets a container's setting win over the pod's, whoever wrote it."""
    of_trainer = template.peek(template.trainer(defaults), "securityContext")
    for key in template.peek(own, "spec", "securityContext"):
        of_trainer.pop(key, None)
    if security.setting(own, "runAsUser") == 0:
        of_trainer.pop("runAsNonRoot", None)
        template.peek(defaults, "spec", "securityContext").pop("runAsNonRoot", None)
