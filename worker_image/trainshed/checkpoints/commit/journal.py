"""The immutable records from which a run's state is rebuilt.

A record is named `<epoch>.<number>`, followed by the record it builds on unless it is a *base*,
which holds the whole state. The state is the chain that ends in the highest name. So whatever a
superseded committer writes late is off the chain, once its successor has written anything.

Each append is one write. Usually it holds one change. Every PACK-th also repeats those since the
last pack, and once the changes amount to a fair share of the state it is a base. That keeps both
the mean cost of an append and the number of reads on opening small.
"""

import collections
import dataclasses
import json
import re

from trainshed.checkpoints import epochs, errors, layout
from trainshed.checkpoints.commit.state import Change, RunState

FORMAT_VERSION = 1

PACK = 64
_ENTRIES_PER_CHANGE = 4  # a base is due after one change for this many entries
_REMOVALS_PER_APPEND = 2  # more than are written, yet no single append pays for a whole pack

_ID = rf"{epochs.PATTERN}\.\d{{12}}"
_NAME = re.compile(rf"(?P<id>{_ID})(\.after\.(?P<parent>{_ID}))?\.(?P<type>json|seal)")


def list_records(fence: epochs.Fence) -> list[str]:
    return sorted(name for name in fence.files.list(fence.path(layout.RECORDS)) if _id(name))


def finished(fence: epochs.Fence, names: list[str]) -> list[str]:
    """`names` without the empty records at their end, whose writers have not been acknowledged.

    On Azure a blob is empty until its write or copy completes. If one of these still does, its
    writer then sees the successor's claim, and the successor's seal has left it off the chain.
    """
    names = names.copy()
    while names and not fence.files.fences and names[-1].endswith(".json"):
        if fence.files.read(fence.path(f"{layout.RECORDS}/{names[-1]}")):
            break
        names.pop()
    return names


def read_changes(fence: epochs.Fence, names: list[str]) -> list[Change]:
    """The changes on the chain that ends in the last of `names`, oldest first."""
    by_id = {_id(name): name for name in names}
    changes: list[Change] = []
    wanted = max(by_id, default=None)
    while wanted:
        if wanted not in by_id:
            where = fence.files.url(fence.path(layout.RECORDS))
            raise errors.DamagedRunError(f"The record {wanted} is missing from {where}")
        name = by_id.pop(wanted)
        if name.endswith(".json"):
            changes[:0] = _read(fence, name)
        wanted = _id(name, "parent")
    return changes


class Journal:
    """One committer's appends. When one returns, every later committer will see it."""

    def __init__(self, fence: epochs.Fence, inherited: list[str]) -> None:
        self._fence = fence
        self._number = 0
        self._needs_base = True
        self._anchored = list(inherited)  # the chain up to the last pack, and records off it
        self._recent: list[tuple[str, Change]] = []  # the chain since
        self._changes_since_base = 0
        self._obsolete: collections.deque[str] = collections.deque()

    def seal(self, last: str) -> None:
        """Fixes which inherited record was the last. Empty, so it fits on a full volume."""
        name = f"{self._next_id()}.after.{_id(last)}.seal"
        self._write(name, b"")
        self._anchored.append(name)

    def append(self, change: Change, before: RunState) -> None:
        self._changes_since_base += 1
        due = max(PACK, len(before.entries) // _ENTRIES_PER_CHANGE)
        recent = [name for name, _ in self._recent]
        if self._needs_base or self._changes_since_base >= due:
            name = self._write_changes(None, [before.whole(), change])
            self._obsolete += self._anchored + recent
            self._anchored, self._recent, self._changes_since_base = [name], [], 0
        elif len(recent) + 1 >= PACK:
            changes = [dataclasses.replace(each, contents=None) for _, each in self._recent]
            changes.append(Change(contents=before.contents))  # only the latest are of use
            self._anchored.append(self._write_changes(self._anchored[-1], [*changes, change]))
            self._obsolete += recent
            self._recent = []
        else:
            parent = (recent or self._anchored)[-1]
            self._recent.append((self._write_changes(parent, [change]), change))

    def prune(self, everything: bool = False) -> None:
        """Removes records that the chain no longer needs."""
        count = len(self._obsolete)
        for _ in range(count if everything else min(count, _REMOVALS_PER_APPEND)):
            self._fence.files.remove(self._fence.path(f"{layout.RECORDS}/{self._obsolete[0]}"))
            self._obsolete.popleft()

    def _next_id(self) -> str:
        self._number += 1
        return f"{self._fence.epoch}.{self._number:012d}"

    def _write_changes(self, parent: str | None, changes: list[Change]) -> str:
        name = self._next_id() + (f".after.{_id(parent)}" if parent else "") + ".json"
        document = {"version": FORMAT_VERSION, "changes": [each.to_json() for each in changes]}
        self._write(name, json.dumps(document).encode())
        self._needs_base = False
        return name

    def _write(self, name: str, data: bytes) -> None:
        try:
            with self._fence.blamed():
                self._fence.files.write(self._fence.path(f"{layout.RECORDS}/{name}"), data)
            self._fence.check()
        except BaseException:
            # It may have landed or not. A base under a higher number settles that.
            self._needs_base = True
            self._anchored.append(name)
            raise


def _id(name: str, part: str = "id") -> str:
    match = _NAME.fullmatch(name)
    return (match and match[part]) or ""


def _read(fence: epochs.Fence, name: str) -> list[Change]:
    path = fence.path(f"{layout.RECORDS}/{name}")
    data = fence.files.read(path)
    try:
        document = json.loads(data)
        if document["version"] != FORMAT_VERSION:
            raise errors.DamagedRunError(
                f"The record {fence.files.url(path)} has format version {document['version']}, "
                f"but this trainshed reads version {FORMAT_VERSION}. Upgrade trainshed."
            )
        return [Change.from_json(each) for each in document["changes"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise errors.DamagedRunError(
            f"The record {fence.files.url(path)} is damaged ({error!r}). To resume from "
            f"{layout.SNAPSHOT} instead, remove the run's {layout.PRIVATE} directory."
        ) from error
