"""Records on a pod which limits its job has set, so that any others are known to be a policy's."""

from collections.abc import Mapping
from typing import Any

from trainshed_operator.api import names
from trainshed_operator.workers.manifests import template
from trainshed_operator.workers.manifests.template import Manifest

ANNOTATION = f"{names.GROUP}/own-limits"

_OPTIONAL = ("cpu", "memory", "ephemeral-storage")


def record(pod: Manifest) -> None:
    limits = template.peek(template.trainer(pod), "resources", "limits")
    own = ",".join(name for name in _OPTIONAL if limits.get(name) is not None)
    template.mapping(pod, "metadata", "annotations")[ANNOTATION] = own


def imposed(pod: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """Of a pod as the API server has it: each resource, with its amount."""
    own = pod["metadata"].get("annotations", {}).get(ANNOTATION)
    if own is None:
        return ()
    limits = template.peek(template.main_container(pod), "resources", "limits")
    return tuple((n, limits[n]) for n in _OPTIONAL if n in limits and n not in own.split(","))
