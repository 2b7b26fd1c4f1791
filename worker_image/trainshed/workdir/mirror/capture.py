"""Holds files as they are at one moment, while the program goes on and may change them."""

import contextlib
import io
import os
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from trainshed.workdir.tree import SMALL_BYTES, Entry, Tree

_MEMORY_BYTES = 32 << 20
_MOST_OPEN = 512
_TAIL_BYTES = 64 << 10


class OvertakenError(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} changed while it was being saved")


class Capture:
    """One file's bytes. An open file survives being removed or replaced, but not rewritten."""

    def __init__(self, path: str, check_cancelled: Callable[[], None]) -> None:
        self._file: BinaryIO = open(path, "rb", buffering=0)  # noqa: SIM115
        self._check_cancelled = check_cancelled
        self._offset = self._summed = self._checksum = 0
        self.entry = Entry.of_file(os.fstat(self._file.fileno()))
        self._tail = self._read_tail()

    def load(self) -> None:
        """Take it into memory, where nothing can change it."""
        data = self.read(self.entry.size)
        self.check()
        self._file.close()
        self._file = io.BytesIO(data)

    def check(self) -> None:
        """Raises unless all that was read is of one version. A log may have grown meanwhile."""
        if isinstance(self._file, io.BytesIO):
            return
        now = os.fstat(self._file.fileno())
        if (now.st_size, now.st_mtime_ns) == (self.entry.size, self.entry.mtime_ns):
            return
        if now.st_size <= self.entry.size or self._read_tail() != self._tail:
            raise OvertakenError(self._file.name)

    def checksum(self) -> int:
        """Of the bytes that were read, at no further cost if they were read in order."""
        self._offset = self._summed
        while self.read(_TAIL_BYTES):
            pass
        return self._checksum

    def release(self) -> None:
        self._file.close()

    # It is its own source and reader for `Filesystem.copy_in`.

    def open(self, path: str) -> "Capture":
        self._offset = 0
        return self

    def read(self, size: int, /) -> bytes:
        self._check_cancelled()
        self._file.seek(self._offset)
        data = self._file.read(min(size, self.entry.size - self._offset))
        if self._offset == self._summed:
            self._summed += len(data)
            self._checksum = zlib.crc32(data, self._checksum)
        self._offset += len(data)
        return data

    def seek(self, offset: int, /) -> None:
        self._offset = offset

    def close(self) -> None:
        pass

    def _read_tail(self) -> bytes:
        size = min(self.entry.size, _TAIL_BYTES)
        return os.pread(self._file.fileno(), size, self.entry.size - size)


class Snapshot:
    """Takes hold of the newest files at once: they are the likeliest to change again."""

    def __init__(self, root: str, files: Tree, check_cancelled: Callable[[], None]) -> None:
        self._root = root
        self._check_cancelled = check_cancelled
        self._files = files
        self._held: dict[str, Capture] = {}

    def __enter__(self) -> "Snapshot":
        room = _MEMORY_BYTES
        newest = sorted(self._files, key=lambda path: -self._files[path].mtime_ns)
        with contextlib.ExitStack() as undo:
            undo.push(self)
            for path in newest[:_MOST_OPEN]:
                capture = self._held[path] = self._capture(path)
                if capture.entry.size <= min(room, SMALL_BYTES):
                    room -= capture.entry.size
                    capture.load()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for capture in self._held.values():
            capture.release()

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[Capture]:
        capture = self._held.get(path) or self._capture(path)
        try:
            yield capture
            capture.check()
        finally:
            capture.release()

    def _capture(self, path: str) -> Capture:
        try:
            capture = Capture(os.path.join(self._root, path), self._check_cancelled)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise OvertakenError(path) from None
        if self._files[path].size and not capture.entry.size:  # it has just been opened anew
            capture.release()
            raise OvertakenError(path)
        return capture
