"""Reads a snapshot from storage, and checks all that it reads."""

import bisect
import collections
import contextlib
import functools
import itertools
from collections.abc import Collection, Iterator

from trainshed import errors
from trainshed.checkpoints import StorageError, arrow, parallel
from trainshed.code import snapshot
from trainshed.protocol.job import Job

_READ_AHEAD = 16  # chunks


class Stored:
    def __init__(self, storage_path: str, name: str) -> None:
        self._files, self._root = arrow.locate_storage(storage_path)
        data = self._read(snapshot.MANIFESTS, name, snapshot.MAX_MANIFEST_BYTES)
        try:
            manifest = snapshot.Manifest.decode(data)
        except ValueError as error:
            raise errors.PermanentError("CodeInvalid", f"cannot use its code: {error}") from None
        self.entries, self._chunks = manifest.entries, manifest.chunks
        self._chunk_starts = [0, *itertools.accumulate(chunk.size for chunk in self._chunks)]
        ends = itertools.accumulate(entry.size for entry in self.entries.values())
        self._ends = dict(zip(self.entries, ends, strict=True))

    def contents(self, paths: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        """The bytes of those files. Each must be read to its end before the next."""
        pieces = {path: self._pieces(path) for path in self.entries if path in paths}
        needed = dict.fromkeys(index for its in pieces.values() for index, _ in its)
        fetched, held = self._fetch(list(needed)), (-1, b"")

        def read(path: str) -> Iterator[bytes]:
            nonlocal held
            for index, part in pieces[path]:
                while held[0] != index:
                    held = next(fetched)
                yield held[1][part]

        return ((path, read(path)) for path in pieces)

    def _pieces(self, path: str) -> list[tuple[int, slice]]:
        starts, end = self._chunk_starts, self._ends[path]
        if (start := end - self.entries[path].size) == end:
            return []
        indexes = range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, end))
        return [(i, slice(max(start - starts[i], 0), end - starts[i])) for i in indexes]

    def _fetch(self, indexes: list[int]) -> Iterator[tuple[int, bytes]]:
        tasks = (parallel.Task(functools.partial(self._read_chunk, index)) for index in indexes)
        ahead = collections.deque(itertools.islice(tasks, _READ_AHEAD))
        for index in indexes:
            ahead.extend(itertools.islice(tasks, 1))
            yield index, ahead.popleft().result()

    def _read_chunk(self, index: int) -> bytes:
        name, size = self._chunks[index]
        if len(data := self._read(snapshot.CHUNKS, name, snapshot.CHUNK_BYTES)) != size:
            raise errors.PermanentError("CodeInvalid", "cannot use its code: a chunk's size is off")
        return data

    def _read(self, directory: str, name: str, most: int) -> bytes:
        path = f"{self._root}/{directory}/{name}"
        try:
            with contextlib.closing(self._files.open(path)) as reader:
                data = reader.read(most + 1)
        except FileNotFoundError:
            summary = f"cannot find its code: {self._files.url(path)} is missing. Submit it again"
            raise errors.PermanentError("CodeMissing", summary) from None
        if snapshot.name_of(data) != name:
            with contextlib.suppress(StorageError):  # or the next `submit` would not send it
                self._files.remove(path)
            summary = f"cannot use its code: {self._files.url(path)} was damaged. Submit it again"
            raise errors.PermanentError("CodeInvalid", summary)
        return data


def of_job(job: Job) -> Stored:
    if not (job.storage_path and job.snapshot):
        summary = "cannot find its code: code.snapshot is in storage, and the job has none"
        raise errors.PermanentError("CodeMissing", summary)
    return Stored(job.storage_path, job.snapshot)
