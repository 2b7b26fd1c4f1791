"""The sizes and checksums by which a checkpoint's files are known."""

import dataclasses
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from trainshed.checkpoints.filesystem import Reader, Source

Sum = tuple[int, int | None]  # the size, and the CRC-32 if it has been taken
Sums = dict[str, Sum]  # by relative path

_BLOCK_BYTES = 1024 * 1024  # stays in the processor's cache between the read and the sum


def of_file(path: str) -> Sum:
    size = crc = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return size, crc


def matches(found: Sum, wanted: Sum) -> bool:
    return found[0] == wanted[0] and wanted[1] in (None, found[1])


def agreed(of_ranks: Iterable[Sums]) -> Sums:
    """Leaves out a file that ranks wrote differently, since any of them may have come last."""
    merged: Sums = {}
    contested = set()
    for sums in of_ranks:
        contested |= {name for name, own in sums.items() if merged.setdefault(name, own) != own}
    return {name: each for name, each in merged.items() if name not in contested}


def from_json(data: dict[str, Any]) -> Sums:
    return {checked(name): (int(size), crc) for name, (size, crc) in data.items()}


def checked(name: str) -> str:
    if {"", ".."} & set(name.split("/")):
        raise ValueError(f"{name!r} leads out of its checkpoint")
    return name


@dataclasses.dataclass(frozen=True)
class Summing:
    """A source that takes the sum of each file as its bytes pass."""

    source: Source
    on_end: Callable[[str, Sum], object]  # if it raises, so does the last read

    def open(self, path: str) -> Reader:
        return _Reader(self.source.open(path), lambda found: self.on_end(path, found))


class _Reader:
    def __init__(self, reader: Reader, on_end: Callable[[Sum], object]) -> None:
        self._reader = reader
        self._on_end = on_end
        self._size = self._crc = 0

    def read(self, size: int, /) -> bytes:
        if data := self._reader.read(size):
            self._size, self._crc = self._size + len(data), zlib.crc32(data, self._crc)
        else:
            self._on_end((self._size, self._crc))
        return data

    def seek(self, offset: int, /) -> None:
        assert offset == 0
        self._reader.seek(0)
        self._size = self._crc = 0

    def close(self) -> None:
        self._reader.close()
