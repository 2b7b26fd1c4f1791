"""Where a pod takes values from Secrets. The operator cannot read them, so the agent masks them."""

import json
from collections.abc import Mapping
from typing import Any

from trainshed.protocol import job as pod_layout
from trainshed_operator.workers.manifests import template
from trainshed_operator.workers.manifests.template import Manifest

Body = Mapping[str, Any]


def mark(pod_spec: Manifest, trainer: Manifest) -> None:
    """Tell the agent of them. Call when the trainer's environment and volumes are complete."""
    variables, mounts = _variables(trainer), _mounts(pod_spec, trainer)
    whole = _whole_secrets(trainer)
    if variables or mounts or whole:
        told = {"variables": variables, "mounts": mounts, "prefixes": [each for _, each in whole]}
        value = json.dumps(told).replace("$", "$$")
        template.items(trainer, "env").append({"name": pod_layout.SECRETS_VARIABLE, "value": value})
    # Nothing in a container says which variables envFrom has set. A volume lists them.
    for index, (secret, _) in enumerate(whole):
        name = f"trainshed-env-secret-{index}"
        source = {"secretName": secret, "optional": True, "defaultMode": 0}
        template.items(pod_spec, "volumes").append({"name": name, "secret": source})
        mount = {"name": name, "mountPath": f"{pod_layout.ENV_SECRETS_DIR}/{index}"}
        template.items(trainer, "volumeMounts").append(mount)


def are_used(pod_spec: Body) -> bool:
    """Whether any container is given a Secret other than the job's key."""
    containers = _objects(pod_spec, "containers") + _objects(pod_spec, "initContainers")
    return any(_variables(c) or _whole_secrets(c) or _mounts(pod_spec, c) for c in containers)


def _variables(container: Body) -> list[Any]:
    variables = _objects(container, "env")
    return [v.get("name") for v in variables if _object(v, "valueFrom").get("secretKeyRef")]


def _whole_secrets(container: Body) -> list[tuple[Any, Any]]:
    """Each one's name, and the prefix of its variables."""
    return [
        (name, source.get("prefix") or "")
        for source in _objects(container, "envFrom")
        if (name := _object(source, "secretRef").get("name"))
    ]


def _mounts(pod_spec: Body, container: Body) -> list[Any]:
    volumes = [v.get("name") for v in _objects(pod_spec, "volumes") if _holds_a_secret(v)]
    mounts = _objects(container, "volumeMounts")
    paths = [mount.get("mountPath") for mount in mounts if mount.get("name") in volumes]
    return [path for path in paths if path != pod_layout.KEY_DIR]


def _holds_a_secret(volume: Body) -> bool:
    sources = [volume, *_objects(_object(volume, "projected"), "sources")]
    return any(source.get("secret") for source in sources)


# A template of the wrong shape is left for the API server to refuse.
def _object(parent: Body, key: str) -> Body:
    found = parent.get(key)
    return found if isinstance(found, dict) else {}


def _objects(parent: Body, key: str) -> list[Body]:
    found = parent.get(key)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []
