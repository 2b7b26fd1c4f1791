"""From another operator's pod template to ours."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from trainshed.protocol import gpus
from trainshed_client import variables
from trainshed_client.convert import job
from trainshed_client.convert.job import Manifest
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import FieldPath, shown
from trainshed_client.manifests import pod_schema, shape
from trainshed_operator.api import names, quantity

_THEIR_LABEL = re.compile(r"(training\.kubeflow\.org|jobset\.sigs\.k8s\.io|ray\.io)/[\w-]+")
_MERGED_BY = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
}


@dataclasses.dataclass
class Pod:
    source: Source
    path: FieldPath
    template: Manifest
    index: int  # of the container that trains
    is_merged: bool = False  # it is made of several fields, so `path` leads to none of its parts

    def at(self, *steps: str | int) -> FieldPath:
        """Where the source has this part of the template."""
        return self.path if self.is_merged else (*self.path, *steps)

    @property
    def main(self) -> Manifest:
        container: Manifest = self.template["spec"]["containers"][self.index]
        return container

    @property
    def main_path(self) -> FieldPath:
        return self.at("spec", "containers", self.index)

    @property
    def gpus(self) -> int:
        return sum(self.amount(name) for name in self._resources() if _is_gpu(name))

    @property
    def literals(self) -> dict[str, str]:
        """The variables whose values the manifest shows."""
        return {
            variable.get("name"): variables.expanded(variable.get("value", ""), {})
            for variable in self.main.get("env", ())
            if "valueFrom" not in variable
            and not variables.has_reference(variable.get("value", ""))
        }

    @property
    def has_other_containers(self) -> bool:
        spec = self.template["spec"]
        return bool(spec.get("initContainers")) or len(spec["containers"]) > 1

    def amount(self, resource: str) -> int:
        value = self._resources().get(resource, 0)
        try:
            return math.ceil(quantity.parse_quantity(value))
        except (ValueError, ArithmeticError):
            self.source.refuse((*self.main_path, "resources"), f"{value!r} is no quantity")

    def _resources(self) -> Manifest:
        resources = self.main.get("resources", {})
        return {**resources.get("limits", {}), **resources.get("requests", {})}


def checked(source: Source, path: FieldPath, type_name: str) -> Any:
    """Takes a part of a pod, without its nulls, once it is known to have the right shape."""
    value = source.take(path, object)
    for problem in shape.check(value, pod_schema.of(type_name)):
        source.refuse((*path, *problem.path), problem.message)
    return _without_nulls(value)


def checked_field(source: Source, path: FieldPath, owner_type_name: str) -> Manifest:
    """The same for one field of a type, as an object that holds it if it is set."""
    field = {path[-1]: source.take(path, object)}
    for problem in shape.check(field, pod_schema.of(owner_type_name)):
        source.refuse((*path[:-1], *problem.path), problem.message)
    return dict(_without_nulls(field))


def take(source: Source, path: FieldPath, container_name: str | None) -> Pod:
    """The container of that name trains or, failing that, the first."""
    template = checked(source, path, "V1PodTemplateSpec") or {}
    if not (containers := template.get("spec", {}).get("containers")):
        source.refuse((*path, "spec", "containers"), "is required")
    index = next((i for i, c in enumerate(containers) if c.get("name") == container_name), 0)
    return Pod(source, path, template, index)


def place(pod: Pod, spec: Manifest, workers_per_pod: int) -> None:
    """Resources stay in the template, where requests and limits keep their exact values."""
    main, pod_spec = pod.main, pod.template["spec"]
    for key in ("image", "env"):
        job.put(spec, key, main.pop(key, None))
    for key in ("command", "args"):
        main.pop(key, None)
    for container in pod_spec["containers"]:
        if container.get("name") == names.TRAINER_CONTAINER and container is not main:
            container["name"] = f"{names.TRAINER_CONTAINER}-sidecar"
            pod.source.note(pod.path, "its sidecar trainer is now trainer-sidecar")
    main["name"] = names.TRAINER_CONTAINER
    if pod_spec.pop("restartPolicy", "Never") != "Never":
        message = "restartPolicy is left out: workers restart in place, within maxFailures"
        pod.source.note(pod.at("spec", "restartPolicy"), message)
    for key in ("affinity", "topologySpreadConstraints"):
        if found := _THEIR_LABEL.search(json.dumps(pod_spec.get(key))):
            message = f"no pod has the label {found[0]} here: select by {names.JOB_NAME_LABEL}"
            pod.source.note(pod.at("spec", key), message)
    _set_gpus(pod, spec, workers_per_pod)
    if pod.template != {"spec": {"containers": [{"name": names.TRAINER_CONTAINER}]}}:
        spec["podTemplate"] = pod.template


def merge(base: Manifest, patch: Manifest) -> None:
    """As Kubernetes patches a pod: lists of named things by name, and other lists whole."""
    for key, value in patch.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merge(base[key], value)
        elif key in _MERGED_BY and isinstance(value, list):
            items = base.setdefault(key, [])
            for item in value:
                identity = item.get(_MERGED_BY[key])
                same = next((old for old in items if old.get(_MERGED_BY[key]) == identity), None)
                if same is None:
                    items.append(item)
                elif key.lower().endswith("containers"):
                    merge(same, item)
                else:
                    items[items.index(same)] = item
        else:
            base[key] = value


def differences(dropped: Any, kept: Any, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    """Where `dropped` says something that `kept` does not, with both values if there are two."""
    if isinstance(dropped, dict) and isinstance(kept, dict):
        for key in dropped:
            yield from differences(dropped[key], kept.get(key), (*path, key))
    elif path[-1] in _MERGED_BY and isinstance(dropped, list) and isinstance(kept, list):
        key = _MERGED_BY[str(path[-1])]
        for index, item in enumerate(dropped):
            twin = next((other for other in kept if other.get(key) == item.get(key)), None)
            yield from differences(item, twin, (*path, index))
    elif dropped != kept:
        yield path, "" if kept is None else f" ({shown(kept, 200)}, not {shown(dropped, 200)})"


def _set_gpus(pod: Pod, spec: Manifest, workers_per_pod: int) -> None:
    if not pod.gpus:
        if pod.main.get("resources", {}).get("claims"):
            message = (
                f"its claims' devices are not counted, and workersPerPod is {workers_per_pod}:"
                " if they are GPUs, set useGpu and check the size"
            )
            pod.source.note(pod.main_path, message)
        return
    limits = pod.main["resources"].get("limits", {})
    if any(map(gpus.is_gpu, limits)) and pod.gpus % workers_per_pod == 0:
        job.put(spec, "scalingConfig.useGpu", True)
    else:
        message = (
            "kept, but useGpu is not set: that needs a limit on the operator's GPU resource, which"
            " the pod's workers can share equally"
        )
        pod.source.note((*pod.main_path, "resources"), message)


def _is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or gpus.is_gpu(resource)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(child) for key, child in value.items() if child is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value
