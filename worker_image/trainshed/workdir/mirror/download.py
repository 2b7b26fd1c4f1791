"""Makes a pod's directory what an index says."""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Mapping

from trainshed.checkpoints.filesystem import chunks
from trainshed.workdir import tree
from trainshed.workdir.store import Store, in_parallel
from trainshed.workdir.tree import Entry, Tree


def restore(
    store: Store,
    root: str,
    entries: Mapping[str, Entry | None],
    present: Tree,
    stale: Collection[str],
    check_cancelled: Callable[[], None],
) -> None:
    """`stale` are the paths that this pod has from the run, and that the run has no more."""
    removed = [path for path in present if path in stale or entries.get(path, True) is None]
    for path in reversed(removed):
        with contextlib.suppress(OSError):  # a directory stays if it holds what is not kept
            (os.rmdir if present[path] == tree.DIRECTORY else os.unlink)(os.path.join(root, path))

    # A link where the run has a directory would lead its files out of this one.
    above = {parent for path, entry in entries.items() if entry for parent in tree.parents(path)}
    wanted = {**entries, **dict.fromkeys(above, tree.DIRECTORY)}
    files: Tree = {}
    for path, entry in sorted(wanted.items()):
        if entry is None or (path in present and present[path].portable() == entry):
            continue
        target = os.path.join(root, path)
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

    def fetch(path: str) -> None:
        target, entry = os.path.join(root, path), files[path]
        try:
            source = store.run.files.open(store.path(path))
        except FileNotFoundError:
            store.fence.check()
            return  # it was removed since the index was written
        with contextlib.closing(source), open(target, "wb") as file:
            for chunk in chunks(source):
                check_cancelled()
                file.write(chunk)
        os.chmod(target, entry.mode)
        os.utime(target, ns=(entry.mtime_ns, entry.mtime_ns))

    in_parallel(fetch, files)
    _date_directories(root, tree.only_files(entries), files)


def _date_directories(root: str, files: Tree, fetched: Tree) -> None:
    """Programs find their latest checkpoint, and their oldest, by the time of its directory."""
    newest = {parent: 0 for path in fetched for parent in tree.parents(path)}
    for path, entry in files.items():
        for parent in tree.parents(path):
            if parent in newest:
                newest[parent] = max(newest[parent], entry.mtime_ns)
    for directory, time_ns in newest.items():
        with contextlib.suppress(PermissionError):  # the image's own
            os.utime(os.path.join(root, directory), ns=(time_ns, time_ns))
