"""A working directory's place in its run: plain files, and the records beside them."""

import os
import time
import urllib.parse
from collections.abc import Iterable

from trainshed.checkpoints import Storage, epochs, layout, local, parallel
from trainshed.checkpoints.arrow import ArrowFilesystem
from trainshed.checkpoints.filesystem import read_if_present
from trainshed.protocol.job import WORK_DIR, Job
from trainshed.workdir import records, tree
from trainshed.workdir.records import Changes, Index
from trainshed.workdir.tree import Entry, Tree

SIGHT_TIMEOUT_S = 10.0  # a network filesystem may cache a directory for a while
_LARGEST_COPY = 4 << 30  # S3 copies no object over 5 GB in one request


class Store:
    """Claims fence the directory as they do a run's checkpoints, but apart from those."""

    def __init__(self, job: Job, name: str = WORK_DIR) -> None:
        assert job.storage_path
        self.run = Storage.at(job.storage_path, job.run)
        self.name = name
        self._root = f"{self.run.path}/{layout.PRIVATE}/{name}"
        self.fence = epochs.Fence(self.run.files, self._root, epoch="")

    def claim(self, claimant: epochs.Claimant) -> None:
        self.fence = epochs.claim(self.run.files, self._root, claimant)

    def find_claim(self, claimant: epochs.Claimant) -> bool:
        """Act under the claim that another pod has made, if it is the highest."""
        highest = max(self.run.files.list(f"{self._root}/{layout.CLAIMS}"), default="")
        if found := highest.endswith(claimant.token):
            self.fence = epochs.Fence.of(self.run.files, self._root, highest)
        return found

    def await_claim(self, claimant: epochs.Claimant) -> None:
        deadline = time.monotonic() + SIGHT_TIMEOUT_S
        while not self.find_claim(claimant):
            if time.monotonic() > deadline:
                raise epochs.unshared(self.run.files, self.run.path)
            time.sleep(0.2)

    def look_for_index(self) -> None:
        """Before rank 0's pod writes it, so that cached listings cannot pass `check_sight`."""
        if local.is_mounted_bucket(self.run.files):
            self._names("indexes")

    def check_sight(self) -> None:
        """Once rank 0's pod has written this epoch's index. Claims rely on fresh listings."""
        own = f"{self.fence.epoch}.json"
        if local.is_mounted_bucket(self.run.files) and own not in self._names("indexes"):
            self.fence.check()
            raise epochs.unshared(self.run.files, self.run.path)

    def urls(self) -> tuple[str, str]:
        """The run's and the directory's, for users."""
        return self.run.url(), self.run.url(self.name)

    def path(self, relative: str, directory: str | None = None) -> str:
        return f"{self.run.path}/{directory or self.name}/{key(relative)}".rstrip("/")

    def has_directory(self, relative: str) -> bool:
        """Mounted storage may have one that no record knows, such as an empty one after a kill."""
        mounted = not isinstance(self.run.files, ArrowFilesystem)
        return mounted and self.run.files.kind(self.path(relative)) == "directory"

    def staged_path(self, name: str) -> str:
        return self.fence.path(f"staged/{name}")

    def staged_names(self) -> set[str]:
        return set(self._names("staged"))

    def remove(self, paths: Iterable[str]) -> None:
        parallel.each(self.fence.files.remove, map(self.path, paths))

    def latest_index(self) -> Index:
        found = map(self._index, sorted(self._names("indexes"), reverse=True))
        return next(filter(None, found), Index())

    def indexed_epoch(self) -> str:
        """That of the latest index."""
        names = sorted(self._names("indexes"), reverse=True)
        return next(filter(self._index, names), "").removesuffix(".json")

    def own_index(self) -> Index | None:
        name = f"{self.fence.epoch}.json"
        return self._index(name) if name in self._names("indexes") else None

    def write_index(self, index: Index) -> None:
        """It takes the place of every earlier record."""
        own = f"{self.fence.epoch}.json"
        self.fence.files.write(self.fence.path(f"indexes/{own}"), records.encode(index))
        self.fence.check()
        for name in self._names("indexes"):
            if name < own:
                self.fence.files.remove(self.fence.path(f"indexes/{name}"))

    def read_changes(self, *, own_epoch: bool) -> dict[str, Changes]:
        """By writer: this epoch's, or else those that no index holds yet."""
        oldest = self.fence.epoch if own_epoch else self.indexed_epoch()
        names = [n for n in self._names("changes") if n >= oldest]
        found: dict[str, Changes] = {}
        read: dict[str, bytes | None] = {}
        parallel.each(lambda name: read.update({name: self._read_changes(name)}), names)
        for name, data in sorted(read.items()):
            writer = name.partition(".")[0]
            record = records.decode_changes(data or b"")
            if record and (writer not in found or record.serial > found[writer].serial):
                found[writer] = record
        return found

    def write_changes(self, writer: str, record: Changes) -> None:
        """To each of two files in turn, so that a kill leaves one of them whole."""
        path = self.fence.path(f"changes/{writer}.{record.serial % 2}.json")
        self.fence.files.write(path, records.encode(record))

    def forget_changes(self) -> None:
        for directory in ("changes", "staged"):
            names = [name for name in self._names(directory) if name < self.fence.epoch]
            paths = [self.fence.path(f"{directory}/{name}") for name in names]
            parallel.each(self.fence.files.remove, paths)

    def listing(self, directory: str = "") -> Tree:
        """The files under `directory`, by their keys."""
        files, top = self.run.files, self.path(directory)
        prefix = f"{key(directory)}/" if directory else ""
        if not isinstance(files, ArrowFilesystem):
            if files.kind(top) is None:  # unlike a scan, this gets past a bucket's cache
                return {}
            tree.refresh(top)
            found = tree.only_files(tree.Scope(top).scan())
            return {prefix + path: entry.portable() for path, entry in found.items()}
        import pyarrow.fs

        selector = pyarrow.fs.FileSelector(top, allow_not_found=True, recursive=True)
        return {
            path: Entry("file", info.size, info.mtime_ns or 0, 0o644)
            for info in files.retried("read", top, lambda: files.arrow.get_file_info(selector))
            if info.is_file and records.is_safe(path := prefix + info.path[len(top) + 1 :])
        }

    def links(self) -> Tree:
        """Those that a program made while it worked in a mounted bucket itself."""
        if not local.is_mounted_bucket(self.run.files):
            return {}
        found = tree.Scope(self.path("")).scan()
        return {path: entry for path, entry in found.items() if entry.kind == "link"}

    def promote(self, staged: str, relative: str, size: int) -> None:
        """Move a committed file to its place, unless that has been done."""
        files, source, target = self.fence.files, self.staged_path(staged), self.path(relative)
        if files.kind(source) is None:
            return
        if not isinstance(files, ArrowFilesystem):
            above = map(self.path, sorted(tree.parents(relative)))
            in_the_way = [path for path in above if files.kind(path) == "file"]
            for path in [target] if files.kind(target) == "directory" else in_the_way:
                files.remove(path)
            files.copy_in(files, source, target)  # by a link
        elif size <= _LARGEST_COPY:
            files.retried("write", target, lambda: files.arrow.copy_file(source, target))
        else:
            files.copy_in(files, source, target)
        files.remove(source)

    def _names(self, directory: str) -> list[str]:
        return list(self.run.files.list(self.fence.path(directory)))

    def _index(self, name: str) -> Index | None:
        data = read_if_present(self.run.files, self.fence.path(f"indexes/{name}"))
        return records.decode_index(data or b"")

    def _read_changes(self, name: str) -> bytes | None:
        return read_if_present(self.run.files, self.fence.path(f"changes/{name}"))


def key(path: str) -> str:
    """A file's name in storage. Object stores take only printable UTF-8."""
    if path.isprintable():
        return path
    return "".join(c if c.isprintable() else urllib.parse.quote(os.fsencode(c)) for c in path)
