"""The choices that a job's pods are made from, and a hash that changes when they do."""

import copy
import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from trainshed.protocol import bundle
from trainshed_operator.api import rules
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.spec import Code, Dependencies
from trainshed_operator.api.status import Status
from trainshed_operator.controller.core.observation import PodRevision
from trainshed_operator.workers.keys import Keys
from trainshed_operator.workers.manifests import gpus, pod_defaults, storage, template
from trainshed_operator.workers.manifests.settings import PodSettings

agent_archive = functools.cache(bundle.build)


def of(job: TrainJob, settings: PodSettings, keys: Keys) -> PodRevision:
    # The operator's choices are pinned by the first start. The user's may change while suspended.
    pinned = job.status if job.status.attempt else Status()
    config = job.spec.scaling_config
    default_image = _trainer_image(settings.pod_defaults) or settings.worker_image
    image = own_image(job) or pinned.image or default_image
    defaults = pod_defaults.pinned(job, settings)
    default_storage = storage.default_for(job, settings)
    workers_per_pod = config.workers_per_pod or 1

    # Only what the user wrote or the status pins is hashed, so a new operator replaces no pod.
    written = job.spec.model_dump(mode="json", exclude_defaults=True)
    for path in rules.ALWAYS_EDITABLE:
        _remove(written, path.split("."))
    parts = [written, image, keys.fingerprint, defaults.to_json()]
    parts += [default_storage] if default_storage else []
    parts += _of_runtime(job)
    gpu_defaults = gpus.defaults(job, settings)
    parts += [gpu_defaults.to_json()] if gpu_defaults and config.use_gpu else []
    return PodRevision(
        hash=_hash(parts),
        image=image,
        workers_per_pod=workers_per_pod,
        agent=agent_hash(),
        pod_defaults=defaults,
        default_storage=default_storage,
        gpu_defaults=gpu_defaults,
        **_sources(job, image),
    )


def _of_runtime(job: TrainJob) -> list[str]:
    if job.status.attempt:
        return [job.status.runtime.digest] if job.status.runtime else []
    if job.runtime:
        return [job.runtime.taken.digest]
    return ["unknown"] if job.runtime_problem else []


def _sources(job: TrainJob, image: str) -> dict[str, Any]:
    """Hashes of what the pinned commit and packages follow from."""
    code, wanted = job.spec.code or Code(), job.spec.dependencies or Dependencies()
    commit = [code.git.url, code.git.revision] if code.git else []
    packages: list[object] = [wanted.pip, image] if wanted.requirements or wanted.pip else []
    if wanted.requirements:
        packages += [wanted.requirements, code.to_json(), job.spec.files]
    sources = {"commit_source": commit, "packages_source": packages}
    return {name: _hash(source) for name, source in sources.items() if source}


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def own_image(job: TrainJob) -> str | None:
    """The job's or its runtime's, as opposed to the operator's."""
    specs = (job.spec, job.runtime.spec) if job.runtime else (job.spec,)
    return next(filter(None, (s.image or _trainer_image(s.pod_template) for s in specs)), None)


@functools.cache
def agent_hash() -> str:
    return hashlib.sha256(agent_archive()).hexdigest()[:8]


def _trainer_image(pod: Mapping[str, Any]) -> str | None:
    try:
        image = template.trainer(copy.deepcopy(dict(pod))).get("image")
    except template.InvalidJobError:  # reported when the pods are made
        return None
    return image if image and isinstance(image, str) else None


def _remove(document: template.Manifest, path: list[str]) -> None:
    key, *rest = path
    if rest and key in document:
        _remove(document[key], rest)
    if not rest or not document.get(key):
        document.pop(key, None)
