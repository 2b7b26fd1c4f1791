"""Which probes are made, and in what order."""

import dataclasses
import time
from collections.abc import Callable, Mapping

from trainshed.protocol import gpus
from trainshed_client.client import Client
from trainshed_client.doctor import installation, judging, probing, reading, rights
from trainshed_client.doctor.facts import Body, Facts, Trial
from trainshed_client.job import without_deployers
from trainshed_client.kube import api
from trainshed_client.specs.request import Request, merged
from trainshed_operator.api import names, release
from trainshed_operator.api.spec import DEFAULT_STORAGE, NO_STORAGE

OPERATOR_PATIENCE_S = 15.0

_PROGRAM = "trainshed.probe:main"
_CPU, _MEMORY = "100m", "512Mi"
_BUDGETS = ("maxFailures", "maxPreemptionFailures", "controllerFailureLimit")
_WITHOUT_STORAGE = {"spec": {"runConfig": {"storagePath": NO_STORAGE}}}
# Of a user's manifest, what decides whether its pods can run. Its program and size do not.
_OF_SPEC = ("runtimeRef", "image", "env", "podTemplate")
_OF_SCALING = ("acceleratorType", "gpuDeviceClass", "labelSelector")


@dataclasses.dataclass(frozen=True)
class Probes:
    plain: Body
    gpu: Body | None


def design(request: Request, environment: Mapping[str, str], like: Body | None = None) -> Probes:
    """The jobs to try: with the options of `request`, laid over the surroundings of `like`."""
    metadata, spec = ((like or {}).get(part, {}) for part in ("metadata", "spec"))
    scaling = {k: v for k, v in spec.get("scalingConfig", {}).items() if k in _OF_SCALING}
    base = {
        "apiVersion": names.API_VERSION,
        "kind": names.KIND,
        "metadata": {
            "name": "trainshed-doctor",
            "labels": without_deployers(metadata.get("labels", {})) | {names.PROBE_LABEL: "true"},
            "annotations": without_deployers(metadata.get("annotations", {})),
        },
        "spec": {key: spec[key] for key in _OF_SPEC if key in spec}
        | {
            "trainLoopPerWorker": _PROGRAM,
            "backendConfig": {"framework": "none"},
            "scalingConfig": scaling,
            "runConfig": {"failureConfig": dict.fromkeys(_BUDGETS, 0) | {"drainTimeoutS": 10}},
            "ttlSecondsAfterFinished": probing.OUTLIVES_S,
        },
    }
    storage = request.storage or spec.get("runConfig", {}).get("storagePath")
    # Left unset, it is the default if there is one, and the other checks are made if there is not.
    request = dataclasses.replace(request, storage=None if storage == DEFAULT_STORAGE else storage)
    job = request.manifest(environment, base)
    scaling = job["spec"]["scalingConfig"]
    on_gpu = None
    if scaling.get("useGpu"):  # with torch, if the image has it
        checked = Request(storage=NO_STORAGE, env=[f"{gpus.CHECK_VARIABLE}=1"]).manifest({}, job)
        named = spec.get("scalingConfig", {}).get("resourcesPerWorker", {})
        on_gpu = merged(checked, {"spec": {"backendConfig": None}})
        if kinds := dict.fromkeys(filter(gpus.is_gpu, named), 1):  # such as AMD's, or a MIG slice
            on_gpu = merged(on_gpu, {"spec": {"scalingConfig": {"resourcesPerWorker": kinds}}})
    pair = {
        "numWorkers": 2,
        "placementStrategy": "SPREAD",
        "useGpu": None,
        "acceleratorType": None,
        "gpuDeviceClass": None,
        "resourcesPerWorker": {"CPU": request.cpu or _CPU, "memory": request.memory or _MEMORY},
    }
    return Probes(merged(job, {"spec": {"scalingConfig": pair}}), on_gpu)


def examine(client: Client, probes: Probes, timeout_s: float, say: Callable[[str], None]) -> Facts:
    cluster, namespace, deadline = client.api, client.namespace, time.monotonic() + timeout_s

    def attempt(manifest: Body, longest_s: float = timeout_s) -> Trial:
        left_s = max(0, min(longest_s, deadline - time.monotonic()))
        return probing.run(client, manifest, left_s, say)

    facts = Facts(
        namespace=namespace,
        manifest=probes.plain,
        wants_gpu=bool(probes.gpu),
        client_version=release.version(),
        client_fields=release.own_fields(),
        has_crd=reading.has_crd(cluster),
        crd_fields=reading.crd_fields(cluster),
        rights={right: reading.may(cluster, namespace, right) for right in rights.COSTS},
        nodes=reading.items(cluster, api.path("nodes", None)),
        quotas=reading.items(cluster, api.path("resourcequotas", namespace)),
        limit_ranges=reading.items(cluster, api.path("limitranges", namespace)),
    )
    if facts.has_crd is False or False in map(facts.rights.get, rights.FOR_PROBES):
        return facts
    # An operator that knows of no such request sees a suspended job, and makes no pod either.
    asking = {"metadata": {"labels": {names.STORAGE_REQUEST_LABEL: "true"}}}
    asking = merged(probes.plain, asking | {"spec": {"suspend": True}})
    facts.request = attempt(asking, OPERATOR_PATIENCE_S)
    if not installation.can_probe(facts) or judging.is_invalid(facts.request):
        return facts
    facts.trial = attempt(probes.plain)
    if facts.claim_name:  # only now, since a claim may wait for its first pod to be bound
        facts.claim = reading.claim(cluster, namespace, facts.claim_name)
        if judging.is_held_by_volume(facts.trial):
            facts.trial_without_storage = attempt(merged(probes.plain, _WITHOUT_STORAGE))
    if probes.gpu and (facts.trial_without_storage or facts.trial).status.get("attempt"):
        facts.gpu_trial = attempt(probes.gpu)
    return facts
