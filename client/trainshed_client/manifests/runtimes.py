"""What can be known offline about TrainRuntimes and ClusterTrainRuntimes."""

from collections.abc import Iterator, Sequence
from typing import Any

import pydantic

from trainshed_client.documents.problems import Problem
from trainshed_client.documents.reading import Document
from trainshed_client.manifests import checking
from trainshed_operator.api import names, runtime, runtime_ref


def is_ours(document: dict[str, Any]) -> bool:
    """Whatever its apiVersion, which is then checked: no other project has these kinds."""
    return document["kind"] in runtime_ref.PLURALS


def problems(documents: Sequence[Document]) -> Iterator[Problem]:
    """Of one file's runtimes."""
    defaults: dict[str, object] = {}
    for document in documents:
        written = document.value
        found = _problems(written)
        yield from map(document.locate, found)
        if all(problem.warning for problem in found) and written["spec"].get("default"):
            metadata = written["metadata"]
            scope = f"{written['kind']} {metadata.get('namespace')}"
            if (first := defaults.setdefault(scope, metadata.get("name"))) != metadata.get("name"):
                message = f"{first} is the default too, so jobs that name no runtime would wait"
                yield document.locate(Problem(("spec", "default"), message))


def sound(documents: Sequence[Document]) -> list[Document]:
    """The runtimes among them that a job could take."""
    return [
        document
        for document in documents
        if is_ours(document.value)
        and all(problem.warning for problem in _problems(document.value))
        and document.value["metadata"].get("name")
    ]


def of_job(job: Document, among: Sequence[Document]) -> runtime.Runtime | None:
    """None also if it is unclear which of these `sound` ones the job takes."""
    spec, metadata = (job.value.get(part) for part in ("spec", "metadata"))
    if not (isinstance(spec, dict) and isinstance(metadata, dict)):
        return None
    try:
        named = spec.get("runtimeRef")
        ref = None if named is None else runtime_ref.RuntimeRef.model_validate(named)
    except pydantic.ValidationError:
        return None
    namespace = metadata.get("namespace")
    for kind in runtime.kinds_for(ref):
        fitting = [each for each in among if _answers(each.value, kind, ref, namespace)]
        # A repository may hold a runtime of one name for each of its clusters.
        if fitting := [each for each in fitting if each.file == job.file] or fitting:
            return _parsed(fitting[0].value) if len(fitting) == 1 else None
    return None


def _answers(
    written: dict[str, Any], kind: str, ref: runtime_ref.RuntimeRef | None, namespace: object
) -> bool:
    metadata = written["metadata"]
    own = metadata.get("namespace") if kind == runtime_ref.NAMESPACED else None
    if written["kind"] != kind or (own and namespace and own != namespace):
        return False
    return bool(metadata["name"] == ref.name if ref else written["spec"].get("default"))


def _parsed(written: dict[str, Any]) -> runtime.Runtime:
    stored = checking.as_stored(written)
    stored["metadata"].setdefault("name", "generated")
    return runtime.Runtime.parse(stored, "job", by_default=False)


def _problems(written: dict[str, Any]) -> list[Problem]:
    found = checking.refusals(written)
    if not isinstance(written.get("spec"), dict):
        return found
    faulted = [problem.path for problem in found]
    found += [problem for problem in _of_pods(written["spec"]) if problem.path not in faulted]
    if all(problem.warning for problem in found):
        try:
            _parsed(written)
        except runtime.NoRuntimeError as error:
            found.append(Problem(("spec",), str(error)))
    return found


def _of_pods(spec: dict[str, Any]) -> list[Problem]:
    """These fields are a job's too, so they are checked as those of the smallest job."""
    shared = {key: spec[key] for key in ("env", "podTemplate") if key in spec}
    header = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "job"}}
    return checking.problems(header | {"spec": shared | {"command": ["true"]}})
