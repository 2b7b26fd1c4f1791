"""What the API server accepts but the operator refuses: found by building the pod as it would."""

import copy
import re
from collections.abc import Iterator
from typing import Any

import pydantic

from trainshed_client.documents.problems import FieldPath, Problem, shown
from trainshed_client.manifests import metadata, pod_rules, pod_schema, shape
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.spec import Spec
from trainshed_operator.api.status import Status
from trainshed_operator.callbacks import schedulers
from trainshed_operator.callbacks.views import TrainRunContext
from trainshed_operator.workers.manifests import assets, pod_manifest
from trainshed_operator.workers.manifests.settings import DEFAULT_ACCELERATORS, PodSettings
from trainshed_operator.workers.manifests.template import InvalidJobError

_TEMPLATE = ("spec", "podTemplate")
_NAMED_FIELD = re.compile(r"(?:in )?(?P<field>spec(?:\.[^\s,:]+)+)[,:]? (?P<rest>.*)", re.S)


def check(spec: dict[str, Any], job_metadata: dict[str, Any]) -> Iterator[Problem]:
    """For a spec that the schema accepts."""
    marks = {kind: metadata.texts(job_metadata.get(kind)) for kind in ("labels", "annotations")}
    spec = copy.deepcopy(spec)
    accelerator = spec.get("scalingConfig", {}).pop("acceleratorType", None)
    if accelerator and accelerator not in DEFAULT_ACCELERATORS:
        message = f"works only if the administrator adds it to {', '.join(DEFAULT_ACCELERATORS)}"
        yield Problem(("spec", "scalingConfig", "acceleratorType"), message, warning=True)
    faults = list(_schema_errors(spec))
    yield from faults
    if any(fault.path[1] == "podTemplate" for fault in faults):
        del spec["podTemplate"]
    yield from _lint_template(spec.get("podTemplate", {}))
    # The operator stops at the first fault, so each is taken out to get to the next.
    while refusal := _refusal(spec, marks):
        named = _NAMED_FIELD.match(refusal)
        path = _take_out(spec, named["field"], refusal) if named else ()
        exact = named and not named["rest"].startswith("and ") and path
        may_inherit = "runtimeRef" in spec and "has no image" in refusal  # from its runtime
        yield Problem(("spec", *path), named["rest"] if named and exact else refusal, may_inherit)
        if not path:
            return


def _schema_errors(spec: dict[str, Any]) -> Iterator[Problem]:
    """What the operator's strict dry run of the pod would find."""
    parts: list[tuple[FieldPath, Any, str]] = [
        (("spec", "env", index, "valueFrom"), variable.get("valueFrom"), "V1EnvVarSource")
        for index, variable in enumerate(spec.get("env", ()))
    ]
    parts.append((_TEMPLATE, spec.get("podTemplate"), "V1PodTemplateSpec"))
    for path, value, type_name in parts:
        if value:
            yield from shape.check(value, pod_schema.of(type_name), path)


def _lint_template(template: dict[str, Any]) -> Iterator[Problem]:
    yield from metadata.check_labels(template.get("metadata") or {}, (*_TEMPLATE, "metadata"))
    pod_spec = template.get("spec") or {}
    volumes = {(volume or {}).get("name") for volume in pod_spec.get("volumes") or ()}
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(pod_spec.get(kind) or ()):
            for place, mount in enumerate((container or {}).get("volumeMounts") or ()):
                name = (mount or {}).get("name") or ""
                if name not in volumes and not name.startswith("trainshed-"):
                    path = (*_TEMPLATE, "spec", kind, index, "volumeMounts", place, "name")
                    message = f"no volume is named {shown(name)}, unless a default has one"
                    yield Problem(path, message, warning=True)


def _refusal(written: dict[str, Any], marks: dict[str, dict[str, str]]) -> str | None:
    try:
        spec, settings = Spec.model_validate(written), PodSettings()
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        return f"spec.{'.'.join(map(str, first['loc']))}: {first['msg']}"
    status = Status(
        image=settings.worker_image, workers_per_pod=spec.scaling_config.workers_per_pod
    )
    job = TrainJob(
        name="job",
        namespace="default",
        uid="0" * 36,
        labels=marks["labels"],
        annotations=marks["annotations"],
        spec=spec,
        status=status,
    )
    try:
        pod = pod_manifest.build(job, settings, 0, "job-0-0")
        assets.config_map(job, settings, pod)
    except InvalidJobError as error:
        return str(error)
    return next(pod_rules.faults(pod["spec"]), None) or _queues_conflict(job, pod)


def _queues_conflict(job: TrainJob, pod: dict[str, Any]) -> str | None:
    name = pod["spec"].get("schedulerName") or "default-scheduler"
    gang_scheduler = schedulers.DEFAULT_GANG_SCHEDULERS.get(name, name)
    callbacks = (kind(TrainRunContext(job)) for kind in schedulers.BUILT_IN)
    conflicts = (each.conflict() for each in callbacks if each.is_asked_for(gang_scheduler))
    return next(filter(None, conflicts), None)


def _take_out(parent: dict[str, Any], field: str, refusal: str) -> FieldPath:
    """Removes the field, or the entry of it that the refusal quotes, and returns its path."""
    path: list[str] = []
    rest, holder, value = field.removeprefix("spec"), parent, parent
    while isinstance(value, dict):
        steps = [key for key in value if f"{rest}.".startswith(f".{key}.")]
        steps = steps if rest else [key for key in value if f", {key!r} " in refusal]
        if not steps:
            break
        path.append(key := max(steps, key=len))
        rest, holder, value = rest[len(key) + 1 :], value, value[key]
    if path:
        del holder[path[-1]]
    return tuple(path)
