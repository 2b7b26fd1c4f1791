"""One pod's saves in one attempt. After a kill, a later attempt finds all of a save or none.

1. The record names the new files as pending. They go to their places, and files that replace
   stored ones go to a staging directory.
2. The record is written again, with the changes. That commits the save.
3. What the program removed is removed, and the staged files are moved to their places. Until the
   record says that they are gone, the removed files are pending too.
"""

import dataclasses
import secrets
from collections.abc import Callable
from typing import Any

from trainshed.checkpoints import parallel
from trainshed.workdir import tree
from trainshed.workdir.exchange.journal import Save
from trainshed.workdir.mirror.capture import Snapshot
from trainshed.workdir.records import Change, Changes
from trainshed.workdir.store import Store
from trainshed.workdir.tree import Entry, Tree

_MOST_SPANS = 16


class Uploader:
    def __init__(
        self,
        store: Store,
        root: str,
        rank: int,
        held: Tree,
        check_cancelled: Callable[[], None],
        origin: str = "",
    ) -> None:
        """`held` is what storage holds already. An `origin` marks an earlier attempt's saves."""
        self._store = store
        self._root = root
        self.rank = rank
        self.epoch = store.fence.epoch
        self.opened: set[str] = set()
        self._writer = f"{self.epoch}-{rank}{origin}"
        self._check_cancelled = check_cancelled
        self._held = held
        self._record = Changes()
        self._sent: dict[str, tuple[Entry, str]] = {}  # not committed: each, and its staged name
        self._checksums: dict[str, int] = {}
        self._is_settled = True
        self._to_clear: dict[str, float] = {}  # directories, and how old others' files must be

    @property
    def has_uncommitted(self) -> bool:
        return bool(self._record.pending)

    def forget_sent(self) -> None:
        """A takeover that was cut short may have removed what was not committed."""
        self._sent = {}

    def send(self, before: Tree, state: Tree) -> Tree:
        """Step 1. Returns `state` with each file as it was read. No file is sent twice."""
        self.settle()
        files = tree.only_files(tree.changed(before, state))
        unsent = {p: e for p, e in files.items() if p not in self._sent or self._sent[p][0] != e}
        staged = {path for path in unsent if self._must_stage(path, before)}

        self.opened |= unsent.keys()

        def put(path: str) -> None:
            name = ""
            if path in staged:
                earlier = self._sent.get(path)
                name = (earlier and earlier[1]) or f"{self._writer}-{secrets.token_hex(16)}"
            self._sent[path] = tree.DIRECTORY, name  # equal to no file, until it is whole
            with snapshot.reading(path) as capture:
                source: Any = capture
                target = self._store.staged_path(name) if name else self._store.path(path)
                self._store.fence.files.copy_in(source, path, target)
                self._checksums[path] = capture.checksum()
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
            parallel.each(put, unsent, lambda path: unsent[path].size)
        return state | {path: self._sent[path][0] for path in files}

    def commit(self, before: Tree, state: Tree, save: Save, began: int) -> None:
        """Step 2, for the state that `send` returned."""
        changed, recorded = tree.changed(before, state), self._record.changes
        removed = [p for p in before if p not in state or before[p].kind != state[p].kind]
        files = tree.only_files(changed)
        earlier = [span for _, its in self._record.spans.values() for span in its]
        spans = [*dict.fromkeys([*earlier, save.span])][-_MOST_SPANS:]
        # All of the journal, so that no path of an older copy of it counts as newer.
        changes = {}
        for path, change in save.changes.items():
            entry, known = change.entry and state[path].portable(), recorded.get(path)
            checksum = self._checksums[path] if path in files else known and known.checksum
            is_file = entry and entry.kind == "file"
            changes[path] = change._replace(entry=entry, checksum=checksum if is_file else None)
        with self._store.fence.blamed():
            self._write(
                changes=recorded | changes,
                pending=[path for path in removed if before[path].kind == "file"],
                staged={path: name for path in files if (name := self._sent[path][1])},
                began=began,
                spans={str(save.rank): (save.attempt, spans)},
            )
        news = {path: change for path, change in changes.items() if recorded.get(path) != change}
        self._to_clear = _to_clear(news, {p for p in removed if before[p] == tree.DIRECTORY}, state)
        self._sent, self._checksums, self._is_settled = {}, {}, False
        gone = set(removed)
        self._held = {path: e for path, e in self._held.items() if path not in gone} | changed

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
            parallel.each(
                lambda path: store.promote(record.staged[path], path, self._held[path].size),
                record.staged,
                lambda path: self._held[path].size,
            )
        self._record.staged, self._is_settled = {}, True

    def keep_contested(self, log: Callable[[str], None]) -> None:
        """Put aside this pod's version of each file that another pod wrote otherwise."""
        own = tree.of_program({path: c.entry for path, c in self._record.changes.items()})
        others = self._store.read_changes(own_epoch=True) if own else {}
        contested = {
            path: own[path]
            for writer, record in others.items()
            for path, change in record.changes.items()
            if writer != self._writer and path in own and change.entry
            if change.entry.size != own[path].size
        }
        aside = f"{self._store.name}-rank-{self.rank}"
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
        above = (self._held.get(parent, tree.DIRECTORY) for parent in tree.parents(path))
        replaces = path in self._held or before.get(path) == tree.DIRECTORY
        blocked = any(entry != tree.DIRECTORY for entry in above)
        return replaces or blocked or self._store.has_directory(path)

    def _write(self, **fields: Any) -> None:
        record = dataclasses.replace(self._record, **fields, serial=self._record.serial + 1)
        self._store.write_changes(self._writer, record)
        self._record = record


def _to_clear(changes: dict[str, Change], removed: set[str], state: Tree) -> dict[str, float]:
    """The outermost of the `removed` directories, and all that take other pods' files along."""
    found = {path for path in removed if removed.isdisjoint(tree.parents(path))}
    for path, change in changes.items():
        above = (state.get(parent, tree.DIRECTORY) for parent in tree.parents(path))
        if change.swept_at and not change.entry and set(above) <= {tree.DIRECTORY}:
            found.add(path)
    return {
        path: changes[path].swept_at if path in changes else 0
        for path in sorted(found, reverse=True)
    }
