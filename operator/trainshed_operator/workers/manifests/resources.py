"""From `resourcesPerWorker` to a container's requests and limits."""

import decimal
from typing import Any

from trainshed_operator.api import quantity
from trainshed_operator.api.spec import ScalingConfig
from trainshed_operator.workers.manifests import template
from trainshed_operator.workers.manifests.template import InvalidJobError, Manifest

Amounts = dict[str, decimal.Decimal]

_FIELD = "spec.scalingConfig.resourcesPerWorker"
_OVERCOMMITTABLE = ("cpu", "memory", "ephemeral-storage")  # all others need a limit as well
_UNITS = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20))


def apply(trainer: Manifest, config: ScalingConfig, workers: int, gpu_resource: str) -> None:
    requests = template.mapping(trainer, "resources", "requests")
    limits = template.mapping(trainer, "resources", "limits")
    amounts = per_worker(config, gpu_resource)
    if config.use_gpu and not any(_is_gpu(name, gpu_resource) for name in [*amounts, *limits]):
        amounts[gpu_resource] = decimal.Decimal(1)
    says_nothing = config.resources_per_worker is None and not config.use_gpu
    if says_nothing and "cpu" not in requests and "cpu" not in limits:
        amounts["cpu"] = decimal.Decimal(1)
    for name, amount in amounts.items():
        requests[name] = _format(amount * workers)
        if name not in _OVERCOMMITTABLE:
            limits[name] = requests[name]
    count = gpus(trainer, gpu_resource)
    if config.use_gpu and (not count or count % workers):
        raise InvalidJobError(
            f"in spec.podTemplate, the trainer's {count} GPUs cannot be shared equally by {workers}"
            f" workers: remove them there, and set {_FIELD}.GPU"
        )


def gpus(trainer: Manifest, gpu_resource: str) -> int:
    limits = trainer["resources"]["limits"]
    return int(sum(requested(trainer, name) for name in limits if _is_gpu(name, gpu_resource)))


def requested(trainer: Manifest, name: str) -> decimal.Decimal:
    """How much of a resource the finished container asks for."""
    resources = trainer["resources"]
    amount = resources["requests"].get(name, resources["limits"].get(name, 0))
    return _parse(amount, f"in spec.podTemplate, the trainer's {name}")


def disk_limit(trainer: Manifest) -> int:
    """The bytes beyond which the kubelet evicts the pod, at the earliest. 0 if there are none."""
    amount = trainer["resources"]["limits"].get("ephemeral-storage", 0)
    return int(_parse(amount, "in spec.podTemplate, the trainer's ephemeral-storage"))


def _is_gpu(name: str, gpu_resource: str) -> bool:
    """A whole GPU, a time-sliced one (nvidia.com/gpu.shared) or a MIG slice."""
    return name == gpu_resource or name.startswith((f"{gpu_resource}.", "nvidia.com/mig-"))


def per_worker(config: ScalingConfig, gpu_resource: str) -> Amounts:
    given = config.resources_per_worker.to_json() if config.resources_per_worker else {}
    amounts: Amounts = {}
    for key, value in given.items():
        name = {"CPU": "cpu", "GPU": gpu_resource}.get(key, key)
        if name in amounts:
            raise InvalidJobError(f"{_FIELD} names {name} twice: remove one")
        if name not in _OVERCOMMITTABLE and "/" not in name and not name.startswith("hugepages-"):
            raise InvalidJobError(
                f"{_FIELD}.{key} is no resource: use CPU, GPU, memory, or a Kubernetes resource"
                " name such as rdma/hca"
            )
        amounts[name] = _parse(value, f"{_FIELD}.{key}")
        if "/" in name and amounts[name] % 1:
            raise InvalidJobError(f"{_FIELD}.{key} must be a whole number, not {value}")
    return {name: amount for name, amount in amounts.items() if amount}


def _parse(value: Any, field: str) -> decimal.Decimal:
    try:
        amount: decimal.Decimal = quantity.parse_quantity(str(value))
        if amount.is_finite() and 0 <= amount < 2**63:
            return amount
    except (ValueError, ArithmeticError):
        pass
    raise InvalidJobError(f"{field} must be a quantity such as 2, 500m or 16Gi, not {value!r}")


def _format(amount: decimal.Decimal) -> str:
    for suffix, size in _UNITS:
        if amount % size == 0:
            return f"{int(amount // size)}{suffix}"
    return f"{amount.normalize():f}"
