"""What the API server accepts but the operator refuses: found by building the pod as it would."""

import copy
import re
from collections.abc import Iterator
from typing import Any

import pydantic

from trainshed_client.documents.problems import FieldPath, Problem, shown
from trainshed_client.manifests import metadata, pod_rules, pod_schema, shape
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.runtime import Runtime
from trainshed_operator.api.runtime_ref import NO_RUNTIME
from trainshed_operator.api.spec import Spec
from trainshed_operator.api.status import Status
from trainshed_operator.callbacks import schedulers
from trainshed_operator.callbacks.views import TrainRunContext
from trainshed_operator.workers.manifests import (
    assets,
    pod_defaults,
    pod_manifest,
    runtime_template,
)
from trainshed_operator.workers.manifests.settings import DEFAULT_ACCELERATORS, PodSettings
from trainshed_operator.workers.manifests.template import InvalidJobError, trainer

_TEMPLATE = ("spec", "podTemplate")
_NAMED_FIELD = re.compile(r"(?:in )?(?P<field>spec(?:\.[^\s,:]+)+)[,:]? (?P<rest>.*)", re.S)
_RUNTIME_MAY_MEND = re.compile("has no image|has no container|has args but no command")
_SETTINGS = PodSettings()


def check(
    spec: dict[str, Any], job_metadata: dict[str, Any], runtime: Runtime | None = None
) -> Iterator[Problem]:
    """For a spec that the schema accepts. `runtime` is the job's, if that is known."""
    marks = {kind: metadata.texts(job_metadata.get(kind)) for kind in ("labels", "annotations")}
    spec = copy.deepcopy(spec)
    accelerator = spec.get("scalingConfig", {}).pop("acceleratorType", None)
    if accelerator and accelerator not in DEFAULT_ACCELERATORS:
        message = f"works only if the administrator adds it to {', '.join(DEFAULT_ACCELERATORS)}"
        yield Problem(("spec", "scalingConfig", "acceleratorType"), message, warning=True)
    faults = list(_schema_errors(spec))
    yield from faults
    had_template = "podTemplate" in spec
    if any(fault.path[1] == "podTemplate" for fault in faults):
        del spec["podTemplate"]
    yield from _lint_template(spec.get("podTemplate", {}), runtime)
    names_runtime = spec.get("runtimeRef", {}).get("name", NO_RUNTIME) != NO_RUNTIME
    # The operator stops at the first fault, so each is taken out to get to the next.
    while True:
        if had_template and "podTemplate" not in spec:  # with the containers that its rules name
            spec.pop("podFailurePolicy", None)
        if not (refusal := _refusal(spec, marks, runtime)):
            return
        named = _NAMED_FIELD.match(refusal)
        path = _take_out(spec, named["field"], refusal) if named else ()
        exact = named and not named["rest"].startswith("and ") and path
        message = named["rest"] if named and exact else refusal
        is_open = not runtime and bool(_RUNTIME_MAY_MEND.search(refusal))
        yield Problem(
            ("spec", *path),
            f"{message} (under {runtime.taken})" if runtime else message,
            warning=is_open and names_runtime,
            options_may_fix=is_open,  # --runtime
        )
        if not path:
            return


def requests(spec: dict[str, Any], runtime: Runtime | None = None) -> dict[str, Any]:
    """The trainer's in each pod of a valid job, with the chart's usual defaults."""
    pod = pod_manifest.build(_job(spec, {}, runtime), _SETTINGS, 0, "job-0-0")
    return dict(trainer(pod)["resources"]["requests"])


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


def _lint_template(template: dict[str, Any], runtime: Runtime | None) -> Iterator[Problem]:
    yield from metadata.check_labels(template.get("metadata") or {}, (*_TEMPLATE, "metadata"))
    pod_spec = template.get("spec") or {}
    specs = [pod_spec, runtime_template.of(runtime.spec)["spec"]] if runtime else [pod_spec]
    volumes = {(volume or {}).get("name") for spec in specs for volume in spec.get("volumes") or ()}
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(pod_spec.get(kind) or ()):
            for place, mount in enumerate((container or {}).get("volumeMounts") or ()):
                name = (mount or {}).get("name") or ""
                if name not in volumes and not name.startswith("trainshed-"):
                    path = (*_TEMPLATE, "spec", kind, index, "volumeMounts", place, "name")
                    message = f"no volume is named {shown(name)}, unless a default has one"
                    yield Problem(path, message, warning=True)


def _job(
    written: dict[str, Any], marks: dict[str, dict[str, str]], runtime: Runtime | None
) -> TrainJob:
    spec = Spec.model_validate(written)
    per_pod = spec.scaling_config.workers_per_pod
    return TrainJob(
        name="job",
        namespace="default",
        uid="0" * 36,
        labels=marks.get("labels", {}),
        annotations=marks.get("annotations", {}),
        spec=spec,
        status=Status(image=_SETTINGS.worker_image, workers_per_pod=per_pod),
        runtime=runtime,
    )


def _refusal(
    written: dict[str, Any], marks: dict[str, dict[str, str]], runtime: Runtime | None
) -> str | None:
    try:
        job = _job(written, marks, runtime)
        pod = pod_manifest.build(job, _SETTINGS, 0, "job-0-0")
        assets.config_map(job, _SETTINGS, pod)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        return f"spec.{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except InvalidJobError as error:
        return str(error)
    queued = pod_defaults.for_queueing(job, _SETTINGS)
    return next(pod_rules.faults(pod["spec"]), None) or _queues_conflict(queued, pod)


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
