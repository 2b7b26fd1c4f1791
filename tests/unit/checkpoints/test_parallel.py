"""Files move side by side, within a budget of memory, and in as few requests as can be."""

import collections
import contextlib
import random
import re
import socket
import threading

import pytest

from tests.support import s3
from trainshed.checkpoints import Checkpoint, Retention, Storage, arrow, filesystem, parallel
from trainshed.checkpoints.commit.run import Run


class Counting(s3.Link):
    """Notes the method and the path of each request."""

    def __init__(self, target):
        self.requests = []
        super().__init__(target)

    def _relay(self, client):
        def answer():
            with contextlib.suppress(OSError):
                while data := server.recv(1 << 20):
                    client.sendall(data)

        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as server:
            threading.Thread(target=answer, daemon=True).start()
            while data := client.recv(1 << 20):
                self.requests += re.findall(r"^([A-Z]+) (/\S*) HTTP/1", data.decode("latin-1"))
                server.sendall(data)

    def take(self, part):
        taken, self.requests = self.requests, []
        return collections.Counter(method for method, path in taken if part in path)


def test_small_files_take_few_requests(s3_server, tmp_path):
    files = {f"{number % 5}/file-{number}": str(number) for number in range(40)}
    for name, text in files.items():
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "source" / name).write_text(text)
    with contextlib.closing(Counting(s3_server)) as link:
        storage = Storage.at(link.server.uri("counted"), "run")
        stored = storage.upload(Checkpoint(tmp_path / "source"), Run(storage, Retention()).begin())
        assert link.take("file-") == {"PUT": 40}
        stored.to_directory(tmp_path / "copy")
        assert link.take("") == {"GET": 41, "HEAD": 40}  # pyarrow opens no file without a HEAD
        storage.files.remove(stored.path)
        assert link.take("").total() < 10
    assert {name: (tmp_path / "copy" / name).read_text() for name in files} == files


def test_a_reader_that_runs_ahead_can_seek_and_leaves_room_for_others(bucket, monkeypatch):
    monkeypatch.setattr(filesystem, "CHUNK_BYTES", 1000)
    data, room = random.Random(0).randbytes(20_500), len(arrow._read_ahead)
    bucket.files.write(path := f"{bucket.path}/file", data)
    with contextlib.closing(bucket.files.open(path)) as reader:
        assert reader.read(700) + reader.read(300) == data[:1000]
        assert b"".join(filesystem.chunks(reader)) == data
        reader.seek(5)
        assert reader.read(10) == data[5:15]
    assert len(arrow._read_ahead) == room


def test_small_items_go_together_and_a_large_one_alone():
    together, running, seen = threading.Barrier(3), set(), {}

    def work(size):
        running.add(size)
        if size < 10:
            together.wait(60)
        seen[size] = set(running)
        running.remove(size)

    large = parallel.BUDGET_BYTES
    parallel.each(work, [1, large, 2, large + 1, 3], lambda size: size)
    assert (seen[large], seen[large + 1], len(seen)) == ({large}, {large + 1}, 5)


def test_nothing_is_begun_after_an_error():
    begun = []

    def work(size):
        begun.append(size)
        raise ValueError(size)

    with pytest.raises(ValueError, match=r"^\d+$"):
        parallel.each(work, [parallel.BUDGET_BYTES] * 5, lambda size: size)
    assert len(begun) == 1
