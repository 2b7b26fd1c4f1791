"""Lays one pod template over another. Where the two differ in shape, the upper one is taken."""

from typing import Any

from trainshed_operator.workers.manifests.template import Manifest

# Lists whose items are told apart by a field. A list that is not named here is replaced whole.
_ITEM_KEYS = {
    "claims": "name",
    "containers": "name",
    "hostAliases": "ip",
    "imagePullSecrets": "name",
    "initContainers": "name",
    "ports": "containerPort",
    "resourceClaims": "name",
    "schedulingGates": "name",
    "topologySpreadConstraints": "topologyKey",
    "volumeDevices": "devicePath",
    "volumeMounts": "mountPath",
    "volumes": "name",
}
_CONTAINERS = ("containers", "initContainers")
_UNIONS = ("envFrom", "tolerations")
# Each is one of several alternatives, so a blend of two would be invalid.
_WHOLE = (
    "appArmorProfile",
    "livenessProbe",
    "postStart",
    "preStop",
    "readinessProbe",
    "seccompProfile",
    "startupProbe",
)


def overlay(lower: Manifest, upper: Manifest) -> Manifest:
    """The result shares parts with both. A null in `upper` takes out what `lower` has there."""
    both = lower | upper
    for key in lower.keys() & upper.keys():
        if upper[key] is None:
            del both[key]
        else:
            both[key] = _field(key, lower[key], upper[key])
    return both


def set_variable(variables: list[Manifest], variable: Manifest) -> None:
    places = [i for i, other in enumerate(variables) if other.get("name") == variable.get("name")]
    # One that builds on others, as PATH=$(PATH):/more does, must come after them.
    if places and "$(" not in str(variable.get("value")):
        variables[places[-1]] = variable
    else:
        variables.append(variable)


def _field(key: str, lower: Any, upper: Any) -> Any:
    if isinstance(lower, dict) and isinstance(upper, dict) and key not in _WHOLE:
        return overlay(lower, upper)
    if not (_holds_objects(lower) and _holds_objects(upper)):
        return upper
    if key == "env":
        variables = list(lower)
        for variable in upper:
            if any(other.get("name") == variable.get("name") for other in lower):
                set_variable(variables, variable)
            else:
                variables.append(variable)
        return variables
    if key in _UNIONS:
        return [item for item in lower if item not in upper] + upper
    if key not in _ITEM_KEYS:
        return upper
    identity = _ITEM_KEYS[key]
    taken = [item.get(identity) for item in upper]
    if key in _CONTAINERS:
        upper = [_container(lower, container) for container in upper]
    return [item for item in lower if item.get(identity) not in taken] + upper


def _container(lower: list[Manifest], container: Manifest) -> Manifest:
    namesake = next((c for c in lower if c.get("name") == container.get("name")), {})
    if "command" in container:  # those args were for another command
        namesake = {key: value for key, value in namesake.items() if key != "args"}
    return overlay(namesake, container)


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
