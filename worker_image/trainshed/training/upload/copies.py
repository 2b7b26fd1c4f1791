"""A private copy of what a directory holds at `report()`."""

import contextlib
import dataclasses
import fcntl
import os
import pathlib
import shutil
import signal
import tempfile
import uuid

from trainshed.checkpoints import parallel
from trainshed.runtime import ranks, temporary

_PREFIX = "trainshed-upload-"
# A file that cannot be linked is kept open, and copied behind the program's back.
_OPEN_FROM_BYTES = 4 * 1024 * 1024
_MOST_OPEN = 64
# Where a file that has been removed can still be read, and leaves no trace in its directory.
_KEEP_OPEN_FILES = {"overlay", "tmpfs", "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs"}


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

    @property
    def pod_size(self) -> int:
        """What copies by all of the pod's ranks would take."""
        return ranks.current().local_size * sum(self.files.values())

    def fits(self) -> bool:
        """Copies in the temporary directory must leave room for the next checkpoint."""
        return 2 * self.pod_size <= shutil.disk_usage(tempfile.gettempdir()).free


@dataclasses.dataclass(frozen=True)
class Place:
    path: str  # where files appear whole, or not at all
    staging: str  # a directory on the same mount


class Copy:
    """Once it is made, nothing that the program does can change it. It is whole after `wait`."""

    def __init__(self, listing: Listing, *, originals_go: bool, place: Place | None = None) -> None:
        """If the `originals_go` before the program runs on, no bytes need be copied meanwhile."""
        above, name = os.path.split(listing.root)
        root = os.path.join(os.path.realpath(above), name)
        staging = place.staging if place else None
        self._own = temporary.note(tempfile.mkdtemp(prefix=_PREFIX, dir=staging))
        self._path = os.path.join(self._own, name or "checkpoint")  # an upload function sees it
        self._open: dict[str, int] = {}  # descriptors, by relative path
        self._bequeathed: list[str] = []
        self._filling: parallel.Task[None] | None = None
        self.sizes: dict[str, int] = {}
        self.directories = listing.directories[1:]
        self.is_empty = not listing.files and len(listing.directories) == 1
        try:
            for directory in listing.directories:
                os.mkdir(os.path.join(self._path, directory))
            for path in sorted(listing.files, key=listing.files.__getitem__, reverse=True):
                source, target = os.path.join(root, path), os.path.join(self._path, path)
                if not (originals_go and self._share(source, path)):
                    shutil.copy2(source, target)
                self.sizes[path] = os.stat(self._open.get(path, target)).st_size
            if place:
                os.makedirs(os.path.dirname(place.path), exist_ok=True)
                os.rename(self._path, place.path)
                self._path = place.path
                self._bequeath(root)
        except BaseException:
            self._close()
            self.remove()
            raise
        if self._open:
            self._filling = parallel.Task(self._fill)
        else:
            self._close()

    def wait(self) -> str:
        """Returns its directory."""
        if self._filling:
            self._filling.result()
        return self._path

    def remove(self) -> None:
        if self._filling:
            self._filling.wait()
        for directory in (self._path, self._own):
            shutil.rmtree(directory, ignore_errors=True)

    def _bequeath(self, root: str) -> None:
        """An open file dies with the worker. By a link, the agent can finish the copy."""
        for path in self._open:
            with contextlib.suppress(OSError):
                link = os.path.join(tempfile.gettempdir(), _PREFIX + uuid.uuid4().hex)
                os.link(os.path.join(root, path), link)
                self._bequeathed += temporary.bequeath(link, os.path.join(self._path, path))

    def _fill(self) -> None:
        try:
            for path, descriptor in self._open.items():
                staged = shutil.copy2(f"/proc/self/fd/{descriptor}", f"{self._own}/.{descriptor}")
                os.rename(staged, os.path.join(self._path, path))
        finally:
            self._close()

    def _share(self, source: str, path: str) -> bool:
        """Not a file that could change after its removal: by another name, or while open."""
        is_plain = os.path.realpath(source) == source and os.path.isfile(source)
        if not (is_plain and os.access(os.path.dirname(source), os.W_OK)):
            return False
        with contextlib.suppress(OSError), open(source, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_nlink > 1:
                return False
            # The kernel refuses the lease if anyone has the file open or mapped for writing.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would kill us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            with contextlib.suppress(OSError):  # it is on another mount
                os.link(source, os.path.join(self._path, path))
                return True
            is_worth_it = status.st_size >= _OPEN_FROM_BYTES and len(self._open) < _MOST_OPEN
            if is_worth_it and _filesystem_of(file.fileno()) in _KEEP_OPEN_FILES:
                self._open[path] = os.dup(file.fileno())
                return True
        return False

    def _close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])
        for path in self._bequeathed:
            with contextlib.suppress(OSError):
                os.unlink(path)
        with contextlib.suppress(OSError):
            os.rmdir(self._own)  # if the copy has a place of its own


def _filesystem_of(descriptor: int) -> str | None:
    about = pathlib.Path(f"/proc/self/fdinfo/{descriptor}").read_text()
    mount = about.partition("mnt_id:")[2].split()[:1]
    for line in pathlib.Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if (fields := line.split(" "))[:1] == mount:
            return fields[fields.index("-") + 1]
    return None
