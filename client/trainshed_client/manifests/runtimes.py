"""What can be known offline about TrainRuntimes and ClusterTrainRuntimes."""

from collections.abc import Iterator, Sequence
from typing import Any

from trainshed_client.documents.problems import Problem
from trainshed_client.documents.reading import Document
from trainshed_client.manifests import checking
from trainshed_operator.api import names, runtime_ref


def is_ours(document: dict[str, Any]) -> bool:
    """Whatever its apiVersion, which is then checked: no other project has these kinds."""
    return document["kind"] in runtime_ref.PLURALS


def problems(documents: Sequence[Document]) -> Iterator[Problem]:
    """Of one file's runtimes."""
    defaults: dict[str, object] = {}
    for document in documents:
        written = document.value
        refusals = checking.refusals(written)
        yield from map(document.locate, refusals)
        if not isinstance(written.get("spec"), dict):
            continue
        faulted = [problem.path for problem in refusals]
        yield from (document.locate(p) for p in _of_pods(written["spec"]) if p.path not in faulted)
        if written["spec"].get("default") is True and not refusals:
            metadata = written["metadata"]
            scope = f"{written['kind']} {metadata.get('namespace')}"
            if (first := defaults.setdefault(scope, metadata.get("name"))) != metadata.get("name"):
                message = f"{first} is the default too, so jobs that name no runtime would wait"
                yield document.locate(Problem(("spec", "default"), message))


def _of_pods(spec: dict[str, Any]) -> list[Problem]:
    """These fields are a job's too, so they are checked as those of the smallest job."""
    shared = {key: spec[key] for key in ("env", "podTemplate") if key in spec}
    header = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "job"}}
    return checking.problems(header | {"spec": shared | {"command": ["true"]}})
