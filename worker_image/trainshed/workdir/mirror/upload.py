"""One pod's saves in one attempt. After a kill, a later attempt finds all of a save or none.

1. The record names the new files as pending. They go to their places, and files that replace
   stored ones go to a staging directory.
2. The record is written again, with the changes. That commits the save.
3. What the program removed is removed, and the staged files are moved to their places. Until the
   record says that they are gone, the removed files are pending too.
"""

import dataclasses
import time
import uuid
from collections.abc import Callable, Collection
from typing import Any

from trainshed.workdir import tree
from trainshed.workdir.mirror.capture import SMALL_BYTES, Snapshot
from trainshed.workdir.records import Change, Changes
from trainshed.workdir.store import Store, in_parallel
from trainshed.workdir.tree import Entry, Tree


class Uploader:
    def __init__(
        self, store: Store, root: str, rank: int, held: Tree, check_cancelled: Callable[[], None]
    ) -> None:
        """`held` is what storage holds already."""
        self._store = store
        self._root = root
        self._rank = rank
        self._writer = f"{store.fence.epoch}-{rank}"
        self._check_cancelled = check_cancelled
        self.held = held
        self._record = Changes()
        self._sent: dict[str, tuple[Entry, str]] = {}  # not committed: each, and its staged name
        self._seen_at: dict[str, float] = {}
        self._is_settled = True
        self._to_clear: dict[str, float] = {}  # directories, and how old others' files must be

    @property
    def has_saved(self) -> bool:
        return bool(self._record.changes)

    @property
    def has_uncommitted(self) -> bool:
        return bool(self._record.pending)

    def note_scan(self, scanned: Tree) -> None:
        now = time.time()
        self._seen_at |= {path: now for path, entry in scanned.items() if entry == tree.DIRECTORY}

    def send(self, before: Tree, state: Tree) -> Tree:
        """Step 1. Returns `state` with each file as it was read. No file is sent twice."""
        self.settle()
        files = tree.only_files(tree.changed(before, state))
        unsent = {p: e for p, e in files.items() if p not in self._sent or self._sent[p][0] != e}
        staged = {path for path in unsent if self._must_stage(path, before)}

        def put(path: str) -> None:
            name = ""
            if path in staged:
                earlier = self._sent.get(path)
                name = (earlier and earlier[1]) or f"{self._writer}-{uuid.uuid4().hex}"
            self._sent[path] = tree.DIRECTORY, name  # equal to no file, until it is whole
            with snapshot.reading(path) as capture:
                source: Any = capture
                target = self._store.staged_path(name) if name else self._store.path(path)
                self._store.fence.files.copy_in(source, path, target)
            self._sent[path] = capture.entry, name

        with (
            Snapshot(self._root, unsent, self._check_cancelled) as snapshot,
            self._store.fence.blamed(),
        ):
            self._store.fence.check()
            waste = set(self._record.pending) - files.keys()  # of a save that was overtaken
            self._store.remove(waste)
            self._sent = {path: sent for path, sent in self._sent.items() if path in files}
            pending = sorted({*self._record.pending, *unsent} - staged - waste)
            if pending != self._record.pending:
                self._write(pending=pending)
            in_parallel(put, (path for path in unsent if unsent[path].size <= SMALL_BYTES))
            for path in (path for path in unsent if unsent[path].size > SMALL_BYTES):
                put(path)  # its parts go in parallel, and take enough memory so
        return state | {path: self._sent[path][0] for path in files}

    def commit(self, before: Tree, state: Tree) -> None:
        """Step 2, for the state that `send` returned."""
        changed, now = tree.changed(before, state), time.time()
        removed = [p for p in before if p not in state or before[p].kind != state[p].kind]
        changes = {path: Change(now, None) for path in removed}
        changes |= {path: Change(now, entry.portable()) for path, entry in changed.items()}
        files = tree.only_files(changed)
        staged = {path: name for path in files if (name := self._sent[path][1])}
        doomed = [path for path in removed if before[path].kind == "file"]
        with self._store.fence.blamed():
            self._write(changes=self._record.changes | changes, pending=doomed, staged=staged)
        self._to_clear = self._directories_among(removed, before, files.values())
        self._sent, self._is_settled = {}, False
        gone = set(removed)
        self.held = {path: e for path, e in self.held.items() if path not in gone} | changed
        self._seen_at = {path: at for path, at in self._seen_at.items() if path in state}

    def settle(self) -> None:
        """Step 3. It may be repeated."""
        store, record = self._store, self._record
        if self._is_settled:
            return
        with store.fence.blamed():
            store.fence.check()  # or a later attempt may have read the records before the commit
            if record.pending:
                store.remove(record.pending)
                self._write(pending=[])
            for directory, seen_at in self._to_clear.items():
                if all(e.mtime_ns < seen_at * 1e9 for e in store.listing(directory).values()):
                    store.remove([directory])
            self._to_clear = {}
            in_parallel(
                lambda path: store.promote(record.staged[path], path, self.held[path].size),
                record.staged,
            )
        self._record.staged, self._is_settled = {}, True

    def keep_contested(self, log: Callable[[str], None]) -> None:
        """Put aside this pod's version of each file that another pod wrote otherwise."""
        own = tree.only_files({path: c.entry for path, c in self._record.changes.items()})
        others = self._store.read_changes(own_epoch=True) if own else {}
        contested = {
            path: own[path]
            for writer, record in others.items()
            for path, change in record.changes.items()
            if writer != self._writer and path in own and change.entry
            if change.entry.size != own[path].size
        }
        aside = f"{self._store.name}-rank-{self._rank}"
        with Snapshot(self._root, contested, self._check_cancelled) as snapshot:
            for path in contested:
                with snapshot.reading(path) as capture:
                    source: Any = capture
                    self._store.fence.files.copy_in(source, path, self._store.path(path, aside))
        if contested:
            names = ", ".join(map(tree.printable, sorted(contested)[: tree.MAX_PATHS_NAMED]))
            url = self._store.run.url(aside)
            log(f"another pod also wrote {names}; this pod's version is in {url}")

    def _must_stage(self, path: str, before: Tree) -> bool:
        """Whether writing it to its place would destroy, or run into, something that is stored."""
        above = (self.held.get(parent, tree.DIRECTORY) for parent in tree.parents(path))
        replaces = path in self.held or before.get(path) == tree.DIRECTORY
        blocked = any(entry != tree.DIRECTORY for entry in above)
        return replaces or blocked or self._store.has_directory(path)

    def _directories_among(
        self, removed: list[str], before: Tree, new: Collection[Entry]
    ) -> dict[str, float]:
        """As on a shared disk, one that is removed takes other pods' older files along.

        Not if it was only renamed, which shows in files that have turned up elsewhere. Nor if it
        had none here: on a shared disk, the others' files would have made `rmdir` fail.
        """
        directories = {path for path in removed if before[path] == tree.DIRECTORY}
        arrived = {(entry.size, entry.mtime_ns) for entry in new}
        moved = (path for path in removed if (before[path].size, before[path].mtime_ns) in arrived)
        renamed = {parent for path in moved for parent in tree.parents(path)}
        files = (path for path in removed if before[path].kind == "file")
        swept = {parent for path in files for parent in tree.parents(path)} - renamed
        return {
            path: self._seen_at.get(path, 0) if path in swept else 0
            for path in directories
            if directories.isdisjoint(tree.parents(path))
        }

    def _write(self, **fields: Any) -> None:
        record = dataclasses.replace(self._record, **fields, serial=self._record.serial + 1)
        self._store.write_changes(self._writer, record)
        self._record = record
