"""Mounted paths.

Every change is one rename to or from a scratch directory. That makes it atomic, and it lets a
new committer of a run stop an old one for good: once its scratch directory is gone, nothing that
the old committer or its ranks do can take effect, however long they were paused.

A mounted bucket has no such fence, because a file can be made under any prefix. A run there keeps
to the rules of an object store.
"""

import contextlib
import dataclasses
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from trainshed.checkpoints import errors, mounts, outages, parallel
from trainshed.checkpoints.filesystem import Kind, Reader, Sizes, Source, chunks
from trainshed.checkpoints.retries import outlasts_outages

T = TypeVar("T")

_FULL = {errno.ENOSPC, errno.EDQUOT}
_REFUSED = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST}
_UNSUPPORTED = {errno.ENOTSUP, errno.ENOSYS}
# How buckets mounted through FUSE say that they cannot rename a directory.
_CANNOT_RENAME = _UNSUPPORTED | {errno.EXDEV, errno.EMFILE}


@dataclasses.dataclass(frozen=True)
class LocalFilesystem:
    scratch: str | None = None
    durable: bool = True  # off for downloads, which need not outlive the machine
    is_bucket: bool = False

    @property
    def fences(self) -> bool:
        return not self.is_bucket

    @property
    def arrow(self) -> Any:
        try:
            import pyarrow.fs
        except ImportError:
            return None
        return pyarrow.fs.LocalFileSystem()

    def staged_in(self, scratch: str) -> "LocalFilesystem":
        return dataclasses.replace(self, scratch=scratch)

    def url(self, path: str) -> str:
        return path

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    @outlasts_outages
    def kind(self, path: str) -> Kind | None:
        with _explained("read", path):
            try:
                mounts.look_up(path)
                return "directory" if stat.S_ISDIR(self._found(os.stat, path).st_mode) else "file"
            except (FileNotFoundError, NotADirectoryError):
                return None

    @outlasts_outages
    def list(self, path: str) -> dict[str, Kind]:
        with _explained("read", path):
            try:
                with self._found(os.scandir, path) as children:
                    return {c.name: "directory" if c.is_dir() else "file" for c in children}
            except (FileNotFoundError, NotADirectoryError):
                return {}

    @outlasts_outages
    def walk(self, path: str) -> Sizes:
        """Follows links."""
        found: Sizes = {}
        directories = [""]
        for directory in directories:
            for name, kind in self.list(f"{path}/{directory}").items():
                if kind == "directory":
                    found[directory + name] = None
                    directories.append(f"{directory}{name}/")
                else:
                    with _explained("read", file := f"{path}/{directory}{name}"):
                        found[directory + name] = self._found(os.stat, file).st_size
        return found

    @outlasts_outages
    def read(self, path: str) -> bytes:
        with _explained("read", path), contextlib.closing(self.open(path)) as file:
            return file.read(-1)

    @outlasts_outages
    def open(self, path: str) -> Reader:
        with _explained("read", path):
            mounts.look_up(path)  # or a file that was replaced is read to its old size
            file = self._found(lambda found: open(found, "rb"), path)  # noqa: SIM115
            if self.is_bucket:
                mounts.look_up(path)  # s3fs learns the new size only as it opens the file
            return file

    @outlasts_outages
    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        files = self if durable else dataclasses.replace(self, durable=False)
        with files._replacing(path) as temporary:
            files._fill(temporary, [data])

    @outlasts_outages
    def copy_in(self, source: Source, source_path: str, path: str) -> None:
        with self._replacing(path) as temporary:
            # Within one committer's run the source is a committed file, which never changes.
            if self.scratch and source == self:
                with contextlib.suppress(OSError):
                    os.link(source_path, temporary)
                    return
            with contextlib.closing(source.open(source_path)) as reader:
                self._fill(temporary, chunks(reader))

    @outlasts_outages
    def make_directory(self, path: str) -> None:
        with _explained("write", path):
            if self.scratch and self.fences:
                self._found(os.stat, self.scratch)
            for changed in _make_directories(path):
                self._sync(changed)

    @outlasts_outages
    def remove(self, path: str) -> None:
        with _explained("write", path):
            if not self._exists(path):
                return
            if self.is_bucket:  # where a rename would copy it all
                _erase(path, in_place=True)
                return
            trash = self._temporary(path)
            try:
                self._found(lambda _: os.rename(path, trash), trash)
            except FileNotFoundError:
                if self._exists(path):
                    raise
            except OSError as error:
                if error.errno not in _CANNOT_RENAME | _FULL | {errno.EPERM}:
                    raise
                trash = path
            _erase(trash, in_place=trash == path)

    @outlasts_outages
    def flush(self, path: str) -> None:
        with _explained("write", path):
            for directory, _, files in os.walk(path, onerror=_raise_unless_missing):
                for name in files:
                    # Another rank may be renaming its own files into place.
                    with contextlib.suppress(FileNotFoundError):
                        self._sync(os.path.join(directory, name))
                self._sync(directory)
            self._sync(os.path.dirname(path))

    @contextlib.contextmanager
    def _replacing(self, path: str) -> Iterator[str]:
        parent, temporary = os.path.dirname(path), self._temporary(path)
        with _explained("write", path):
            try:
                is_fenced = self.scratch and self.fences
                changed = [] if is_fenced else _make_directories(os.path.dirname(temporary))
                yield temporary
                # Only now, so that a fenced writer leaves no empty directory.
                changed += _make_directories(parent)
                self._rename(temporary, path)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(temporary)
                raise
            # Together at the end, so that one commit of the filesystem's journal serves them all.
            for directory in (parent, *changed):
                self._sync(directory)

    def _rename(self, temporary: str, path: str) -> None:
        try:
            os.rename(temporary, path)
        except OSError as error:
            # A file that we have just made is ours to move, so no permission is at fault.
            is_denied = error.errno == errno.EPERM and (self.is_bucket or not self._exists(path))
            if error.errno not in _UNSUPPORTED and not is_denied:
                raise
            raise errors.StorageUnsupportedError(
                f"Storage cannot rename files, so it cannot keep a run: {path} ({error.strerror})."
                " If it is a mounted bucket, as with Mountpoint for S3, set runConfig.storagePath"
                " to the bucket's URI, such as s3://BUCKET."
            ) from error

    def _found(self, call: Callable[[str], T], path: str) -> T:
        """Another pod may have made the file since this one's mount last found it missing."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return call(path)
        mounts.reveal(path, in_bucket=self.is_bucket)
        return call(path)

    def _exists(self, path: str) -> bool:
        """The tests of `os.path` take a mount that is away for a missing file."""
        try:
            mounts.look_up(path)
            self._found(os.lstat, path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def _temporary(self, path: str) -> str:
        return os.path.join(self.scratch or os.path.dirname(path), f".tmp-{secrets.token_hex(16)}")

    def _fill(self, path: str, parts: Iterable[bytes]) -> None:
        with self._found(lambda new: open(new, "xb"), path) as file:
            file.writelines(parts)
            file.flush()
            if self.durable:
                os.fsync(file.fileno())
            is_empty = not file.tell()
        if is_empty and self.is_bucket:
            open(path, "rb").close()  # rclone stores it only after the close, and this waits

    def _sync(self, path: str) -> None:
        if not self.durable:
            return
        descriptor = os.open(path or ".", os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Some network filesystems cannot sync a directory, and have no need to.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


def is_mounted_bucket(files: object) -> bool:
    return isinstance(files, LocalFilesystem) and files.is_bucket


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _make_directories(path: str) -> list[str]:
    """Returns the directories that gained an entry, for the caller to sync."""
    mounts.look_up(path)  # another pod may have removed it
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not path or stat.S_ISDIR(os.stat(path).st_mode):
            return []
    parent = os.path.dirname(path)
    changed = _make_directories(parent)
    try:
        os.mkdir(path)
    except FileExistsError:
        mounts.reveal(path)
        if not os.path.isdir(path):
            raise
    return [*changed, parent]


def _erase(path: str, *, in_place: bool) -> None:
    def on_error(_call: object, _path: str, raised: Any) -> None:
        if in_place and outages.is_outage(raised[1]):  # or the rest would pass for removed
            raise raised[1]

    # What is in use (NFS keeps open files) stays in the scratch directory for the next committer.
    if os.path.isdir(path) and not os.path.islink(path):
        files = [f"{top}/{name}" for top, _, names in os.walk(path) for name in names]
        if len(files) > parallel.THREADS:  # on a network filesystem each takes a round trip
            with contextlib.suppress(OSError):
                parallel.each(os.unlink, files)
        shutil.rmtree(path, onerror=on_error)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


@contextlib.contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        cause = f"cannot {verb} {path}: {error.strerror or error}"
        if error.errno in _FULL:
            raise errors.StorageFullError(f"Storage is full: {cause}") from error
        if error.errno and outages.is_outage(error):  # without one, it is a signal handler's
            raise errors.StorageUnreachableError(f"Storage is unreachable: {cause}") from error
        if error.errno in _REFUSED and verb == "write":
            raise errors.StorageUnwritableError(
                f"Storage is not writable by user {os.geteuid()}: {cause}"
            ) from error
        raise errors.StorageError(f"Storage failed: {cause}") from error
