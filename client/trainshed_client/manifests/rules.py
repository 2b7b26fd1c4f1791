"""Runs the CRD's own CEL rules, so that they cannot drift from the API server's."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

from trainshed_client.documents.problems import Problem
from trainshed_client.manifests import schema


def check(job: dict[str, Any], found: list[Problem]) -> Iterator[Problem]:
    """A rule that reads a field with a problem already `found` would only repeat it."""
    paths = [path for problem in found for path in (problem.path, problem.suggestion) if path]
    for path, value, part in schema.walk(job, schema.of(job)):
        if path in paths:
            continue
        below = [other[len(path) :] for other in paths if other[: len(path)] == path]
        for rule in part.get("x-kubernetes-validations", ()):
            words = set(re.findall(r"\w+", rule["rule"]))
            # A rule about oldSelf is for edits, and the API server skips it for a new object.
            if "oldSelf" in words or any(_reads(words, other) for other in below):
                continue
            verdict = compiled(rule["rule"]).eval(data={"self": value}).value()
            if verdict is False or (verdict is not True and not found):
                steps = rule.get("fieldPath", "").split(".")[1:]
                yield Problem((*path, *steps), rule["message"], options_may_fix=True)


@functools.cache
def compiled(rule: str) -> Any:
    return _environment().compile(rule)


@functools.cache
def _environment() -> Any:
    # Of the functions that Kubernetes adds to CEL, those that the rules use. A test compiles all.
    whole_numbers = [cel.Type.List(cel.Type.DYN)]
    total = cel.Overload("list_sum", cel.Type.INT, whole_numbers, is_member=True, impl=sum)
    kubernetes = cel.CelExtension("kubernetes", [cel.FunctionDecl("sum", [total])])
    extensions = [ext_optional.ExtOptional(), ext_strings.ExtStrings(), kubernetes]
    return cel.NewEnv(variables={"self": cel.Type.DYN}, extensions=extensions)


def _reads(words: set[str], path: tuple[str | int, ...]) -> bool:
    return all(step in words for step in path if isinstance(step, str))
