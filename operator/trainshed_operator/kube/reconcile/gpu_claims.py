"""Dynamic Resource Allocation: counts the GPUs in a job's claims, or makes a template for them.

A pod's spec only names its claims, and these may as well be for network cards.
"""

import dataclasses
import json
import re

from trainshed.protocol import gpus as kinds
from trainshed.protocol.gpus import Grant
from trainshed_operator.api.job import TrainJob
from trainshed_operator.controller.core.observation import Refusal
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.kube.api.client import ApiError, Body
from trainshed_operator.kube.services import Services
from trainshed_operator.workers.manifests import (
    gpus,
    pod_defaults,
    pod_manifest,
    resources,
    template,
)

_VERSION = "resource.k8s.io/v1"
_OLDER_VERSIONS = ("resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1")  # of 1.33, and of 1.32
_NAME = re.compile("[a-z0-9][a-z0-9.-]*")  # any other is left for the API server to refuse
_SOURCES = {
    "resourceClaimTemplateName": "ResourceClaimTemplate",
    "resourceClaimName": "ResourceClaim",
}


class _MissingError(Exception):
    pass


async def prepare(job: TrainJob, services: Services) -> TrainJob | Refusal:
    """The job with its `claimed_gpus`, once all that its pods will claim from exists."""
    settings = services.pod_settings
    pod = pod_defaults.under(job, settings)
    try:
        if gpus.defaults(job, settings):
            job = dataclasses.replace(job, claimed_gpus=await _count(job, pod, services))
        if grant := gpus.own_claim(pod, job, settings):
            await _create_template(job, grant, services)
    except _MissingError as error:
        return Refusal(str(error), invalid=False, reason=Reason.API_ERROR)
    return job


async def _create_template(job: TrainJob, grant: Grant, services: Services) -> None:
    body: Body = {
        "apiVersion": _VERSION,
        "kind": "ResourceClaimTemplate",
        "metadata": pod_manifest.ownership(job) | {"name": pod_manifest.assets_name(job)},
        "spec": gpus.claim_template(grant),
    }
    try:
        await services.client.create(f"/apis/{_VERSION}/{_plural(job, body['kind'])}", body)
    except ApiError as error:
        if error.code != 404:
            raise
        raise _MissingError(
            f"cannot claim GPUs of {grant.source}: that needs {_VERSION}, which Kubernetes serves"
            " from 1.34 on"
        ) from None


async def _count(job: TrainJob, pod: Body, services: Services) -> Grant | None:
    used = template.items(template.peek(template.trainer(pod), "resources"), "claims")
    found: list[Grant] = []
    for entry in template.items(pod["spec"], "resourceClaims") if used else ():
        # A container that names no request has them all.
        parts = [each.get("request") for each in used if each.get("name") == entry.get("name")]
        for request in await _requests(job, entry, services) if parts else ():
            is_used = request["name"] in parts or not all(parts)
            if is_used and (grant := await _of_request(job, request, services)):
                found.append(grant)
    return Grant(sum(grant.number for grant in found), found[0].source) if found else None


async def _requests(job: TrainJob, entry: Body, services: Services) -> list[Body]:
    for field, kind in _SOURCES.items():
        if isinstance(name := entry.get(field), str) and _NAME.fullmatch(name):
            body = await _read(f"{_plural(job, kind)}/{name}", services)
            if body is None:
                raise _MissingError(f"waiting for the {kind} {name}, which the pod template names")
            claim = body["spec"].get("spec", body["spec"])
            return list(claim.get("devices", {}).get("requests", ()))
    return []


async def _of_request(job: TrainJob, request: Body, services: Services) -> Grant | None:
    """Of several alternatives, only the least is certain."""
    least = (resources.asked_gpus(job.spec.scaling_config) or 1) * (job.status.workers_per_pod or 1)
    grants = []
    for option in request.get("firstAvailable") or [request.get("exactly", request)]:
        if source := await _gpu_source(option.get("deviceClassName", ""), services):
            takes_all = option.get("allocationMode") == "All"
            grants.append(Grant(least if takes_all else option.get("count", 1), source))
    return min(grants, default=None)


async def _gpu_source(name: str, services: Services) -> str | None:
    """The class if it is known to hold GPUs, or else the GPU driver that it selects."""
    if name in (*kinds.DEVICE_CLASSES, services.pod_settings.gpu_defaults.device_class):
        return name
    try:
        body = await _read(f"deviceclasses/{name}", services)
    except ApiError as error:
        if error.code != 403:  # an operator for some namespaces may have no such right
            raise
        return None
    if body is None:
        raise _MissingError(f"waiting for the DeviceClass {name}")
    selectors = json.dumps(body["spec"].get("selectors"))
    return next((driver for driver in kinds.DRIVERS if driver in selectors), None)


async def _read(path: str, services: Services) -> Body | None:
    for version in (_VERSION, *_OLDER_VERSIONS):
        if body := await services.client.find("GET", f"/apis/{version}/{path}"):
            return body
    return None


def _plural(job: TrainJob, kind: str) -> str:
    return f"namespaces/{job.namespace}/{kind.lower()}s"
