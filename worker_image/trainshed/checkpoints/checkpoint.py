"""The user's handle on a directory of files, with the surface of `ray.train.Checkpoint`."""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, NoReturn

from trainshed.checkpoints import arrow, local
from trainshed.checkpoints.filesystem import Filesystem, copy_tree, read_if_present
from trainshed.runtime import temporary

METADATA_FILE = ".metadata.json"


class Checkpoint:
    """A directory, local or in remote storage. Pickling it copies the reference, not the files.

    `path` is a local path or a URI, or a path on the given pyarrow `filesystem`.
    """

    def __init__(self, path: str | os.PathLike[str], filesystem: Any = None) -> None:
        if not os.fspath(path):
            raise ValueError("A checkpoint's path cannot be empty")
        self._files, self.path = arrow.locate(path, filesystem)
        # Copies of this object in other processes of the pod share one download.
        self._download_id = secrets.token_hex(16)

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        return cls(path)

    @property
    def filesystem(self) -> Any:
        """The pyarrow filesystem that `path` is on; None if pyarrow is not installed."""
        return self._files.arrow

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        """Copies the files into `path`, or into a temporary directory that stays and is shared."""
        if path is None:
            return self._download_to_keep(self._temporary_directory() + "_kept")
        directory = os.path.normpath(os.path.expanduser(path))
        self._download(directory)
        return directory

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """Yields a local directory to read: the checkpoint itself, or a download that then goes."""
        if (directory := self._reading_directory()) is None:
            # In a worker, this waits for a mount that is away. It also renews the mount's cache.
            self._files.list(self.path)
            yield self.path
            return
        with _locked(directory + ".lock"):
            self._download_once(directory)
            # Readers hold a shared lock, which the kernel drops if they are killed.
            reader = os.open(directory, os.O_RDONLY)
            fcntl.flock(reader, fcntl.LOCK_SH)
        try:
            yield directory
        finally:
            with _locked(directory + ".lock"):
                try:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(reader, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        local.LocalFilesystem().remove(directory)
                finally:
                    fcntl.flock(reader, fcntl.LOCK_UN)  # a forked child may share the descriptor
                    os.close(reader)

    def get_metadata(self) -> dict[str, Any]:
        data = read_if_present(self._files, f"{self.path}/{METADATA_FILE}")
        return {} if data is None else dict(json.loads(data))

    def set_metadata(self, metadata: dict[str, Any]) -> None:
        self._files.write(f"{self.path}/{METADATA_FILE}", json.dumps(metadata).encode())

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        self.set_metadata({**self.get_metadata(), **metadata})

    def __repr__(self) -> str:
        return f"Checkpoint({self._files.url(self.path)!r})"

    def __fspath__(self) -> NoReturn:
        raise TypeError("A Checkpoint is not a path: use its as_directory() or to_directory()")

    def _temporary_directory(self) -> str:
        return os.path.join(tempfile.gettempdir(), f"checkpoint_tmp_{self._download_id}")

    def _reading_directory(self) -> str | None:
        """None if it is read in place."""
        is_local = isinstance(self._files, local.LocalFilesystem)
        return None if is_local else self._temporary_directory()

    def _download(self, directory: str) -> None:
        copy_tree(self._files, self.path, local.LocalFilesystem(durable=False), directory)

    def _download_to_keep(self, directory: str) -> str:
        with _locked(directory + ".lock"):
            self._download_once(directory)
        return directory

    def _download_once(self, directory: str) -> None:
        if not os.path.isdir(directory):
            partial = temporary.note(directory + ".partial")
            try:
                self._download(partial)
                os.rename(partial, temporary.note(directory))
            finally:
                shutil.rmtree(partial, ignore_errors=True)


def files_of(checkpoint: Checkpoint) -> Filesystem:
    return checkpoint._files


def checkpoint_at(files: Filesystem, path: str) -> Checkpoint:
    checkpoint = Checkpoint(path)
    checkpoint._files, checkpoint.path = files, path
    return checkpoint


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    with open(temporary.note(path), "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
