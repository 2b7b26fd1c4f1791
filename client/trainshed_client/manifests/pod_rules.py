"""The commonest reasons for which the API server refuses the operator's dry run of a pod."""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

from trainshed_client.documents.problems import shown
from trainshed_client.manifests import metadata
from trainshed_operator.api import quantity


def faults(pod_spec: dict[str, Any]) -> Iterator[str]:
    """For the pod as the operator has built it."""
    containers = [*_items(pod_spec, "initContainers"), *_items(pod_spec, "containers")]
    for noun, items in (("container", containers), ("volume", _items(pod_spec, "volumes"))):
        names = [item.get("name") or "" for item in items]
        for name in _repeated(names):
            yield f"the pod has two {noun}s named {shown(name)}: rename one"
        for name in (name for name in names if not metadata.is_dns_label(name)):
            yield f"the {noun} {shown(name)} needs a name of up to 63 of a-z, 0-9 and inner '-'"
    for container in containers:
        who = f"the container {shown(container.get('name'))}"
        paths = [mount.get("mountPath") or "" for mount in _items(container, "volumeMounts")]
        for path in _repeated(paths):
            yield f"{who} mounts two volumes at {shown(path)}: move one"
        yield from (f"{who} {fault}" for fault in _of_resources(container.get("resources") or {}))


def _of_resources(resources: dict[str, Any]) -> Iterator[str]:
    limits = resources.get("limits") or {}
    for name, request in (resources.get("requests") or {}).items():
        is_device = "/" in name and "kubernetes.io/" not in name
        asks = f"requests {shown(request)} of {shown(name)}"
        if (limit := limits.get(name)) is None:
            if is_device:
                yield f"{asks}, and so needs a limit of the same amount"
            continue
        with contextlib.suppress(ValueError, ArithmeticError):
            excess = quantity.parse_quantity(request) - quantity.parse_quantity(limit)
            if excess > 0 or (excess and is_device):
                remedy = "make them equal" if is_device else "raise the limit"
                yield f"{asks}, but its limit is {shown(limit)}: {remedy}"


def _items(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    return [item for item in parent.get(key) or () if item]


def _repeated(values: list[str]) -> list[str]:
    return [value for value, count in collections.Counter(values).items() if count > 1]
