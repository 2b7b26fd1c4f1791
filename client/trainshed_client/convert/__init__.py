"""Turns Kubeflow's and KubeRay's jobs into ours, and says what did not carry over."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from trainshed_client.convert import job, kubeflow_train_job, pytorch_job, ray_job
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import Problem
from trainshed_client.documents.reading import Document
from trainshed_client.errors import ManifestError
from trainshed_client.manifests import checking, pods
from trainshed_operator.workers.manifests import template

__all__ = ["Conversion", "convert"]


@dataclasses.dataclass
class Conversion:
    objects: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    notes: list[Problem] = dataclasses.field(default_factory=list)
    errors: list[str] = dataclasses.field(default_factory=list)


def convert(documents: list[Document], entrypoint: Sequence[str] = ()) -> Conversion:
    """Objects of other kinds, such as a job's ConfigMap, stay as they are."""
    conversion, jobs = Conversion(), 0
    runtimes = [d for d in documents if _kind(d)[1] in kubeflow_train_job.RUNTIME_KINDS]
    unused = list(runtimes)
    for document in documents:
        if any(document is runtime for runtime in runtimes):
            continue
        try:
            converted = _convert(Source(document), documents, list(entrypoint))
        except ManifestError as error:
            conversion.errors.append(str(error))
            continue
        if converted is None:
            conversion.objects.append(document.value)
            conversion.notes.append(_about(document, "is kept as it is"))
            continue
        ours, notes, runtime = converted
        jobs, unused = jobs + 1, [each for each in unused if each is not runtime]
        conversion.objects.append(job.tidied(ours))
        conversion.notes += notes
        problems = checking.problems(ours)
        if all(problem.warning for problem in problems):
            conversion.notes += [_about(document, each) for each in _added_requests(ours["spec"])]
        for problem in problems:
            if problem.warning:
                conversion.notes.append(_about(document, f"gives a job with a {problem}"))
            else:
                conversion.errors.append(str(_about(document, f"gives an invalid job: {problem}")))
    if not jobs and not conversion.errors:
        conversion.errors.append("found no PyTorchJob, Kubeflow TrainJob or RayJob to convert")
    conversion.notes += [_about(each, "is left out: no converted job uses it") for each in unused]
    return conversion


def _convert(
    source: Source, documents: list[Document], entrypoint: list[str]
) -> tuple[job.Manifest, list[Problem], Document | None] | None:
    kind = _kind(source.document)
    if kind == ("kubeflow.org", "PyTorchJob"):
        return pytorch_job.convert(source, entrypoint), source.report(pytorch_job.REASONS), None
    if kind == ("ray.io", "RayJob"):
        return ray_job.convert(source, entrypoint, documents), source.report(ray_job.REASONS), None
    if kind != (checking.KUBEFLOW_GROUP, "TrainJob"):
        return None
    document = kubeflow_train_job.runtime_of(source, documents)
    runtime = Source(document) if document else None
    ours = kubeflow_train_job.convert(source, runtime, entrypoint)
    reports = (each.report(kubeflow_train_job.REASONS) for each in (source, runtime) if each)
    return ours, [note for report in reports for note in report], document


def _added_requests(spec: job.Manifest) -> Iterator[str]:
    """What the source leaves unsaid is no request there, and a default one here."""
    trainer = template.trainer(copy.deepcopy(spec.get("podTemplate", {})))
    named = template.peek(trainer, "resources", "requests")
    for name, amount in pods.requests(spec).items():
        if name in ("cpu", "memory") and name not in named:
            yield f"names no {name}, so each pod now requests {amount}, or the cluster's default"


def _kind(document: Document) -> tuple[str, str]:
    return document.value["apiVersion"].partition("/")[0], document.value["kind"]


def _about(document: Document, predicate: str) -> Problem:
    return document.locate(Problem((), f"this {document.value['kind']} {predicate}"))
