"""The seam between the checkpoint logic and where the bytes are."""

import contextlib
import posixpath
from collections.abc import Iterator
from typing import Any, Literal, Protocol

from trainshed.checkpoints import parallel, retries

Kind = Literal["file", "directory"]

# What lies under a directory, by relative path: a file's size, or None for a directory.
Sizes = dict[str, int | None]

CHUNK_BYTES = 8 * 1024 * 1024


class Reader(Protocol):
    def read(self, size: int, /) -> bytes: ...
    def seek(self, offset: int, /) -> object: ...
    def close(self) -> None: ...


class Source(Protocol):
    def open(self, path: str, /) -> Reader: ...


class Filesystem(Protocol):
    """Failures are `StorageError`s, except that a missing file is a `FileNotFoundError`.

    Whatever a finished call changed is durable, and visible to every later call by anyone.
    """

    @property
    def fences(self) -> bool:
        """Whether removing a scratch directory stops all changes by those staged in it."""

    @property
    def arrow(self) -> Any:
        """The same filesystem as pyarrow's; None if pyarrow is not installed."""

    def staged_in(self, scratch: str) -> "Filesystem":
        """The same filesystem, keeping unfinished work in the directory `scratch`."""

    def url(self, path: str) -> str:
        """How to show `path` to a user."""

    def resolve(self, path: str) -> str:
        """The one spelling of `path`."""

    def kind(self, path: str) -> Kind | None: ...

    def list(self, path: str) -> dict[str, Kind]:
        """A directory's children; none if it is missing."""

    def walk(self, path: str) -> Sizes:
        """All that is under a directory, in as few requests as can be; none if it is missing."""

    def read(self, path: str) -> bytes: ...

    def open(self, path: str) -> Reader: ...

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        """Creates or replaces a file, and its parents. Readers see all of it or none.

        Unless it is `durable`, a power cut may leave it old or empty.
        """

    def copy_in(self, source: "Source", source_path: str, path: str) -> None:
        """Creates or replaces a file of any size, and its parents."""

    def make_directory(self, path: str) -> None: ...

    def remove(self, path: str) -> None:
        """Removes a file or a tree, if it is there."""

    def flush(self, path: str) -> None:
        """Makes durable a tree that was written behind this seam's back."""


def copy_tree(source: Filesystem, source_path: str, target: Filesystem, path: str) -> None:
    """Merges a directory into `path`, many files at a time. Files of equal name are replaced."""
    found = walk_directory(source, source_path)
    for name in empty_directories(found):
        target.make_directory(f"{path}/{name}".rstrip("/"))
    parallel.each(
        lambda name: target.copy_in(source, f"{source_path}/{name}", f"{path}/{name}"),
        (name for name, size in found.items() if size is not None),
        lambda name: found[name] or 0,
    )


def walk_directory(files: Filesystem, path: str) -> Sizes:
    found = files.walk(path)
    if not found and files.kind(path) != "directory":
        raise FileNotFoundError(f"{files.url(path)} is not a directory")
    return found


def empty_directories(found: Sizes) -> set[str]:
    """Files bring their own parents. The top directory is the empty string."""
    directories = {"", *(name for name, size in found.items() if size is None)}
    return directories - set(map(posixpath.dirname, found))


def chunks(reader: Reader) -> Iterator[bytes]:
    reader.seek(0)
    while chunk := reader.read(CHUNK_BYTES):
        yield chunk
        retries.note_movement()


def read_if_present(filesystem: Filesystem, path: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):
        return filesystem.read(path)
    return None
