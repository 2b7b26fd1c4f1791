"""A call's rescued checkpoints: see docs/reference/run-directory.md.

They stand beside its record and not in it, since any rank may write one, with no word to the rest.
"""

import contextlib
import dataclasses
import json
import os
import pathlib
import shutil

from trainshed.resuming import records
from trainshed.runtime.attempt_config import AttemptConfig

FORMAT_VERSION = 1

_PREFIX = "rescue-"
_FILE = "rescue.json"
_TRIED = "tried.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rescued:
    directory: str
    path: str
    step: int
    files: dict[str, int]


def new_directory(home: str, attempt: int, rank: int) -> str:
    directory = os.path.join(home, f"{_PREFIX}{attempt}-{rank}")
    shutil.rmtree(directory, ignore_errors=True)  # an earlier job's
    os.makedirs(directory)
    return directory


def commit(directory: str, path: str, step: int, shape: str) -> None:
    fields = {"path": os.path.relpath(path, directory), "files": records.list_files(path)}
    document = {"version": FORMAT_VERSION, "step": step, "shape": shape, **fields}
    pathlib.Path(directory, _FILE).write_text(json.dumps(document))


def find(home: str, shape: str, config: AttemptConfig) -> list[Rescued]:
    """The latest first, and none from which a worker has failed at once."""
    found = []
    for file in pathlib.Path(home).glob(f"{_PREFIX}*/{_FILE}"):
        with contextlib.suppress(OSError, ValueError):  # its writer was killed
            document, tried = json.loads(file.read_bytes()), file.with_name(_TRIED)
            is_ours = document["version"] == FORMAT_VERSION and document["shape"] == shape
            if is_ours and not (tried.exists() and tried.read_text() != _trial(config)):
                path = str(file.parent / document["path"])
                step, files = document["step"], document["files"]
                found.append(Rescued(directory=str(file.parent), path=path, step=step, files=files))
    return sorted(found, key=lambda one: -one.step)


def moved(rescued: Rescued, home: str) -> Rescued:
    """As another pod finds it. Outside a cluster, each has directories of its own."""
    directory = os.path.join(home, os.path.basename(rescued.directory))
    path = os.path.join(directory, os.path.relpath(rescued.path, rescued.directory))
    return dataclasses.replace(rescued, directory=directory, path=path)


def note_trial(rescued: Rescued, config: AttemptConfig) -> None:
    pathlib.Path(rescued.directory, _TRIED).write_text(_trial(config))


def note_proven(rescued: Rescued) -> None:
    pathlib.Path(rescued.directory, _TRIED).unlink(missing_ok=True)


def remove_all(home: str, but: Rescued | None = None) -> None:
    for directory in pathlib.Path(home).glob(f"{_PREFIX}*"):
        if not (but and directory.name == os.path.basename(but.directory)):
            shutil.rmtree(directory, ignore_errors=True)


def _trial(config: AttemptConfig) -> str:
    """A lost pod or a suspension does not change this, and so casts no doubt on a checkpoint."""
    return json.dumps([config.job.uid, config.assignment.worker_failures])
