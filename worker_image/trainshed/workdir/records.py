"""What storage holds about a working directory besides its files, and how that is merged. Pure.

The files themselves are the truth: users may add and remove some. The records add what an object
store cannot hold (times, modes, links), and which files belong to a save that was cut short.
"""

import dataclasses
import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from trainshed.checkpoints.errors import DamagedRunError
from trainshed.workdir import levels, tree
from trainshed.workdir.levels import Span
from trainshed.workdir.tree import Entry, Tree

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Index:
    """The directory as an attempt found it."""

    job_uid: str = ""
    job_name: str = ""
    inherited_from: str | None = None  # the job that had the run before this one
    delivered: dict[str, str] = dataclasses.field(default_factory=dict)  # the digests of `files`
    # None stands for a file of the image that the program has removed.
    entries: dict[str, Entry | None] = dataclasses.field(default_factory=dict)
    # CRC-32. A file that several pods wrote may be any of theirs.
    checksums: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    # What tells whether a save that some pod still holds is newer. It is of this job alone.
    began: int = 0  # the latest attempt whose workers have run
    stamps: dict[str, tuple[int, float]] = dataclasses.field(default_factory=dict)  # since then
    # By the pod's rank: the latest attempt of which it has stored saves, and the last few of those.
    spans: dict[str, tuple[int, list[Span]]] = dataclasses.field(default_factory=dict)

    def spans_of(self, rank: int) -> tuple[int, list[Span]]:
        return self.spans.get(str(rank), (0, []))

    def taken_by(self, uid: str, name: str, delivered: dict[str, str]) -> "Index":
        """Where a job brings a new version of a file, that wins over what a program made of it."""
        entries = {
            path: entry
            for path, entry in self.entries.items()
            if path not in delivered or (entry and delivered[path] == self.delivered.get(path))
        }
        return dataclasses.replace(
            self if uid == self.job_uid else Index(),
            checksums={path: sums for path, sums in self.checksums.items() if path in entries},
            job_uid=uid,
            job_name=name,
            inherited_from=self.inherited_from if uid == self.job_uid else self.job_name or None,
            delivered=delivered,
            entries=entries,
        )


class Change(NamedTuple):
    time: float  # of the scan that found it
    entry: Entry | None  # None for a removal
    attempt: int = 0
    gate: int = (
        levels.NONE
    )  # a removal waits until every pod has stored a checkpoint of this level or above
    swept_at: float = 0.0  # a directory that is gone takes along other pods' files from before then
    checksum: int | None = None

    @property
    def stamp(self) -> tuple[int, float]:
        return self.attempt, self.time


@dataclasses.dataclass(kw_only=True)
class Changes:
    """All that one pod has saved in one attempt. Writing it commits a save."""

    serial: int = 0
    began: int = 0  # as in `Index`
    spans: dict[str, tuple[int, list[Span]]] = dataclasses.field(default_factory=dict)  # its own
    changes: dict[str, Change] = dataclasses.field(default_factory=dict)
    # Files that may be stored but do not count: not committed yet, or still to be removed.
    pending: list[str] = dataclasses.field(default_factory=list)
    staged: dict[str, str] = dataclasses.field(default_factory=dict)  # committed; to be moved


def merge(
    index: Index, records: Iterable[Changes], listed: Tree, in_image: Collection[str]
) -> dict[str, Entry | None]:
    """The entries that the next attempt starts with. A `listed` file not among them is waste."""
    history = {path: [entry] for path, entry in index.entries.items()}
    records = list(records)
    for path, change in sorted(
        (item for record in records for item in record.changes.items()), key=lambda i: i[1].stamp
    ):
        history.setdefault(path, []).append(change.entry)
    entries = {path: versions[-1] for path, versions in history.items()}
    pending = {path for record in records for path in record.pending}

    files: Tree = {}
    for path, found in tree.only_files(listed).items():
        latest = entries.get(path)
        if latest is None and path not in pending:
            files[path] = found
        elif latest and latest.kind == "file":
            # Of several pods that wrote one path, the last to upload need not be the last to write.
            fitting = (e for e in reversed(history[path]) if e and e.size == found.size)
            files[path] = next((e for e in fitting if e.kind == "file"), found)

    # An empty checkpoint-80 is worse than none: programs resume from the highest number.
    occupied = {parent for path in files for parent in tree.parents(path)}
    vanished = tree.only_files(entries).keys() - files.keys()
    emptied = {parent for path in vanished for parent in tree.parents(path)} - occupied
    merged: dict[str, Entry | None] = dict(files)
    for path, entry in entries.items():
        if path in files or (path in occupied and entry != tree.DIRECTORY):
            continue
        if entry is None:
            if path in in_image:
                merged[path] = None
        elif entry.kind != "file" and emptied.isdisjoint([path, *tree.parents(path)]):
            merged[path] = entry
    return dict(sorted(merged.items()))


def summed_up(
    index: Index, records: Collection[Changes], entries: dict[str, Entry | None]
) -> Index:
    """`index` with the `entries` that `merge` has made of it and the `records`."""
    began = max([index.began, *(record.began for record in records)])
    stamps = {path: (attempt, time) for path, (attempt, time) in index.stamps.items()}
    spans = dict(index.spans)
    fitting: dict[str, list[Change]] = {}
    for record in records:
        spans |= {r: of for r, of in record.spans.items() if of[0] >= spans.get(r, of)[0]}
        for path, change in record.changes.items():
            stamps[path] = max(change.stamp, stamps.get(path, (0, 0)))
            if change.entry and (entry := entries.get(path)) and entry.size == change.entry.size:
                fitting.setdefault(path, []).append(change)
    checksums = {
        p: sums for p, sums in index.checksums.items() if entries.get(p) == index.entries.get(p)
    }
    for path, changes in fitting.items():
        if any(change.entry == entries[path] for change in changes):
            checksums[path] = sorted({c.checksum for c in changes if c.checksum is not None})
    return dataclasses.replace(
        index,
        entries=entries,
        checksums={path: sums for path, sums in checksums.items() if sums},
        began=began,
        stamps={path: stamp for path, stamp in stamps.items() if stamp[0] >= began},
        spans=spans,
    )


def encode(record: Index | Changes) -> bytes:
    return json.dumps({"version": FORMAT_VERSION, **vars(record)}).encode()


def decode_index(data: bytes) -> Index | None:
    return None if (fields := _fields(data)) is None else index_of(fields)


def decode_changes(data: bytes) -> Changes | None:
    if (fields := _fields(data)) is None:
        return None
    return Changes(changes=changes_of(fields.pop("changes")), **fields)


def index_of(fields: dict[str, Any]) -> Index:
    found = fields.pop("entries").items()
    return Index(**fields, entries={path: _entry(entry) for path, entry in found if is_safe(path)})


def changes_of(found: dict[str, list[Any]]) -> dict[str, Change]:
    return {p: Change(t, _entry(e), *rest) for p, (t, e, *rest) in found.items() if is_safe(p)}


def is_safe(path: str) -> bool:
    """An object's name may be anything, but must not lead out of the directory."""
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def _fields(data: bytes) -> dict[str, Any] | None:
    """None for one whose writer was killed: some stores show an object before it is whole."""
    try:
        fields: dict[str, Any] = json.loads(data)
    except ValueError:
        return None
    if (version := fields.pop("version", None)) != FORMAT_VERSION:
        raise DamagedRunError(
            f"The records of the working directory have version {version}, and this release reads"
            f" version {FORMAT_VERSION}. Upgrade trainshed, or choose another run name."
        )
    return fields


def _entry(fields: list[Any] | None) -> Entry | None:
    return None if fields is None else Entry(*fields)
