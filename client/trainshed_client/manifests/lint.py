"""Lint warnings: what a cluster accepts, but what was probably not meant."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from trainshed_client import argv
from trainshed_client.documents.problems import FieldPath, Problem, shown
from trainshed_operator.api import limits, quantity

_LEAST_MEMORY_BYTES = 2**22  # less than any Python needs
# As in ray:2.46.0-py39 and python:3.9-slim. PyTorch's own images had Python 3.7 until 1.12.
_OLD_PYTHON = re.compile(
    r"(?<![a-z0-9])(py(thon)?[:-]?3\.?[5-9]|pytorch/pytorch:1\.([0-9]|1[012]))(?![0-9])(?=[^/]*$)"
)


def find(written: dict[str, Any], sound_spec: dict[str, Any]) -> list[Problem]:
    """`sound_spec` is the job's spec less the fields that the schema refuses."""
    return [
        *_in_image(sound_spec),
        *_in_command(sound_spec),
        *_in_memory(sound_spec),
        *_in_transit(written),
    ]


def _in_image(spec: dict[str, Any]) -> Iterator[Problem]:
    if found := _OLD_PYTHON.search(spec.get("image", "")):
        message = f"{shown(found[0])} means a Python older than 3.10, in which no worker can start"
        yield Problem(("spec", "image"), message, warning=True)


def _in_command(spec: dict[str, Any]) -> Iterator[Problem]:
    command = spec.get("command")
    is_own_file = command and command[0].removeprefix("./") in spec.get("files", {})
    if command and not is_own_file and (reason := argv.why_not_runnable(command)):
        yield Problem(("spec", "command"), reason, warning=True)


def _in_memory(spec: dict[str, Any]) -> Iterator[Problem]:
    path = ("spec", "scalingConfig", "resourcesPerWorker", "memory")
    given = spec.get("scalingConfig", {}).get("resourcesPerWorker", {}).get("memory")
    with contextlib.suppress(ValueError):  # building the pod names that
        if 0 < (size := quantity.parse_quantity(given)) < _LEAST_MEMORY_BYTES:
            message = f"{given} means {size.normalize():f} bytes: add a unit, as in 512Mi or 16Gi"
            yield Problem(path, message, warning=True)


def _in_transit(job: dict[str, Any]) -> Iterator[Problem]:
    files = job["spec"].get("files")
    for name, text in files.items() if isinstance(files, dict) else ():
        if text is None:
            message = 'a file with no value is left out: write "" for an empty one'
            yield Problem(("spec", "files", name), message, warning=True)
    for path in _nulls(job["spec"].get("trainLoopConfig") or {}, ("spec", "trainLoopConfig")):
        message = "`kubectl apply` drops a key whose value is null, unless given --server-side"
        yield Problem(path, message, warning=True, for_kubectl=True)
    if len(json.dumps(job, ensure_ascii=False).encode()) > limits.CLIENT_SIDE_APPLY_BYTES:
        message = "over 256 KiB, so `kubectl apply` needs --server-side"
        yield Problem(("spec",), message, warning=True, for_kubectl=True)


def _nulls(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from [(*path, key)] if child is None else _nulls(child, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _nulls(item, (*path, index))
