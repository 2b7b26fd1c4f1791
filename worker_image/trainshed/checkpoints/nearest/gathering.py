"""Brings a checkpoint's files into a local directory: from a hold, and else from storage.

A *hold* is a directory in the pod with a subdirectory of files for each rank. Any file may be
missing there, or torn, or of another checkpoint, so each is taken only if its sum is right.
"""

import contextlib
import os
import pathlib

from trainshed.checkpoints import errors, filesystem, layout, local, parallel
from trainshed.checkpoints.filesystem import Filesystem
from trainshed.checkpoints.nearest import sums
from trainshed.checkpoints.nearest.sums import Sum, Sums

# Smaller files are copied, so that a program which edits one changes nothing for others.
_LINKED_BYTES = 4 * 1024 * 1024
_LOCAL = local.LocalFilesystem(durable=False)


def from_hold(hold: str, wanted: Sums, directory: str, *, link: bool) -> Sums:
    """Returns the files that it has found, with their whole sums."""
    offered: dict[str, list[str]] = {}
    with contextlib.suppress(OSError):
        for rank in sorted(filter(str.isdecimal, os.listdir(hold)), key=int):
            for parent, _, names in os.walk(top := f"{hold}/{rank}"):
                for path in (f"{parent}/{name}" for name in names):
                    offered.setdefault(path[len(top) + 1 :], []).append(path)
    found: Sums = {}

    def bring(name: str) -> None:
        for path in offered[name]:
            with contextlib.suppress(OSError, errors.StorageError):
                target = f"{directory}/{name}"
                if link and wanted[name][0] >= _LINKED_BYTES:
                    found[name] = _link(path, wanted[name], target)
                else:
                    found[name] = _copy(_LOCAL, path, wanted[name], target)
                return

    def memory(name: str) -> int:
        return min(wanted[name][0], filesystem.CHUNK_BYTES)

    parallel.each(bring, wanted.keys() & offered.keys(), memory)
    return found


def from_storage(files: Filesystem, path: str, wanted: Sums, had: Sums, directory: str) -> None:
    """All but what it has `had`. Files that were added after the commit come unchecked."""
    listed = filesystem.walk_directory(files, path)
    if missing := wanted.keys() - had.keys() - listed.keys():
        raise _damaged(files.url(f"{path}/{min(missing)}"), "is missing")
    for name in filesystem.empty_directories(listed):
        pathlib.Path(directory, name).mkdir(parents=True, exist_ok=True)
    sizes = {name: size for name, size in listed.items() if size is not None and name not in had}

    def bring(name: str) -> None:
        if name in wanted:
            _copy(files, f"{path}/{name}", wanted[name], f"{directory}/{name}")
        else:
            _LOCAL.copy_in(files, f"{path}/{name}", f"{directory}/{name}")

    parallel.each(bring, sizes, sizes.__getitem__)


def _check(url: str, found: Sum, wanted: Sum) -> Sum:
    if found[0] != wanted[0]:
        raise _damaged(url, f"has {found[0]} bytes, and not the {wanted[0]} that were reported")
    if not sums.matches(found, wanted):
        raise _damaged(url, "does not have the checksum that it was reported with")
    return found


def _copy(files: Filesystem, path: str, wanted: Sum, target: str) -> Sum:
    seen: list[Sum] = []
    source = sums.Summing(
        files, lambda _, found: seen.append(_check(files.url(path), found, wanted))
    )
    _LOCAL.copy_in(source, path, target)
    return seen[-1]


def _link(path: str, wanted: Sum, target: str) -> Sum:
    found = _check(path, sums.of_file(path), wanted)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    os.link(path, target)
    return found


def _damaged(url: str, problem: str) -> errors.StorageError:
    return errors.StorageError(
        f"A checkpoint is damaged: {url} {problem}. "
        "If you delete the checkpoint's directory, the run goes back to the one before it. "
        "If you changed the file on purpose, stop the job and remove the run's "
        f"{layout.PRIVATE} directory, which has the checksums."
    )
