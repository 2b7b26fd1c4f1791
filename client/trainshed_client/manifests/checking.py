"""All that can be known offline about whether a cluster would take a TrainJob and start it."""

import copy
from typing import Any

from trainshed_client.documents.problems import FieldPath, Problem
from trainshed_client.manifests import lint, metadata, pods, rules, schema, shape, suggestions
from trainshed_operator.api import names, runtime_ref
from trainshed_operator.api.runtime import Runtime

KUBEFLOW_GROUP = "trainer.kubeflow.org"


def is_ours(document: dict[str, Any]) -> bool:
    """Also if it was only meant to be: a typo in apiVersion must not pass as another kind."""
    group: str = document["apiVersion"].partition("/")[0]
    if group != KUBEFLOW_GROUP and document["kind"].lower() == names.KIND.lower():
        return "." not in group or suggestions.word(group, [names.GROUP]) is not None
    return group == names.GROUP and document["kind"] not in runtime_ref.PLURALS


def as_stored(job: dict[str, Any]) -> dict[str, Any]:
    """The API server drops a new object's status, and the nulls of fields that it knows."""
    job = copy.deepcopy({key: value for key, value in job.items() if key != "status"})
    for path, value, part in schema.walk(job, schema.of(job)):
        for key in list(value) if isinstance(value, dict) else ():
            if value[key] is None and path in (("metadata", "labels"), ("metadata", "annotations")):
                value[key] = ""
            elif value[key] is None and schema.of_field(part, key) is not None:
                del value[key]
    return job


def problems(written: dict[str, Any], runtime: Runtime | None = None) -> list[Problem]:
    found = refusals(written)
    if isinstance(written.get("spec"), dict):
        faulted = [problem.path for problem in found]
        stored = as_stored(written)
        spec, about = stored["spec"], stored.get("metadata")
        misshapen = shape.check(spec, schema.of_job()["properties"]["spec"])
        sound = _without(spec, [problem.path for problem in misshapen])
        of_pods = pods.check(sound, about if isinstance(about, dict) else {}, runtime)
        found += [problem for problem in of_pods if problem.path not in faulted]
        found += lint.find(written, sound)
    return found


def refusals(written: dict[str, Any]) -> list[Problem]:
    """What the API server itself would refuse."""
    job = as_stored(written)
    found = list(shape.check(job, schema.of(job)))
    suggested = {problem.suggestion for problem in found}
    if isinstance(job.get("metadata"), dict):
        found += metadata.check_name(job["metadata"])
        found += metadata.check_labels(job["metadata"], ("metadata",))
        job["metadata"].setdefault("name", "generated")
    found = [p for p in found if not (p.message == "is required" and p.path in suggested)]
    return list(dict.fromkeys([*found, *rules.check(job, found)]))


def _without(spec: dict[str, Any], paths: list[FieldPath]) -> dict[str, Any]:
    """The spec less these fields, and less the whole of any list that holds one."""
    for path in paths:
        cut = next((i for i, step in enumerate(path) if isinstance(step, int)), len(path))
        parent = spec
        for step in path[: cut - 1]:
            parent = parent.get(str(step), {})
        parent.pop(str(path[cut - 1]), None)
    return spec
