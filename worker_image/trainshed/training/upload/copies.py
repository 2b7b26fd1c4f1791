"""A private copy of what a directory holds at `report()`, for an upload in the background."""

import contextlib
import dataclasses
import fcntl
import os
import shutil
import signal
import tempfile

from trainshed.runtime import ranks


@dataclasses.dataclass(frozen=True)
class Listing:
    root: str
    directories: list[str]  # relative to `root`, as are the files, and parents first
    files: dict[str, int]  # with their sizes

    @classmethod
    def of(cls, root: str) -> "Listing":
        """Follows links, as an upload does."""
        listing = cls(root, [""], {})
        for directory in listing.directories:
            with os.scandir(os.path.join(root, directory)) as children:
                for child in children:
                    path = os.path.join(directory, child.name)
                    if child.is_dir():
                        listing.directories.append(path)
                    else:
                        listing.files[path] = child.stat().st_size
        return listing

    def fits(self) -> bool:
        """Copies by all of the pod's ranks must leave room for their next checkpoint."""
        workers = ranks.current().local_size
        return (
            2 * workers * sum(self.files.values()) <= shutil.disk_usage(tempfile.gettempdir()).free
        )


def take(listing: Listing, *, originals_go: bool) -> str:
    """Returns a directory of the same base name, for `remove` to remove.

    If the `originals_go` before the program runs on, hard links will do, and cost it no time.
    """
    parent, name = os.path.split(listing.root)
    copy = os.path.join(tempfile.mkdtemp(prefix="trainshed-upload-"), name or "checkpoint")
    root = os.path.join(os.path.realpath(parent), name)
    try:
        for directory in listing.directories:
            os.mkdir(os.path.join(copy, directory))
        for path in listing.files:
            source, target = os.path.join(root, path), os.path.join(copy, path)
            if not (originals_go and _link_if_alone(source, target)):
                shutil.copy2(source, target)
    except BaseException:
        remove(copy)
        raise
    return copy


def remove(copy: str) -> None:
    shutil.rmtree(os.path.dirname(copy), ignore_errors=True)


def _link_if_alone(source: str, target: str) -> bool:
    """Links a file unless it could change after its removal: by another name, or while open."""
    is_plain = os.path.realpath(source) == source and os.path.isfile(source)
    if not (is_plain and os.access(os.path.dirname(source), os.W_OK)):
        return False
    with contextlib.suppress(OSError), open(source, "rb") as file:
        if os.fstat(file.fileno()).st_nlink == 1:
            # The kernel refuses the lease if anyone has the file open or mapped for writing.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would kill us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            os.link(source, target)
            return True
    return False
