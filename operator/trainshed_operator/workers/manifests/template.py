"""Safe access to a pod template, which the API server stores without checking its shape."""

from collections.abc import Mapping
from typing import Any

from trainshed_operator.api import names

Manifest = dict[str, Any]


class InvalidJobError(Exception):
    """No pod can be made from this spec. The message names the field."""


def mapping(parent: Manifest, *path: str) -> Manifest:
    """The object at `path`, made if it is missing."""
    for key in path:
        parent = _child(parent, key, dict, "an object")
    return parent


def peek(parent: Manifest, *path: str) -> Manifest:
    """The object at `path` or, if there is none, an empty one that is no part of the template."""
    for key in path:
        child = parent.get(key)
        parent = child if isinstance(child, dict) else {}
    return parent


def items(parent: Manifest, key: str) -> list[Manifest]:
    """The list of objects at `key`, made if it is missing."""
    found: list[Manifest] = _child(parent, key, list, "a list")
    if not all(isinstance(item, dict) for item in found):
        raise InvalidJobError(f"in spec.podTemplate, each item of {key} must be an object")
    return found


def words(parent: Manifest, key: str) -> list[str]:
    found: list[str] = _child(parent, key, list, "a list")
    return found


def trainer(pod: Manifest) -> Manifest:
    """The container that the workers run in, added if the template has none."""
    containers = items(mapping(pod, "spec"), "containers")
    for container in containers:
        if container.get("name") == names.TRAINER_CONTAINER:
            return container
    containers.insert(0, {"name": names.TRAINER_CONTAINER})
    return containers[0]


def containers(pod: Mapping[str, Any]) -> list[Manifest]:
    """All that it has, init containers included. The pod is left as it is."""
    spec = dict(peek(dict(pod), "spec"))
    return items(spec, "initContainers") + items(spec, "containers")


def main_container(pod: Mapping[str, Any]) -> Manifest:
    """Of a whole pod: the trainer or, if it has none, the first."""
    listed: list[Manifest] = pod["spec"]["containers"]
    return next((c for c in listed if c.get("name") == names.TRAINER_CONTAINER), listed[0])


def _child(parent: Manifest, key: str, kind: type, description: str) -> Any:
    if parent.get(key) is None:
        parent[key] = kind()
    if not isinstance(parent[key], kind):
        raise InvalidJobError(f"in spec.podTemplate, {key} must be {description}")
    return parent[key]
