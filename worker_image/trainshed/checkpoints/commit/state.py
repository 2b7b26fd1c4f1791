"""A run's state, and the changes that records make to it. Pure.

A change says what happened, evictions included, so replaying it needs no retention policy.
"""

import bisect
import collections
import dataclasses
import enum
from collections.abc import Container, Iterable
from typing import Any

from trainshed.checkpoints import layout
from trainshed.checkpoints.nearest import sums
from trainshed.checkpoints.retention import Entry, Retention, Status


class Loose(str, enum.Enum):
    """Why the run owns a directory that holds no committed checkpoint."""

    UPLOADING = "uploading"
    GARBAGE = "garbage"  # to be removed; then its name is free
    ABANDONED = "abandoned"  # to be removed, but someone may yet write or delete there


@dataclasses.dataclass(frozen=True)
class Contents:
    """What a checkpoint's files were when they were uploaded."""

    serial: int
    hold: str  # the name under which pods may hold it
    files: sums.Sums


@dataclasses.dataclass(frozen=True, kw_only=True)
class Change:
    drop: list[int] = dataclasses.field(default_factory=list)  # serials
    put: list[Entry] = dataclasses.field(default_factory=list)  # new, or replacing their serial
    loose: dict[str, Loose | None] = dataclasses.field(default_factory=dict)  # None forgets
    report_count: int = 0  # never lowers the count
    contents: Contents | None = None  # of the latest; a reader may ignore it

    def to_json(self) -> dict[str, Any]:
        fields = [field.name for field in dataclasses.fields(Entry)]
        data = {**vars(self), "put": [{f: getattr(e, f) for f in fields} for e in self.put]}
        if contents := data.pop("contents"):
            data["contents"] = vars(contents)
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Change":
        told = data.get("contents")
        change = cls(
            drop=list(data["drop"]),
            put=[Entry(**{**entry, "status": Status(entry["status"])}) for entry in data["put"]],
            loose={name: why and Loose(why) for name, why in data["loose"].items()},
            report_count=int(data["report_count"]),
            contents=told and Contents(told["serial"], told["hold"], sums.from_json(told["files"])),
        )
        # These are deleted one day, so they must not lead out of the run directory.
        for directory in [*change.loose, *(entry.directory for entry in change.put)]:
            layout.checked(directory, "directory")
        return change


class RunState:
    def __init__(self, retention: Retention) -> None:
        self.retention = retention
        self.entries: dict[int, Entry] = {}  # by serial, oldest first
        self.ranked: list[Entry] = []  # worst first
        self.by_directory: dict[str, Entry] = {}
        self.pending: dict[int, Entry] = {}
        self.loose: dict[str, Loose] = {}
        self.report_count = 0
        self.contents: Contents | None = None  # of the latest, if they are known
        self._parents: collections.Counter[str] = collections.Counter()

    @property
    def latest(self) -> Entry | None:
        return next(reversed(self.entries.values()), None)

    @property
    def next_serial(self) -> int:
        return next(reversed(self.entries), -1) + 1

    def apply(self, change: Change) -> None:
        for serial in change.drop:
            self._unindex(self.entries.pop(serial))
        for entry in change.put:
            if entry.serial in self.entries:
                self._unindex(self.entries[entry.serial])
            is_late = entry.serial not in self.entries and entry.serial < self.next_serial
            self.entries[entry.serial] = entry
            if is_late:  # a drain commits the newest first
                self.entries = dict(sorted(self.entries.items()))
            self._index(entry)
        for directory, why in change.loose.items():
            if why is None:
                self.loose.pop(directory, None)
            else:
                self.loose[directory] = why
        self.report_count = max(self.report_count, change.report_count)
        contents = change.contents or self.contents
        self.contents = contents if contents and contents.serial == self.next_serial - 1 else None

    def whole(self) -> Change:
        """The change that makes this state out of nothing."""
        return Change(
            put=list(self.entries.values()),
            loose={**self.loose},
            report_count=self.report_count,
            contents=self.contents,
        )

    def putting(self, entry: Entry) -> Change:
        """The change that adds or updates `entry` and applies retention."""
        # A program that writes into the run directory itself may report one directory twice.
        previous = self.by_directory.get(entry.directory)
        replaced = [previous.serial] if previous and previous.serial != entry.serial else []
        evicted = []
        if self.retention.num_to_keep is not None:
            ranked = self.ranked.copy()
            if previous:
                del ranked[self._position(previous)]
            bisect.insort(ranked, entry, key=self.retention.rank)
            evicted = self.retention.evictions(ranked, max(entry.serial, self.next_serial - 1))
        return Change(
            drop=replaced + [each.serial for each in evicted],
            put=[] if any(each is entry for each in evicted) else [entry],
            loose={entry.directory: None} | {each.directory: Loose.GARBAGE for each in evicted},
            report_count=entry.report_index + 1,
        )

    def holds_checkpoint(self, directory: str) -> bool:
        """Whether `directory` is, contains or lies in a committed checkpoint."""
        return directory in self._parents or any(
            each in self.by_directory for each in [directory, *layout.parents(directory)]
        )

    def is_free(self, directory: str, ignoring: Container[str]) -> bool:
        return not self.holds_checkpoint(directory) and not any(
            layout.overlap(directory, each) for each in self.loose if each not in ignoring
        )

    def loose_as(self, *reasons: Loose) -> list[str]:
        return [directory for directory, why in self.loose.items() if why in reasons]

    def _position(self, entry: Entry) -> int:
        return bisect.bisect_left(self.ranked, self.retention.rank(entry), key=self.retention.rank)

    def _index(self, entry: Entry) -> None:
        self.ranked.insert(self._position(entry), entry)
        self.by_directory[entry.directory] = entry
        self._parents.update(layout.parents(entry.directory))
        if entry.status is Status.PENDING_VALIDATION:
            self.pending[entry.serial] = entry

    def _unindex(self, entry: Entry) -> None:
        del self.ranked[self._position(entry)]
        del self.by_directory[entry.directory]
        self.pending.pop(entry.serial, None)
        for parent in layout.parents(entry.directory):
            self._parents[parent] -= 1
            if not self._parents[parent]:
                del self._parents[parent]


def replay(changes: Iterable[Change], retention: Retention) -> RunState:
    run_state = RunState(retention)
    for change in changes:
        run_state.apply(change)
    return run_state
