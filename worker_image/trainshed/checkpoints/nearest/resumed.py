"""The checkpoint that an attempt resumes from."""

import atexit
import contextlib
import dataclasses
import json
import os
import pathlib
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from trainshed.checkpoints import local
from trainshed.checkpoints.checkpoint import METADATA_FILE, Checkpoint, checkpoint_at
from trainshed.checkpoints.filesystem import Filesystem
from trainshed.checkpoints.nearest import gathering
from trainshed.checkpoints.nearest.sums import Sums


@dataclasses.dataclass(frozen=True)
class Unstored:
    """What stands in for storage, while a checkpoint is on its way there."""

    directories: list[str]
    wait: Callable[[], object]
    may_wait: Callable[[], bool] = lambda: True  # not if it would be waiting for itself


class Resumed(Checkpoint):
    """Reads the pod's own copy where it can. Whatever needs storage waits until it is stored."""

    _sums: Sums = {}  # noqa: RUF012
    _hold: str | None = None
    _staging: str | None = None  # a directory that the held files can be linked into
    _unstored: Unstored | None = None

    @classmethod
    def at(cls, files: Filesystem, path: str, sums: Sums) -> "Resumed":
        resumed = cls(path)
        resumed._files, resumed.path, resumed._sums = files, path, sums
        return resumed

    def use_hold(self, hold: str, staging: str, unstored: Unstored | None) -> None:
        self._hold, self._staging, self._unstored = hold, staging, unstored
        if unstored:
            atexit.register(self._remove_staged, os.getpid())

    def await_storage(self) -> None:
        if (unstored := self._unstored) and unstored.may_wait():
            unstored.wait()
            self._unstored = None

    @property
    def path(self) -> str:
        self.await_storage()
        return self._path

    @path.setter
    def path(self, path: str) -> None:
        self._path = path

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        is_mounted = isinstance(self._files, local.LocalFilesystem)
        if is_mounted and (staged := self._reading_directory()):
            # It stands in for the checkpoint itself, which programs use after the block too.
            yield self._download_to_keep(staged)
        else:
            with super().as_directory() as directory:
                yield directory

    def get_metadata(self) -> dict[str, Any]:
        if not self._unstored:
            return super().get_metadata()
        if METADATA_FILE not in self._sums:
            return {}
        with self.as_directory() as directory:
            return dict(json.loads(pathlib.Path(directory, METADATA_FILE).read_bytes()))

    def __repr__(self) -> str:
        return f"Checkpoint({self._files.url(self._path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return checkpoint_at, (self._files, self.path), {"_download_id": self._download_id}

    @property
    def _staged(self) -> str:
        return f"{self._staging}/checkpoint_tmp_{self._download_id}"

    def _remove_staged(self, owner: int) -> None:
        if os.getpid() == owner:
            shutil.rmtree(self._staged, ignore_errors=True)

    def _reading_directory(self) -> str | None:
        plain = super()._reading_directory()
        if (plain or self._unstored) and self._hold and os.path.isdir(self._hold):
            with contextlib.suppress(OSError):
                os.makedirs(str(self._staging), exist_ok=True)
                return self._staged
        return plain

    def _download(self, directory: str) -> None:
        # A program may change its metadata in storage, which from then on has the true one.
        unstored = self._unstored
        wanted = {n: each for n, each in self._sums.items() if unstored or n != METADATA_FILE}
        link = os.path.dirname(directory) == self._staging
        had = gathering.from_hold(self._hold, wanted, directory, link=link) if self._hold else {}
        if unstored and had.keys() == wanted.keys():
            for name in ("", *unstored.directories):
                pathlib.Path(directory, name).mkdir(parents=True, exist_ok=True)
        else:
            wanted.pop(METADATA_FILE, None)
            gathering.from_storage(self._files, self.path, wanted, had, directory)
