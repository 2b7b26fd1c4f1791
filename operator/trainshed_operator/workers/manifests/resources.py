"""From `resourcesPerWorker` to a container's requests and limits."""

import decimal
from collections.abc import Mapping
from typing import Any

from trainshed.protocol import gpus as kinds
from trainshed.protocol.gpus import Grant
from trainshed_operator.api import quantity
from trainshed_operator.api.spec import ScalingConfig
from trainshed_operator.workers.manifests import template
from trainshed_operator.workers.manifests.template import InvalidJobError, Manifest

Amounts = dict[str, decimal.Decimal]

_FIELD = "spec.scalingConfig.resourcesPerWorker"
_OVERCOMMITTABLE = ("cpu", "memory", "ephemeral-storage")  # all others need a limit as well
_UNITS = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20))


def apply(
    trainer: Manifest,
    config: ScalingConfig,
    workers: int,
    gpu_resource: str,
    *,
    are_claimed: bool = False,
) -> None:
    """What the spec asks for. If the GPUs `are_claimed`, no resource stands for them."""
    requests = template.mapping(trainer, "resources", "requests")
    limits = template.mapping(trainer, "resources", "limits")
    amounts = per_worker(config, gpu_resource)
    if are_claimed and asked_gpus(config):
        del amounts[gpu_resource]
    wants_gpus = config.use_gpu and not are_claimed
    if wants_gpus and not any(kinds.is_gpu(name, gpu_resource) for name in [*amounts, *limits]):
        amounts[gpu_resource] = decimal.Decimal(1)
    for name, amount in amounts.items():
        requests[name] = _format(amount * workers)
        if name not in _OVERCOMMITTABLE:
            limits[name] = requests[name]
    count = sum(grant.number for grant in gpu_limits(trainer, gpu_resource))
    if wants_gpus and (not count or count % workers):
        raise unequal_shares(count, workers)


def unequal_shares(count: int, workers: int) -> InvalidJobError:
    return InvalidJobError(
        f"in spec.podTemplate, the trainer's {count} GPUs cannot be shared equally by {workers}"
        f" workers: remove them there, and set {_FIELD}.GPU"
    )


def fill_in(
    pod: Manifest, config: ScalingConfig, each: Mapping[str, str], times: decimal.Decimal | int
) -> None:
    """Request those that nothing has named, not even as 0 or for the pod as a whole."""
    of_trainer = template.trainer(pod)["resources"]
    named = {"cpu" if key == "CPU" else key for key in _given(config)}
    for amounts in (of_trainer, template.peek(pod, "spec", "resources")):
        named |= {*template.peek(amounts, "requests"), *template.peek(amounts, "limits")}
    for name, text in each.items():
        if name not in named and (amount := quantity.parse_quantity(text) * times):
            of_trainer["requests"][name] = _format(amount)


def gpus(trainer: Manifest, gpu_resource: str) -> int:
    """Of the finished container, with those that it claims."""
    return granted(trainer).number or sum(g.number for g in gpu_limits(trainer, gpu_resource))


def granted(trainer: Mapping[str, Any]) -> Grant:
    values = [v.get("value") for v in trainer.get("env", ()) if v.get("name") == kinds.VARIABLE]
    return Grant.parse(str(values[-1])) if values else Grant(0)


def gpu_limits(trainer: Manifest, gpu_resource: str) -> list[Grant]:
    names = [name for name in trainer["resources"]["limits"] if kinds.is_gpu(name, gpu_resource)]
    return [Grant(number, name) for name in names if (number := int(requested(trainer, name)))]


def named_gpus(trainer: Manifest, config: ScalingConfig, gpu_resource: str) -> list[str]:
    """The GPU resources that the spec or the template asks for by their own names."""
    names = [*_given(config), *template.peek(trainer, "resources", "limits")]
    return [name for name in names if kinds.is_gpu(name, gpu_resource)]


def asked_gpus(config: ScalingConfig) -> int:
    """`resourcesPerWorker.GPU`, or 0."""
    return int(_given(config).get("GPU", 0))


def requested(trainer: Manifest, name: str) -> decimal.Decimal:
    """How much of a resource the finished container asks for."""
    resources = trainer["resources"]
    amount = resources["requests"].get(name, resources["limits"].get(name, 0))
    return _parse(amount, f"in spec.podTemplate, the trainer's {name}")


def disk_limit(trainer: Manifest) -> int:
    """The bytes beyond which the kubelet evicts the pod, at the earliest. 0 if there are none."""
    amount = trainer["resources"]["limits"].get("ephemeral-storage", 0)
    return int(_parse(amount, "in spec.podTemplate, the trainer's ephemeral-storage"))


def _given(config: ScalingConfig) -> dict[str, Any]:
    return config.resources_per_worker.to_json() if config.resources_per_worker else {}


def per_worker(config: ScalingConfig, gpu_resource: str) -> Amounts:
    amounts: Amounts = {}
    for key, value in _given(config).items():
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
