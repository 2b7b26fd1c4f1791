"""What one pod has changed since its attempt began, as of moments at which that was whole."""

import dataclasses
import time
from collections.abc import Collection, Mapping
from typing import Any

from trainshed.workdir import levels, records, tree
from trainshed.workdir.exchange.timing import Timing
from trainshed.workdir.levels import Span
from trainshed.workdir.records import Change
from trainshed.workdir.tree import Entry, Tree

Version = tuple[str, Entry]  # a file's path, and what it is


@dataclasses.dataclass(frozen=True, kw_only=True)
class Save:
    """A journal at one moment. It begins with the unstored changes that its pod has inherited."""

    attempt: int
    rank: int  # of the pod, among `pods`
    pods: int
    time: float = 0.0
    span: Span = (0, 0)
    changes: dict[str, Change]

    @classmethod
    def decode(cls, fields: dict[str, Any]) -> "Save":
        return cls(changes=records.changes_of(fields.pop("changes")), **fields)

    def versions(self) -> set[Version]:
        return set(tree.only_files({path: c.entry for path, c in self.changes.items()}).items())


class Journal:
    def __init__(self, inherited: Save, state: Tree, unstored: Collection[str]) -> None:
        """`unstored` are the paths that some pod has yet to store for an earlier attempt."""
        self.latest = inherited, state  # one value, since other threads read it
        self.scanned = state
        self._unstored = unstored
        self._timing = Timing(state, time.monotonic())
        self._scanned_at = time.time()
        self._seen_at: dict[str, float] = {}  # directories that the latest scan did not find

    def note(self, scanned: Tree, span: Span, *, is_last: bool) -> bool:
        """Returns whether `latest` is how the directory stands now."""
        save, state = self.latest
        gone = (path for path, entry in self.scanned.items() if scanned.get(path) != entry)
        self._seen_at |= {p: self._scanned_at for p in gone if self.scanned[p] == tree.DIRECTORY}
        self.scanned, self._scanned_at = scanned, max(time.time(), self._scanned_at + 1e-6)
        chosen = scanned if is_last else self._timing.choose(state, scanned, time.monotonic())
        if chosen is None and not self._timing.is_at_rest:
            return False
        chosen = state if chosen is None else chosen
        if chosen != state or span != save.span:
            news = self._changes(state, chosen, gate=span[0])
            changes = save.changes | news if news else save.changes
            save = dataclasses.replace(save, time=self._scanned_at, span=span, changes=changes)
            self.latest, self._seen_at = (save, chosen), {}
            self._timing.note_saved(time.monotonic())
        return True

    def _changes(self, before: Tree, state: Tree, gate: int) -> dict[str, Change]:
        now, attempt, changed = (
            self._scanned_at,
            self.latest[0].attempt,
            tree.changed(before, state),
        )
        changes = {path: Change(now, entry.portable(), attempt) for path, entry in changed.items()}
        for path in before.keys() - state.keys():
            is_gated = gate or path in self._unstored
            changes[path] = Change(now, None, attempt, gate if is_gated else levels.NONE)
        for path in _swept(before, state, tree.only_files(changed).values()):
            changes[path] = changes[path]._replace(swept_at=self._seen_at.get(path, 0))
        return changes


def withheld(changes: Mapping[str, Change], level: float) -> set[str]:
    """The removals that must wait while `level` is the newest checkpoint that is whole."""

    def is_displaced(path: str) -> bool:
        above = (changes[parent].entry for parent in tree.parents(path) if parent in changes)
        return any(entry and entry != tree.DIRECTORY for entry in above)

    return {path for path, c in changes.items() if c.gate > level and not is_displaced(path)}


def _swept(before: Tree, state: Tree, new: Collection[Entry]) -> set[str]:
    """As on a shared disk, a directory that is removed takes other pods' older files along.

    Not if it was only renamed, which shows in files that have turned up elsewhere. Nor if it
    had none here: on a shared disk, the others' files would have made `rmdir` fail.
    """
    removed = [
        path for path in before if path not in state or before[path].kind != state[path].kind
    ]
    directories = {path for path in removed if before[path] == tree.DIRECTORY}
    arrived = {(entry.size, entry.mtime_ns) for entry in new}
    moved = (path for path in removed if (before[path].size, before[path].mtime_ns) in arrived)
    renamed = {parent for path in moved for parent in tree.parents(path)}
    files = (path for path in removed if before[path].kind == "file")
    swept = {parent for path in files for parent in tree.parents(path)} - renamed
    return {path for path in directories & swept if directories.isdisjoint(tree.parents(path))}
