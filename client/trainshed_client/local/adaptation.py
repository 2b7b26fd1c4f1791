"""Fits a TrainJob to this machine, and says in what it then differs. Pure."""

import dataclasses
import pathlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainshed.backends import devices
from trainshed.protocol import job as layout
from trainshed.runtime import local_run
from trainshed_client.errors import TrainshedError
from trainshed_client.local import overrides
from trainshed_client.local.host import Host
from trainshed_client.variables import expanded
from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.spec import DEFAULT_STORAGE, EnvVar, ScalingConfig, Spec
from trainshed_operator.controller.core import scaling_policy
from trainshed_operator.controller.core.wording import count
from trainshed_operator.workers.manifests import resources, template
from trainshed_operator.workers.manifests.settings import PodSettings

SETTINGS = PodSettings(worker_image="local")
# A manifest for a hundred nodes would bring this machine to its knees.
MOST_WORKERS_PER_CPU = 8
DEFAULT_VOLUME = "default"

_QUEUE_KEY = re.compile(r"kueue\.x-k8s\.io|volcano\.sh|kai\.scheduler|scheduling\.x-k8s\.io")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adaptation:
    job: TrainJob
    trainer: template.Manifest  # the container's requests, which size thread pools and Ray
    variables: dict[str, str]
    gpus_per_pod: int
    volume: pathlib.Path | None  # the directory that stands for the run's volume
    default_storage: str | None  # what stands for a cluster's
    notes: list[str]


def adapt(job: TrainJob, host: Host, volumes: pathlib.Path, *, any_size: bool) -> Adaptation:
    spec, scaling = job.spec.model_copy(deep=True), job.spec.scaling_config
    per_pod = scaling.workers_per_pod or 1
    trainer: template.Manifest = {
        "name": names.TRAINER_CONTAINER,
        "resources": {"limits": _gpus_in_template(spec)},
    }
    resources.apply(trainer, scaling, per_pod, SETTINGS.gpu_resource)
    gpus = resources.gpus(trainer, SETTINGS.gpu_resource)
    each, times = (SETTINGS.gpu_defaults.cpu, gpus) if gpus else ("1", per_pod)
    resources.fill_in({"spec": {"containers": [trainer]}}, scaling, {"cpu": each}, times)
    cpus = float(resources.requested(trainer, "cpu"))

    pods = _size(scaling, host, cpus, gpus)
    workers = pods * per_pod
    if workers > MOST_WORKERS_PER_CPU * host.cpus and not (any_size or gpus):
        raise TrainshedError(
            f"the job has {workers} workers and this machine {count(host.cpus, 'CPU')}:"
            " say with --workers how many to start"
        )
    notes = [f"running {job.name} on this machine, with {host.python}"]
    if scaling.max_workers:
        notes.append(
            f"the job is elastic, and keeps the size that fits: {count(workers, 'worker')}"
        )
        spec.scaling_config.min_workers = spec.scaling_config.max_workers = workers

    volume = default_storage = None
    # A job with files works in a temporary directory, unless it has storage.
    if job.takes_default_storage and (
        spec.files or spec.code or spec.run_config.storage_path == DEFAULT_STORAGE
    ):
        volume = volumes / DEFAULT_VOLUME
        default_storage = str(volume)
        notes.append(f"the default storage is {volume} here")
    elif found := _volume_of_run(spec):
        name, rest = found
        volume = volumes / name
        notes.append(f"{spec.run_config.storage_path} is {volume / rest} here")
        spec.run_config.storage_path = str(volume / rest)
    notes += (f"not honoured: {what}" for what in _unhonoured(job, host))

    spec.suspend, spec.pod_template = False, {}
    spec.scaling_config.spare_pods, spec.scaling_config.placement_strategy = 0, "PACK"
    spec.run_config.failure_config.check_nodes = False
    return Adaptation(
        job=dataclasses.replace(job, spec=spec),
        trainer=trainer,
        variables=_variables(spec.env, host),
        gpus_per_pod=gpus,
        volume=volume,
        default_storage=default_storage,
        notes=notes,
    )


def may_need_gpus(spec: Spec) -> bool:
    named = resources.per_worker(spec.scaling_config, SETTINGS.gpu_resource)
    return bool(
        spec.scaling_config.use_gpu or _gpus_in_template(spec) or any(map(overrides.is_gpu, named))
    )


def _gpus_in_template(spec: Spec) -> template.Manifest:
    trainer = template.trainer(spec.model_copy(deep=True).pod_template)
    limits = template.mapping(trainer, "resources", "limits")
    return {name: amount for name, amount in limits.items() if overrides.is_gpu(name)}


def _size(scaling: ScalingConfig, host: Host, cpus_per_pod: float, gpus_per_pod: int) -> int:
    """In pods. CPUs can be overbooked, and GPUs cannot."""
    bounds = scaling_policy.bounds(scaling, scaling.workers_per_pod or 1)
    if not gpus_per_pod:
        return bounds.clamp(int(host.cpus / (cpus_per_pod or 1)))
    if (needed := bounds.least * gpus_per_pod) > len(host.gpus):
        source = devices.VARIABLE if devices.VARIABLE in host.variables else "nvidia-smi"
        advice = (
            "use --workers for fewer, or --no-gpu" if host.gpus else "use --no-gpu to do without"
        )
        raise TrainshedError(
            f"the job needs {count(needed, 'GPU')}, and {source} shows"
            f" {len(host.gpus) or 'none'} on this machine: {advice}"
        )
    return bounds.clamp(len(host.gpus) // gpus_per_pod)


def _volume_of_run(spec: Spec) -> tuple[str, pathlib.PurePath] | None:
    """The name of the volume that holds the run, and the storage path within it."""
    path = spec.run_config.storage_path or ""
    if path.startswith("pvc://"):
        claim, _, rest = path.removeprefix("pvc://").partition("/")
        return claim, pathlib.PurePath(rest.lstrip("/"))
    pod = spec.model_copy(deep=True).pod_template
    mounts = template.items(template.trainer(pod), "volumeMounts")
    for mount in sorted(mounts, key=lambda mount: -len(str(mount.get("mountPath")))):
        if pathlib.PurePath(path).is_relative_to(place := str(mount.get("mountPath"))):
            inside = pathlib.PurePath(path).relative_to(place)
            name = _claim_of(pod, mount) or str(mount.get("name"))
            within = pathlib.PurePath(name, str(mount.get("subPath", "")), inside)
            if within.is_absolute() or ".." in within.parts or not within.parts:
                raise template.InvalidJobError(
                    f"the storage path leads out of its volume: {within}"
                )
            return within.parts[0], pathlib.PurePath(*within.parts[1:])
    return None


def _claim_of(pod: template.Manifest, mount: Mapping[str, Any]) -> str | None:
    for volume in template.items(pod["spec"], "volumes"):
        if volume.get("name") == mount.get("name"):
            return str(template.mapping(volume, "persistentVolumeClaim").get("claimName", ""))
    return None


def _unhonoured(job: TrainJob, host: Host) -> Iterator[str]:
    spec, scaling = job.spec, job.spec.scaling_config
    placement = {
        "placementStrategy": scaling.placement_strategy not in ("PACK", "STRICT_PACK"),
        "labelSelector": scaling.label_selector,
        "acceleratorType": scaling.accelerator_type,
        "sparePods": scaling.spare_pods,
        "checkNodes": spec.run_config.failure_config.check_nodes,
    }
    if spec.runtime_ref:
        yield f"runtimeRef ({spec.runtime_ref.name}): runtimes are in the cluster"
    if spec.image:
        yield f"image ({spec.image}): the libraries are those of the Python above"
    if scaling.resources_per_worker and scaling.resources_per_worker.to_json().keys() - {"GPU"}:
        yield "resourcesPerWorker: no CPUs or memory are set aside"
    if fields := [field for field, is_set in placement.items() if is_set]:
        yield f"{', '.join(fields)}: there is one machine"
    if spec.pod_template:
        yield "podTemplate: there are no containers, and nothing is mounted"
    for name in (variable.name for variable in spec.env if variable.value_from):
        outcome = "your own value is used" if name in host.variables else "export it yourself"
        yield f"valueFrom of the variable {name}: {outcome}"
    if keys := sorted(filter(_QUEUE_KEY.search, [*job.labels, *job.annotations])):
        yield f"{', '.join(keys)}: there is no queue"
    if spec.suspend:
        yield "suspend: the job starts now"


def _variables(env: Sequence[EnvVar], host: Host) -> dict[str, str]:
    own: dict[str, str] = {}
    for variable in env:
        if "=" in variable.name or "\0" in f"{variable.name}{variable.value}":
            raise template.InvalidJobError(f"in spec.env, {variable.name!r} cannot be set")
        if not variable.value_from:
            own[variable.name] = expanded(variable.value or "", own)
        elif variable.name in host.variables:
            own[variable.name] = host.variables[variable.name]
    # As in a pod, a job sees only the GPUs that it asked for.
    variables = {**host.variables, devices.VARIABLE: "", **own, **local_run.VARIABLES}
    # It would have the agent take all of /dev/shm for its own.
    variables.pop(layout.PRIVATE_SHM_VARIABLE, None)
    return variables
