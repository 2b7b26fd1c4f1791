"""How a pod gets its GPUs: as a resource, by a claim that we make, or by its template's claims."""

import decimal

from trainshed.protocol import gpus as kinds
from trainshed.protocol.gpus import Grant
from trainshed_operator.api.gpu_defaults import GpuDefaults
from trainshed_operator.api.job import TrainJob
from trainshed_operator.workers.manifests import placement, resources, template
from trainshed_operator.workers.manifests.settings import PodSettings
from trainshed_operator.workers.manifests.template import InvalidJobError, Manifest

CLAIM = "trainshed-gpus"

# One GPU holds up to seven slices, which must all fit on its node.
_SHARES_PART = decimal.Decimal("0.25")


def defaults(job: TrainJob, settings: PodSettings) -> GpuDefaults | None:
    """None if its pods are older than these defaults: they must stay, and new ones be like them."""
    had = job.status.controller.gpu_defaults
    is_older = job.status.controller.pods.revision and not had
    return had if job.status.attempt or is_older else settings.gpu_defaults


def own_claim(pod: Manifest, job: TrainJob, settings: PodSettings) -> Grant | None:
    """What we claim for each pod, if a device class serves `useGpu`."""
    config, chosen = job.spec.scaling_config, defaults(job, settings)
    named = resources.named_gpus(template.trainer(pod), config, settings.gpu_resource)
    others = [*named, job.claimed_gpus.source] if job.claimed_gpus else named
    if config.gpu_device_class and others:
        raise InvalidJobError(
            f"spec.scalingConfig.gpuDeviceClass asks for GPUs, and so does {others[0]}: remove one"
        )
    device_class = config.gpu_device_class or (chosen and chosen.device_class)
    if others or not (config.use_gpu and device_class):
        return None
    return Grant((resources.asked_gpus(config) or 1) * _workers(job), device_class)


def claim_template(grant: Grant) -> Manifest:
    """The spec of the ResourceClaimTemplate."""
    exactly = {"deviceClassName": grant.source, "count": grant.number}
    return {"spec": {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}}


def apply(pod: Manifest, job: TrainJob, settings: PodSettings, template_name: str) -> None:
    """Give the pod its resources, its GPUs among them, and tell its agent of those."""
    spec, trainer = pod["spec"], template.trainer(pod)
    config, workers = job.spec.scaling_config, _workers(job)
    chosen = defaults(job, settings)
    if claimed := own_claim(pod, job, settings):
        claim = {"name": CLAIM, "resourceClaimTemplateName": template_name}
        template.items(spec, "resourceClaims").append(claim)
        template.items(template.mapping(trainer, "resources"), "claims").append({"name": CLAIM})
    claimed = claimed or job.claimed_gpus
    resources.apply(trainer, config, workers, settings.gpu_resource, are_claimed=bool(claimed))
    grants = resources.gpu_limits(trainer, settings.gpu_resource) + ([claimed] if claimed else [])
    if grants and (chosen or claimed):
        _check(grants, job)

    asked = config.resources_per_worker
    names_only_memory = chosen and asked and asked.to_json().keys() == {"memory"}
    if grants and chosen:
        size = grants[0].number * (_SHARES_PART if grants[0].is_share else 1)
        resources.fill_in(pod, config, {"cpu": chosen.cpu, "memory": chosen.memory}, size)
    elif (asked is None or names_only_memory) and not config.use_gpu:
        resources.fill_in(pod, config, {"cpu": "1"}, workers)
    if not grants:
        return
    grant = Grant(sum(each.number for each in grants), grants[0].source)
    placement.tolerate(spec, settings.gpu_resource)
    if chosen and grant.make:
        placement.tolerate(spec, f"{grant.make.lower()}.com/gpu")
    trainer["env"].append({"name": kinds.VARIABLE, "value": str(grant)})
    if spec.get("hostNetwork"):
        trainer["env"].append({"name": kinds.HOST_NETWORK_VARIABLE, "value": "1"})


def _workers(job: TrainJob) -> int:
    return job.status.workers_per_pod or 1


def _check(grants: list[Grant], job: TrainJob) -> None:
    config, workers, grant = job.spec.scaling_config, _workers(job), grants[0]
    if len(grants) > 1:
        raise InvalidJobError(
            f"the trainer asks for GPUs as both {grant.source} and {grants[1].source}: remove one"
        )
    if grant.is_share and grant.number > 1:
        why = (
            "CUDA cannot be relied on to show a process more than one MIG slice"
            if grant.is_mig
            else "time-sliced units may all be the same GPU"
        )
        raise InvalidJobError(
            f"each pod would get {grant.number} of {grant.source}, but {why}: ask for one for each"
            " worker, and leave scalingConfig.workersPerPod at 1"
        )
    asked = resources.asked_gpus(config)
    if job.claimed_gpus and asked and asked * workers != grant.number:
        raise InvalidJobError(
            f"spec.scalingConfig.resourcesPerWorker.GPU comes to {asked * workers} for each pod,"
            f" but the claims in spec.podTemplate hold {grant.number}: remove one of the two"
        )
    # A command may have its workers share a GPU. A function would be handed the CPU.
    is_short = grant.number < workers and not job.spec.command
    if is_short or (config.use_gpu and grant.number % workers):
        raise resources.unequal_shares(grant.number, workers)
