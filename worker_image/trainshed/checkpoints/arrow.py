"""Object stores and users' own filesystems, through pyarrow."""

import contextlib
import dataclasses
import functools
import os
import posixpath
import re
import secrets
import urllib.parse
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from trainshed.checkpoints import errors, local, mounts, outages, parallel
from trainshed.checkpoints.filesystem import Filesystem, Kind, Reader, Sizes, Source, chunks
from trainshed.checkpoints.retries import outlasts_outages

T = TypeVar("T")

RETRY_DELAYS_S = (0.5, 2.0, 6.0)  # on top of the retries of the store's own client

# pyarrow sends in the background, and queues all that it is given. This is eight of its parts.
_CHUNKS_IN_FLIGHT = 10
# Leave to fetch one chunk ahead of its reader. All readers of the process share these.
_read_ahead = [None] * 6

# Where directories are only prefixes: pyarrow's name, URI scheme.
_OBJECT_STORES = {"s3": "s3", "gcs": "gs", "abfs": "abfs"}
# With this a small file takes one request to S3, and not the three of a multipart upload.
_DELAYED_OPEN = "allow_delayed_open"
# Left alone, Google's client tries for 15 minutes before anyone hears of an outage.
_GCS_RETRY_LIMIT, GCS_RETRY_LIMIT_S = "retry_limit_seconds", 5
_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")
# pyarrow raises a bare OSError for nearly everything, so the text is all there is to go by.
_FULL = re.compile(r"No space left|[Qq]uota ?[Ee]xceeded|StorageFull|HTTP status 507")
_REFUSED = re.compile(
    r"ACCESS_DENIED|AccessDenied|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET"
    r"|ExpiredToken|PERMISSION_DENIED|UNAUTHENTICATED|HTTP status 40[13]|Permission denied"
    r"|Read-only file system|Bucket .* not found|ContainerNotFound|Azure Error: \[\w*\] 40[13]"
)


def locate(path: str | os.PathLike[str], filesystem: Any = None) -> tuple[Filesystem, str]:
    """Finds the filesystem for a path or URI, or wraps the given pyarrow filesystem."""
    path = os.fspath(path)
    if filesystem is not None:
        if _URI.match(path):
            raise ValueError(
                f"With a filesystem, give a path on it, not the URI {errors.redact_url(path)}"
            )
    elif path.startswith("file:///"):
        path = urllib.parse.unquote(path.removeprefix("file://"))
    elif _URI.match(path):
        filesystem, path = _from_uri(path)
    if filesystem is None or filesystem.type_name == "local":
        return local.LocalFilesystem(), os.path.abspath(os.path.expanduser(path))
    return ArrowFilesystem(filesystem), path.rstrip("/")


def locate_storage(path: str | os.PathLike[str], filesystem: Any = None) -> tuple[Filesystem, str]:
    """As `locate`, for a path that other pods use too."""
    files, path = locate(path, filesystem)
    if isinstance(files, local.LocalFilesystem):
        files = local.LocalFilesystem(is_bucket=mounts.is_bucket(path))
    return files, path


@outlasts_outages
def _from_uri(uri: str) -> tuple[Any, str]:
    try:
        import pyarrow.fs
    except ImportError:
        raise errors.StorageError(
            f"Storage at {errors.redact_url(uri)} needs pyarrow, which is not installed. "
            "Add it to the image, or use a mounted path."
        ) from None
    open_uri: Callable[[str], tuple[Any, str]] = pyarrow.fs.FileSystem.from_uri
    try:
        if uri.startswith("s3://") and _DELAYED_OPEN not in uri:
            with contextlib.suppress(ValueError):  # an older pyarrow does not know the option
                return open_uri(_with_option(uri, _DELAYED_OPEN, "true"))
        if uri.startswith(("gs://", "gcs://")) and _GCS_RETRY_LIMIT not in uri:
            return open_uri(_with_option(uri, _GCS_RETRY_LIMIT, GCS_RETRY_LIMIT_S))
        return open_uri(uri)
    except (OSError, ValueError, NotImplementedError) as error:
        # Not chained: pyarrow's message quotes the URI, credentials and all.
        reason = str(error).replace(uri, errors.redact_url(uri))
        raise _explain(OSError(reason), "open", errors.redact_url(uri)) from None


def _with_option(uri: str, name: str, value: object) -> str:
    return f"{uri}{'&' if '?' in uri else '?'}{name}={value}"


@dataclasses.dataclass(frozen=True)
class ArrowFilesystem:
    arrow: Any
    scratch: str | None = None

    @property
    def fences(self) -> bool:
        return False

    def staged_in(self, scratch: str) -> "ArrowFilesystem":
        return dataclasses.replace(self, scratch=scratch)

    def url(self, path: str) -> str:
        scheme = _OBJECT_STORES.get(self.arrow.type_name)
        return f"{scheme}://{path}" if scheme else path

    def resolve(self, path: str) -> str:
        return posixpath.normpath(path)

    def kind(self, path: str) -> Kind | None:
        return _kind(self.retried("read", path, lambda: self.arrow.get_file_info(path)))

    def list(self, path: str) -> dict[str, Kind]:
        import pyarrow.fs

        selector = pyarrow.fs.FileSelector(path, allow_not_found=True)
        children = self.retried("read", path, lambda: self.arrow.get_file_info(selector))
        return {child.base_name: kind for child in children if (kind := _kind(child))}

    def walk(self, path: str) -> Sizes:
        import pyarrow.fs

        selector = pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=True)
        found: Sizes = {}
        for info in self.retried("read", path, lambda: self.arrow.get_file_info(selector)):
            name = posixpath.relpath(f"/{info.path}", f"/{path}")
            is_outside = name.partition("/")[0] == ".."
            # An object's key may hold `..`, and must not lead a download out of its directory.
            if is_outside and not info.path.startswith(f"{path}/"):
                raise errors.StorageError(
                    f"Cannot read {self.url(path)}: its filesystem lists {info.path} in it. "
                    "Give the path as the filesystem spells it, such as an absolute one."
                )
            if _kind(info) and name != "." and not is_outside:
                found[name] = (info.size or 0) if info.is_file else None
        return found

    def read(self, path: str) -> bytes:
        with contextlib.closing(self.open(path)) as reader:
            return b"".join(chunks(reader))

    def open(self, path: str) -> Reader:
        return _RetryingReader(self, path)

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        appears_whole = self._type in ("s3", "gcs") or (self._type == "abfs" and not data)
        put = self._stream if appears_whole else self._stage
        try:
            self.retried("write", path, lambda: put(path, [data]))
        except FileNotFoundError as error:
            # An object needs no directory. A staged one may have been swept by a successor.
            if not appears_whole:
                raise
            raise errors.StorageUnwritableError(
                f"Storage is not writable: there is no bucket {path.partition('/')[0]!r} for "
                f"{self.url(path)} ({error})"
            ) from None

    def copy_in(self, source: Source, source_path: str, path: str) -> None:
        put = self._stage if self._type == "abfs" else self._stream

        def copy() -> None:
            # Opened for each try: a handle does not outlive an outage of the source's mount.
            with contextlib.closing(source.open(source_path)) as reader:
                put(path, chunks(reader))

        self.retried("write", path, copy)

    def make_directory(self, path: str) -> None:
        self.retried("write", path, lambda: self.arrow.create_dir(path))

    def remove(self, path: str) -> None:
        if kind := self.kind(path):
            delete = self.arrow.delete_dir if kind == "directory" else self.arrow.delete_file
            with contextlib.suppress(FileNotFoundError):
                self.retried("write", path, lambda: delete(path))

    def flush(self, path: str) -> None:
        """Nothing to do: a closed stream is as durable as pyarrow can make it."""

    @outlasts_outages
    def retried(self, verb: str, path: str, operation: Callable[[], T]) -> T:
        """Runs an idempotent operation, again if it fails in a way that may pass."""
        delays = list(RETRY_DELAYS_S)
        while True:
            try:
                return operation()
            except (FileNotFoundError, errors.StorageError):
                raise
            except Exception as error:  # a filesystem written in Python raises what it likes
                explained = _explain(error, verb, self.url(path))
                if not delays or not isinstance(explained, errors.StorageUnreachableError):
                    raise explained from None
            outages.pause(delays.pop(0))

    @property
    def _type(self) -> str:
        return str(getattr(self.arrow, "base_fs", self.arrow).type_name)

    def _stage(self, path: str, parts: Iterable[bytes]) -> None:
        """For where opening a stream empties the file at once, as it does on Azure."""
        temporary = f"{self.scratch or posixpath.dirname(path)}/.tmp-{secrets.token_hex(16)}"
        try:
            self._stream(temporary, parts)
            if self._type != "abfs":
                self.arrow.create_dir(posixpath.dirname(path))
                self.arrow.move(temporary, path)
                return
            self.arrow.copy_file(temporary, path)  # only some accounts can move a blob
        except Exception:
            with contextlib.suppress(Exception):
                self.arrow.delete_file(temporary)
            raise
        with contextlib.suppress(FileNotFoundError):  # a successor has swept it
            self.arrow.delete_file(temporary)

    def _stream(self, path: str, parts: Iterable[bytes]) -> None:
        if self._type not in _OBJECT_STORES:
            self.arrow.create_dir(posixpath.dirname(path))
        # By default pyarrow would compress a file named *.gz a second time.
        with self.arrow.open_output_stream(path, compression=None) as stream:
            for count, part in enumerate(parts, 1):
                stream.write(part)
                if count % _CHUNKS_IN_FLIGHT == 0:
                    stream.flush()


class _RetryingReader:
    """Fetches several chunks at a time, each with its own retries, so it never starts over."""

    def __init__(self, filesystem: ArrowFilesystem, path: str) -> None:
        self._filesystem = filesystem
        self._path = path
        self._offset = 0
        self._ahead: dict[tuple[int, int], parallel.Task[bytes]] = {}  # by offset and size
        self._file = filesystem.retried(
            "read", path, lambda: filesystem.arrow.open_input_file(path)
        )
        self.size: int = filesystem.retried("read", path, self._file.size)

    def read(self, size: int, /) -> bytes:
        offset = self._offset
        if offset >= self.size or not size:
            return b""
        if (offset, size) not in self._ahead:
            self._forget()
        # A file of a filesystem that is written in Python has one position for all threads.
        if self._filesystem._type in _OBJECT_STORES:
            self._look_ahead(max(self._ahead, default=(offset, size))[0] + size, size)
        if task := self._ahead.pop((offset, size), None):
            try:
                data = task.result()
            finally:
                _read_ahead.append(None)
        else:
            data = self._fetch(offset, size)
        self._offset += len(data)
        return data

    def seek(self, offset: int, /) -> None:
        self._offset = offset

    def close(self) -> None:
        self._forget()
        self._file = None  # it closes when the last fetch lets go of it

    def _look_ahead(self, start: int, size: int) -> None:
        for offset in range(start, self.size, size):
            try:
                _read_ahead.pop()
            except IndexError:
                return
            self._ahead[offset, size] = parallel.Task(functools.partial(self._fetch, offset, size))

    def _forget(self) -> None:
        _read_ahead.extend([None] * len(self._ahead))
        self._ahead.clear()

    def _fetch(self, offset: int, size: int) -> bytes:
        file, size = self._file, min(size, self.size - offset)
        data: bytes = self._filesystem.retried(
            "read", self._path, lambda: file.read_at(size, offset)
        )
        if len(data) != size:
            raise errors.StorageError(
                f"Storage failed: {self._filesystem.url(self._path)} ends after "
                f"{offset + len(data)} of its {self.size} bytes"
            )
        return data


def _kind(info: Any) -> Kind | None:
    kinds: dict[str, Kind] = {"File": "file", "Directory": "directory"}
    return kinds.get(info.type.name)


def _explain(error: Exception, verb: str, url: str) -> errors.StorageError:
    text = str(error)
    cause = f"cannot {verb} {url}: {text or type(error).__name__}"
    if _FULL.search(text):
        return errors.StorageFullError(f"Storage is full: {cause}")
    if isinstance(error, PermissionError) or _REFUSED.search(text):
        return errors.StorageUnwritableError(
            f"Storage is not writable (check the bucket and the credentials): {cause}"
        )
    if outages.is_outage(error) or outages.is_outage(OSError(text)):
        return errors.StorageUnreachableError(f"Storage is unreachable: {cause}")
    return errors.StorageError(f"Storage failed: {cause}")
