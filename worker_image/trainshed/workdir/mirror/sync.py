"""The directory is in the pod. Its changes go to storage, and every later attempt gets them."""

import contextlib
import os
import time

from trainshed.checkpoints import Claimant
from trainshed.protocol.job import WORK_DIR
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import delivery, tree
from trainshed.workdir.mirror import download, takeover
from trainshed.workdir.mirror.capture import OvertakenError
from trainshed.workdir.mirror.timing import Timing
from trainshed.workdir.mirror.upload import Uploader
from trainshed.workdir.records import Index
from trainshed.workdir.store import Store
from trainshed.workdir.strategy import Found, Strategy
from trainshed.workdir.tree import Tree

MOST_POSTPONEMENTS = 2


class Mirror(Strategy):
    copies = True

    _store: Store | None = None
    _in_image: frozenset[str] | None = None
    _from_run: frozenset[str] = frozenset()  # what the pod has that storage has, or had
    _uploader: Uploader | None = None
    _timing: Timing
    _saved: Tree  # the directory as of the latest save
    _scanned: Tree
    _postponed = 0

    def claim(self, config: AttemptConfig) -> None:
        self._store_for(config).claim(Claimant(self.job.uid, config.attempt))

    def restore(self, config: AttemptConfig) -> None:
        store = self._store_for(config)
        if self._uploader:
            self._from_run, self._uploader = frozenset(self._uploader.held), None
        present = self.scope.scan()
        if self._in_image is None:
            self._in_image = frozenset(present.keys() - delivery.digests(self.job.files).keys())
        if config.assignment.pod_rank == 0:
            index = takeover.take_over(store, self.job, self._in_image)
        else:
            index = self._await_index(store, config)
        entries = self.scope.without_foreign(index.entries)
        held = {path: entry for path, entry in entries.items() if entry}
        stale = self._from_run - held.keys() - self._in_image
        self._from_run |= held.keys()
        download.restore(store, self.scope.root, entries, present, stale, self.check_cancelled)
        super().restore(config)

        self._saved = self._scanned = self.scope.scan()
        self._timing = Timing(self._saved, time.monotonic())
        rank = config.assignment.first_rank
        self._uploader = Uploader(store, self.scope.root, rank, held, self.check_cancelled)
        self._uploader.note_scan(self._saved)
        self.earlier = tree.only_files(held)
        self.found = Found(tree.describe(held), index.inherited_from, *store.urls())

    def look(self) -> None:
        assert self._uploader
        self._scan()
        self._uploader.settle()
        state = self._timing.choose(self._saved, self._scanned, time.monotonic())
        if state is None:
            return
        with contextlib.suppress(OvertakenError):
            state = self._uploader.send(self._saved, state)
            if self._is_incomplete(state) and self._postponed < MOST_POSTPONEMENTS:
                self._postponed += 1
                return
            self._commit(state)

    def save(self, *, finished: bool) -> None:
        assert self._uploader
        self._scan()
        if self._scanned != self._saved or self._uploader.has_uncommitted:
            self._commit(self._uploader.send(self._saved, self._scanned))
        self._uploader.settle()
        self._uploader.keep_contested(self.log)

    def unsaved(self) -> Tree:
        return tree.changed(self._saved, self._scanned) if self._uploader else {}

    def was_written(self) -> bool:
        return bool(self._uploader and self._uploader.has_saved)

    def _store_for(self, config: AttemptConfig) -> Store:
        """Replica groups start and stop apart, so each has a directory of its own."""
        group = config.assignment.replica.index if config.assignment.replica else 0
        name = f"{WORK_DIR}-group-{group}" if group else WORK_DIR
        if not (self._store and self._store.name == name):
            self._store = Store(self.job, name)
        return self._store

    def _await_index(self, store: Store, config: AttemptConfig) -> Index:
        store.await_claim(Claimant(self.job.uid, config.attempt))
        pause_s = 0.01
        while (index := store.own_index()) is None:
            self.check_cancelled()
            time.sleep(pause_s := min(1.5 * pause_s, 1))
        return index

    def _scan(self) -> None:
        assert self._uploader
        self._scanned = self.scan()
        self._uploader.note_scan(self._scanned)

    def _is_incomplete(self, state: Tree) -> bool:
        """Whether a new directory has gained files meanwhile: the program had only paused."""
        new = {path for path in state.keys() - self._saved.keys() if state[path] == tree.DIRECTORY}
        later = self.scope.scan().keys() - state.keys() if new else ()
        return any(os.path.dirname(path) in new for path in later)

    def _commit(self, state: Tree) -> None:
        assert self._uploader
        self._uploader.commit(self._saved, state)
        self._saved, self._postponed = state, 0
        self._timing.note_saved(time.monotonic())
        self._uploader.settle()
