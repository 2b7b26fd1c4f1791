"""Loads TrainJobs, and checks them as the cluster would, with no cluster."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from trainshed_client.documents import reading
from trainshed_client.documents.problems import Problem
from trainshed_client.documents.writing import dump
from trainshed_client.errors import ManifestError
from trainshed_client.manifests import checking, explaining, validation

__all__ = ["Loaded", "check", "dump", "load", "read"]

_CONVERTIBLE = ("PyTorchJob", "TrainJob", "RayJob")
_MOST_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Loaded:
    jobs: list[dict[str, Any]]  # as the API server would store them; there is at least one
    others: int  # objects of other kinds
    warnings: list[str]  # about what the reading loses
    deferred: list[Problem]  # for `check`, once the options are laid over the jobs


def load(path: str) -> list[dict[str, Any]]:
    """The TrainJobs of a file or "-"."""
    return read(path).jobs


def read(path: str, *, partial: bool = False) -> Loaded:
    """A file or "-", which is read once and so may be a pipe. Options complete a `partial` one."""
    contents = reading.read(path)
    ours, problems = validation.examine(contents)
    deferred = [problem for problem in problems if partial and problem.options_may_fix]
    _refuse(problem for problem in problems if problem not in deferred)
    if not ours:
        kinds = [document.value["kind"] for document in contents.documents]
        other = next((kind for kind in kinds if kind in _CONVERTIBLE), None)
        advice = f": `trainshed convert` makes one from its {other}" if other else ""
        raise ManifestError(f"{contents.file} holds no trainshed.dev TrainJob{advice}")
    jobs = [checking.as_stored(job.value) for job in ours]
    others = len(contents.documents) - len(jobs)
    return Loaded(jobs, others, list(map(str, contents.problems)), deferred)


def check(
    job: dict[str, Any], *, for_kubectl: bool = True, deferred: Sequence[Problem] = ()
) -> list[str]:
    """Raises ManifestError unless this is a valid TrainJob. Returns `validate`'s warnings."""
    try:
        sent = json.loads(json.dumps(job, allow_nan=False), parse_float=reading.number)
    except (TypeError, ValueError) as error:
        raise ManifestError(str(explaining.not_json(job) or error)) from None
    problems = checking.problems(sent)
    _refuse(_located(problem, deferred) for problem in problems)
    return [str(problem) for problem in problems if for_kubectl or not problem.for_kubectl]


def _located(problem: Problem, deferred: Sequence[Problem]) -> Problem:
    """With its file and line, if the file had it already, or lacked the field around it."""
    for found in deferred:
        if found.message == problem.message and found.path == problem.path[: len(found.path)]:
            return dataclasses.replace(problem, file=found.file, line=found.line)
    return problem


def _refuse(problems: Iterable[Problem]) -> None:
    errors = [str(problem) for problem in problems if not problem.warning]
    if len(errors) > _MOST_SHOWN:
        errors[_MOST_SHOWN:] = [f"and {len(errors) - _MOST_SHOWN} more: see `trainshed validate`"]
    if errors:
        raise ManifestError("\n".join(errors))
