"""Keeps what a launcher's line came to, so that a restart need not import the launcher.

A memo holds for the same words, directory, variables and files. The variables that every worker of
the pod gets do not count, so a memo holds in the job's other pods too.
"""

import contextlib
import hashlib
import json
import os
import pathlib
from collections.abc import Iterable, Mapping
from typing import Any

from trainshed.launchers import world

_DIRECTORY = "memos"
_INHERITED = "inherited"
_MOST = 64


def key(*words: object) -> str | None:
    """None if this pod keeps none."""
    scratch = world.scratch()
    with contextlib.suppress(OSError):
        inherited = json.loads((scratch / _DIRECTORY / _INHERITED).read_bytes())
        variables = {name: value for name, value in os.environ.items() if not world.varies(name)}
        own = [
            (name, variables.get(name))
            for name in sorted(variables.keys() | inherited.keys())
            if inherited.get(name) != (name in variables and _digest(variables[name]))
        ]
        return _digest(repr((words, os.getcwd(), own)).replace(str(scratch.parent), ""))
    return None


def recall(name: str | None) -> Any:
    with contextlib.suppress(OSError, ValueError):
        files, result = json.loads((world.scratch() / _DIRECTORY / f"{name}.json").read_bytes())
        if files == _digests(files):
            return result
    return None


def keep(name: str | None, files: Iterable[str], result: object) -> None:
    with contextlib.suppress(OSError):
        if name:
            write_all(world.scratch(), {name: json.dumps([_digests(files), result])})


def note_inherited(scratch: pathlib.Path, variables: Mapping[str, str]) -> None:
    digests = {name: _digest(value) for name, value in variables.items() if not world.varies(name)}
    (scratch / _DIRECTORY).mkdir(mode=0o700, exist_ok=True)
    (scratch / _DIRECTORY / _INHERITED).write_text(json.dumps(digests))


def read_all(scratch: pathlib.Path) -> dict[str, str]:
    return {file.stem: file.read_text() for file in [*scratch.glob(f"{_DIRECTORY}/*.json")][:_MOST]}


def write_all(scratch: pathlib.Path, memos: Mapping[str, str]) -> None:
    for name, text in memos.items():
        (scratch / _DIRECTORY).mkdir(mode=0o700, exist_ok=True)
        partial = scratch / _DIRECTORY / f"{name}.{os.getpid()}"
        partial.write_text(text)
        partial.rename(partial.with_suffix(".json"))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _digests(files: Iterable[str]) -> dict[str, str | None]:
    paths = {file: pathlib.Path(file) for file in files}
    return {
        file: _digest(os.fsdecode(path.read_bytes())) if path.is_file() else None
        for file, path in paths.items()
    }
