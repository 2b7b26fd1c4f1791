"""What an attempt starts with: what storage has, and the newest whole save of each pod. Pure."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from trainshed.workdir import levels, records, tree
from trainshed.workdir.exchange import journal
from trainshed.workdir.exchange.journal import Save, Version
from trainshed.workdir.records import Change, Index
from trainshed.workdir.tree import Entry

_Winners = dict[str, tuple[int, Change]]  # by path: the rank of the pod that made it, and a change


@dataclasses.dataclass(frozen=True)
class Offer:
    began: int  # the latest attempt whose workers this pod has started; 0 if none
    saves: list[Save]  # its own, and those that it keeps
    holds: list[Version]  # those of their files that it has

    @classmethod
    def decode(cls, fields: dict[str, Any]) -> "Offer":
        holds = [(path, Entry(*entry)) for path, entry in fields["holds"]]
        return cls(fields["began"], [Save.decode(save) for save in fields["saves"]], holds)


@dataclasses.dataclass(frozen=True)
class Plan:
    index: Index  # what storage has
    unstored: dict[str, Change]  # what comes on top of that
    owners: dict[str, int]  # the pod that inherits each of those
    sources: dict[str, int]  # a pod that has the file, or is the likeliest to

    @classmethod
    def decode(cls, fields: dict[str, Any]) -> "Plan":
        index, unstored = records.index_of(fields["index"]), records.changes_of(fields["unstored"])
        return cls(index, unstored, fields["owners"], fields["sources"])

    def entries(self) -> dict[str, Entry | None]:
        return self.index.entries | {path: change.entry for path, change in self.unstored.items()}

    def inherited_by(self, rank: int) -> dict[str, Change]:
        return {path: c for path, c in self.unstored.items() if self.owners[path] == rank}


def make(index: Index | None, offers: Sequence[Offer], attempt: int) -> Plan:
    """`offers` are in the order of the pods. With no `index` there is no storage to fall back on,
    so a file that nobody holds is left out, and not the whole of its save.
    """
    stored = index or Index()
    holders = {version: pod for pod, offer in enumerate(offers) for version in offer.holds}
    # Once an attempt's workers have run, whatever its own plan left out must never come back.
    began = max(stored.began, *(offer.began for offer in offers))
    saves = [
        save
        for offer in offers
        for save in offer.saves
        if save.attempt >= max(began, stored.spans_of(save.rank)[0])
    ]
    saves.sort(key=lambda save: (save.attempt, save.time))
    while True:
        chosen = {save.rank: save for save in saves}
        winners = _merge(stored, chosen)
        files = tree.only_files({path: change.entry for path, (_, change) in winners.items()})
        missing = {path for path, entry in files.items() if (path, entry) not in holders}
        if not (missing and index):
            break
        broken = {winners[path][0] for path in missing}
        saves = [s for s in saves if not (s.rank in broken and s is chosen[s.rank])]
    if not index:  # a removal is of no more use once no journal has the file
        named = {path for save in saves for path, change in save.changes.items() if change.entry}
        winners = {path: winners[path] for path in winners.keys() & named - missing}

    # They are older than all that this attempt writes, and newer than all that came before.
    unstored = {
        path: change._replace(time=0.0, attempt=attempt, gate=min(change.gate, 0))
        for path, (_, change) in winners.items()
    }
    owners = {path: rank % len(offers) for path, (rank, _) in winners.items()}
    plan = Plan(dataclasses.replace(stored, stamps={}), unstored, owners, {})
    warm = next((pod for pod, offer in enumerate(offers) if offer.began == began > 0), None)
    for version in tree.only_files(plan.entries()).items():
        if (source := holders.get(version, warm)) is not None:
            plan.sources[version[0]] = source
    return plan


def newer(index: Index, changes: Mapping[str, Change]) -> dict[str, Change]:
    return {p: c for p, c in changes.items() if c.stamp > tuple(index.stamps.get(p, ()))}


def _merge(index: Index, chosen: Mapping[int, Save]) -> _Winners:
    groups = {(save.attempt, save.pods) for save in chosen.values()}
    whole = {group: _common_level(index, chosen, *group) for group in groups}
    found = []
    for save in chosen.values():
        waiting = journal.withheld(save.changes, whole[save.attempt, save.pods])
        changes = newer(index, save.changes).items()
        found += [(path, (save.rank, change)) for path, change in changes if path not in waiting]
    winners = dict(sorted(found, key=lambda item: item[1][1].stamp))
    if winners:
        _sweep(index, winners)
    return winners


def _common_level(index: Index, chosen: Mapping[int, Save], attempt: int, pods: int) -> int:
    """The latest of that attempt's checkpoints of which every pod's part is to be had."""

    def spans_of(rank: int) -> list[levels.Span]:
        save = chosen.get(rank)
        known = [index.spans_of(rank), (save.attempt, [save.span]) if save else (0, [])]
        return [span for of, spans in known if of == attempt for span in spans]

    return levels.common([spans_of(rank) for rank in range(pods)])


def _sweep(index: Index, winners: _Winners) -> None:
    """Add what follows from one pod's changes for the paths of another."""
    entries = index.entries | {path: change.entry for path, (_, change) in winners.items()}
    live = {path: entry for path, entry in entries.items() if entry}
    inside: dict[str, list[str]] = {}
    for path in live:
        for parent in tree.parents(path):
            inside.setdefault(parent, []).append(path)
    for directory, paths in inside.items():
        if live.get(directory) == tree.DIRECTORY:
            continue
        rank, change = winners.get(directory, (0, Change(0, None)))
        if change.swept_at and all(live[p].mtime_ns < change.swept_at * 1e9 for p in paths):
            winners |= dict.fromkeys(paths, (rank, change._replace(entry=None, swept_at=0)))
        elif directory in live:  # a file or a link gives way to the directory of another pod
            winners[directory] = rank, change._replace(entry=tree.DIRECTORY, swept_at=0)
