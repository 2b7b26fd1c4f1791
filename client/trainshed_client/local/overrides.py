"""The flags that cut a cluster's job down to one machine. Pure."""

import copy
from collections.abc import Iterator
from typing import Any

from trainshed.protocol import gpus
from trainshed_operator.api import names, quantity


def is_gpu(resource: str) -> bool:
    return resource == "GPU" or resource.startswith("nvidia.com/") or gpus.is_gpu(resource)


def apply(manifest: dict[str, Any], *, workers: int | None, no_gpu: bool) -> dict[str, Any]:
    manifest = copy.deepcopy(manifest)
    spec = manifest["spec"]
    if workers is not None:
        scaling = spec.setdefault("scalingConfig", {})
        scaling.pop("minWorkers", None)
        scaling.pop("maxWorkers", None)
        scaling["numWorkers"] = workers
        if workers % (per_pod := scaling.get("workersPerPod", 1)):
            scaling["workersPerPod"] = workers
            for amounts in _trainers_resources(spec):
                for name in filter(is_gpu, amounts):
                    count = quantity.parse_quantity(str(amounts[name]))
                    amounts[name] = max(1, int(count * workers / per_pod))
    if no_gpu:
        scaling = spec.get("scalingConfig", {})
        scaling.pop("useGpu", None)
        scaling.pop("gpuDeviceClass", None)
        for amounts in (scaling.get("resourcesPerWorker", {}), *_trainers_resources(spec)):
            for name in list(filter(is_gpu, amounts)):
                del amounts[name]
        if spec.get("backendConfig", {}).get("backend") == "nccl":
            del spec["backendConfig"]["backend"]
    return manifest


def _trainers_resources(spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The requests and limits in the pod template, where `convert` leaves a job's GPUs."""
    for container in (spec.get("podTemplate", {}).get("spec") or {}).get("containers") or ():
        if container and container.get("name") == names.TRAINER_CONTAINER:
            resources = container.get("resources") or {}
            yield from (resources.get(kind) or {} for kind in ("requests", "limits"))
