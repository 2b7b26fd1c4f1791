"""Answers the client's requests from standard input, several at a time, and in their order."""

import concurrent.futures
import contextlib
import functools
import os
import pathlib
import queue
import sys
import threading
from typing import Any

from trainshed.access import listing, wire
from trainshed.access.wire import Message
from trainshed.checkpoints import arrow, parallel
from trainshed.checkpoints.filesystem import Filesystem
from trainshed.protocol import redaction

Answers = queue.Queue[concurrent.futures.Future[Message] | None]

_SIGN_OF_LIFE_S = 5.0


class Operations:
    """Paths are relative to the storage path, except for the `source` of a listed item."""

    def __init__(self, storage_path: str) -> None:
        self._storage_path = storage_path

    @functools.cached_property
    def _located(self) -> tuple[Filesystem, str]:
        return arrow.locate_storage(self._storage_path)

    def list(self, body: bytes, path: str) -> Message:
        files, root = self._located
        return Message({"names": sorted(files.list(f"{root}/{path}"))})

    def missing(self, body: bytes, path: str, names: Any) -> Message:
        """The positions of those of `names` that a directory lacks."""
        files, root = self._located
        present = files.list(f"{root}/{path}")
        return Message({"missing": [i for i, name in enumerate(names) if name not in present]})

    def read(self, body: bytes, path: str) -> Message:
        files, root = self._located
        return Message({}, files.read(f"{root}/{path}"))

    def write(self, body: bytes, path: str) -> Message:
        files, root = self._located
        files.write(f"{root}/{path}", body)
        return Message({})

    def scan(self, body: bytes, path: str, run: str | None = None) -> Message:
        if run is None:
            return Message({"items": listing.on_disk(path)})
        return Message({"items": listing.in_run(self._storage_path, run, path)})

    def fetch(self, body: bytes, source: str, offset: int, size: int) -> Message:
        """With the file's `version`, by which the client sees that it has been replaced."""
        with contextlib.closing(self._located[0].open(source)) as reader:
            reader.seek(offset)
            data, version = reader.read(size), [0, 0, getattr(reader, "size", 0)]
            if hasattr(reader, "fileno"):
                found = os.fstat(reader.fileno())
                version = [found.st_ino, found.st_mtime_ns, found.st_size]
        return Message({"version": version}, data)

    def answer(self, request: Message) -> Message:
        try:
            operation = getattr(self, request.fields.pop("operation"))
            answer: Message = operation(request.body, **request.fields)
        except (FileNotFoundError, NotADirectoryError):
            return Message({"error": "not found", "is_missing": True})
        except Exception as error:
            return Message({"error": redaction.without_credentials(str(error) or repr(error))})
        return answer


def main(storage_path: str, busy_file: str) -> None:
    """`busy_file` is touched for as long as there is work. A storage pod ends when it is not."""
    operations, answers = Operations(storage_path), Answers(2 * parallel.THREADS)
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get between the answers
    writer = threading.Thread(target=_write, args=(answers, output, busy_file), daemon=True)
    writer.start()
    with concurrent.futures.ThreadPoolExecutor(parallel.THREADS) as pool:
        with contextlib.suppress(EOFError):
            while True:
                answers.put(pool.submit(operations.answer, wire.read(_read_exactly)))
        answers.put(None)
        writer.join()


def _read_exactly(size: int) -> bytes:
    if len(data := sys.stdin.buffer.read(size)) < size:
        raise EOFError
    return data


def _write(answers: Answers, output: Any, busy_file: str) -> None:
    try:
        while answer := answers.get():
            while True:
                if busy_file:
                    pathlib.Path(busy_file).touch()
                if concurrent.futures.wait([answer], _SIGN_OF_LIFE_S).done:
                    break
            output.write(answer.result().encode())
            output.flush()
    except OSError:  # the client has gone
        os._exit(1)
