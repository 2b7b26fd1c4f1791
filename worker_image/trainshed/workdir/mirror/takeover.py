"""Finishes or undoes the saves of earlier attempts, and sums them up for every pod of this one."""

import dataclasses
from collections.abc import Collection

from trainshed.protocol.job import Job
from trainshed.workdir import records, tree
from trainshed.workdir.records import Changes, Index
from trainshed.workdir.store import Store, key


def take_over(
    store: Store, job: Job, delivered: dict[str, str], in_image: Collection[str]
) -> Index:
    """It may be cut short and repeated at any point."""
    with store.fence.blamed():
        if index := store.own_index():
            return index
        before, found = store.latest_index(), list(store.read_changes(own_epoch=False).values())
        _finish_moves(store, found)
        # Earlier releases shared a mounted bucket's directory, and so recorded nothing of it.
        if links := {} if before.entries or found else store.links():
            before = dataclasses.replace(before, entries=dict(links))
        names = {key(path): path for path in before.entries}
        names |= {key(path): path for r in found for path in (*r.changes, *r.pending)}
        listed = {names.get(name, name): entry for name, entry in store.listing().items()}
        merged = records.summed_up(before, found, records.merge(before, found, listed, in_image))
        index = merged.taken_by(job.uid, job.name, delivered)

        waste = listed.keys() - tree.only_files(index.entries).keys()
        used = {parent for path in index.entries for parent in tree.parents(path)}
        emptied = {parent for path in waste for parent in tree.parents(path)} - used
        store.remove(waste)
        store.remove(emptied - index.entries.keys())
        store.write_index(index)
        store.remove(links)  # or an upload might write through one
        store.forget_changes()
    return index


def _finish_moves(store: Store, found: list[Changes]) -> None:
    unmoved = store.staged_names() if any(record.staged for record in found) else ()
    for record in found:
        for path, name in record.staged.items():
            if name in unmoved and (entry := record.changes[path].entry):
                store.promote(name, path, entry.size)
