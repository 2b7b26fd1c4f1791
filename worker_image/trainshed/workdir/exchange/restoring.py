"""Makes a pod's directory what a plan says, but for the bytes of its files."""

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping

from trainshed.workdir import tree
from trainshed.workdir.tree import Entry, Tree


def lay_out(
    root: str, entries: Mapping[str, Entry | None], present: Tree, stale: Collection[str]
) -> Tree:
    """Returns the files to fetch. `stale` are the paths that were the run's, and are no more."""
    # A link where the run has a directory would lead its files out of this one.
    above = {parent for path, entry in entries.items() if entry for parent in tree.parents(path)}
    wanted = {**entries, **dict.fromkeys(above, tree.DIRECTORY)}
    for path in reversed(present):
        if (path in stale or path in wanted) and not wanted.get(path):
            with contextlib.suppress(OSError):  # a directory stays if it holds what is not kept
                remove = os.rmdir if present[path] == tree.DIRECTORY else os.unlink
                remove(os.path.join(root, path))

    files: Tree = {}
    for path, entry in sorted(wanted.items()):
        target = os.path.join(root, path)
        if entry is None or (path in present and present[path].portable() == entry):
            continue
        if entry != tree.DIRECTORY and os.path.isdir(target) and not os.path.islink(target):
            shutil.rmtree(target)
        elif os.path.islink(target) or os.path.isfile(target):
            os.unlink(target)
        if entry.kind == "directory":
            os.makedirs(target, exist_ok=True)
        elif entry.kind == "link":
            os.symlink(entry.target, target)
        else:
            files[path] = entry
    return files


def route(pod: int, source: int | None, pods: int) -> list[int]:
    """Whom a pod asks for a file: those above it in a binary tree, so that no pod serves all."""
    if source is None:
        return []
    place, above = (pod - source) % pods, []
    while place:
        place = (place - 1) // 2
        above.append((source + place) % pods)
    return above


def date_directories(root: str, files: Tree, fetched: Tree) -> None:
    """Programs find their latest checkpoint, and their oldest, by the time of its directory."""
    newest = {parent: 0 for path in fetched for parent in tree.parents(path)}
    for path, entry in files.items():
        for parent in tree.parents(path):
            if parent in newest:
                newest[parent] = max(newest[parent], entry.mtime_ns)
    for directory, time_ns in newest.items():
        with contextlib.suppress(PermissionError):  # the image's own
            os.utime(os.path.join(root, directory), ns=(time_ns, time_ns))
