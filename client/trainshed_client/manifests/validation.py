"""Checks files and whole directories, and gathers all that is wrong with them."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trainshed_client.argv import MANIFEST_SUFFIXES
from trainshed_client.documents import reading
from trainshed_client.documents.problems import Problem
from trainshed_client.manifests import checking, runtimes

_HOLDS_OURS = re.compile(
    r"""kind["']?\s*:\s*["']?(TrainJob|(Cluster)?TrainRuntime)|trainshed\.dev/v\d"""
)


@dataclasses.dataclass
class Report:
    jobs: int = 0
    runtimes: int = 0
    passed_over: int = 0  # objects of other kinds
    problems: list[Problem] = dataclasses.field(default_factory=list)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if not problem.warning]

    def to_json(self) -> dict[str, Any]:
        problems = [problem.to_json() for problem in self.problems]
        counts = {"jobs": self.jobs, "runtimes": self.runtimes, "passedOver": self.passed_over}
        return counts | {"problems": problems}


def validate(paths: Iterable[str]) -> Report:
    report = Report()
    files = [contents for path in paths for contents in _read(path)]
    offered = runtimes.sound([document for contents in files for document in contents.documents])
    for contents in files:
        jobs, problems = examine(contents, offered)
        report.jobs += len(jobs)
        found = [document for document in contents.documents if runtimes.is_ours(document.value)]
        report.runtimes += len(found)
        report.passed_over += len(contents.documents) - len(jobs) - len(found)
        report.problems += sorted([*problems, *runtimes.problems(found)], key=lambda p: p.line or 0)
    # Or a mistyped glob would pass in CI for ever.
    if not (report.jobs or report.runtimes or report.errors):
        report.problems.append(Problem((), "found no trainshed.dev TrainJob to check"))
    return report


def examine(
    contents: reading.Contents, offered: Sequence[reading.Document] = ()
) -> tuple[list[reading.Document], list[Problem]]:
    """A file's TrainJobs, and its problems in the order of their lines.

    A job is checked under its runtime, if that is among those `offered`.
    """
    jobs = [document for document in contents.documents if checking.is_ours(document.value)]
    found = [
        job.locate(problem)
        for job in jobs
        for problem in checking.problems(job.value, runtimes.of_job(job, offered))
    ]
    return jobs, sorted(contents.problems + found, key=lambda problem: problem.line or 0)


def _read(path: str) -> Iterator[reading.Contents]:
    """Much YAML in a repository is no manifest, so of a directory only files with ours count."""
    if path == reading.STDIN or not os.path.isdir(path):
        yield reading.read(path)
        return
    for parent, directories, files in os.walk(path):
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        for name in sorted(name for name in files if name.lower().endswith(MANIFEST_SUFFIXES)):
            contents = reading.read(os.path.join(parent, name))
            unopened = contents.problems and not contents.text
            # Such as our JSON schema, or a chart's values that name the kind.
            untyped = {problem.message for problem in contents.problems} == {reading.UNTYPED}
            if untyped and not contents.documents:
                continue
            if unopened or _HOLDS_OURS.search(contents.text.replace("\0", "")):
                yield contents
