"""Mounted storage: the workers of every pod run in the run's own directory."""

import dataclasses
import os
import pathlib
import shutil

from trainshed.checkpoints import Claimant, SupersededError
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import tree
from trainshed.workdir.exchange.planning import Plan
from trainshed.workdir.store import Store
from trainshed.workdir.strategy import Found, Strategy

_LEADERS = "leaders"
_MOST_DESCRIBED = 1000  # the workers wait meanwhile, and a large directory on NFS is slow to read


class Shared(Strategy):
    """One claim serves all of a job's attempts, so a restart in place writes nothing to storage.

    Pods that are cut off from the cluster, but not from storage, may train on after they have been
    replaced. So a new pod of rank 0 leaves a mark, at which the old one stops.
    """

    _store: Store | None = None
    _leads = False
    _began_ns = 0  # by the storage's clock, which is the one that dates the files
    _written = False
    _attempt: Claimant | None = None  # none in a replica group, whose leaders work side by side
    _marks: frozenset[str] | None = None  # that were there when this pod began to lead

    def claim(self, config: AttemptConfig) -> None:
        if self._store:
            return
        store, claimant = Store(self.job), Claimant(self.job.uid, 0)
        try:
            if not store.find_claim(claimant):
                store.claim(claimant)
        except SupersededError:  # the leaders of replica groups all claim at once
            if not store.find_claim(claimant):
                raise
        before, delivered = store.latest_index(), self.delivery.digests()
        store.fence.files.make_directory(str(self.root))
        tree.refresh(str(self.root), len(delivered) + _MOST_DESCRIBED)
        self.delivery.update(self.root, before.delivered, self.check_cancelled)
        if (before.job_uid, before.delivered) != (self.job.uid, delivered):
            store.write_index(before.taken_by(self.job.uid, self.job.name, delivered))

    def restore(self, config: AttemptConfig, plan: Plan) -> None:
        if not (store := self._store):
            store = Store(self.job)
            store.await_claim(Claimant(self.job.uid, 0))
            inherited_from = store.latest_index().inherited_from
            self.found = Found(None, inherited_from, *store.urls())
            self._store = store
        store.fence.check()
        # Or ranks might disagree on which checkpoints there are, each by its own mount's cache.
        tree.refresh(str(self.root), len(self.delivery.entries) + _MOST_DESCRIBED)
        self._leads, self._written = config.assignment.pod_rank == 0, False
        if not self._leads:
            return
        if not config.assignment.replica:
            self._take_lead(store, Claimant(self.job.uid, config.attempt))
        super().restore(config, plan)
        self.found = dataclasses.replace(self.found, files=self._describe())
        if self.found.inherited_from:
            mark = pathlib.Path(store.fence.path("began"))
            mark.touch()
            self._began_ns = mark.stat().st_ctime_ns

    def look(self, *, is_last: bool = False) -> bool:
        if self._store and self._leads and not is_last:
            self._store.fence.check()
            self._check_lead(self._store)
        return False

    def save(self, *, finished: bool) -> None:
        if self._leads and self.found.inherited_from:
            files = tree.only_files(self.scan()).values()
            self._written = any(entry.ctime_ns > self._began_ns for entry in files)
        if self._leads and finished:
            for directory in {os.path.dirname(name) for name in self.delivery.entries}:
                shutil.rmtree(self.root / directory / "__pycache__", ignore_errors=True)

    def was_written(self) -> bool:
        return self._written

    def _take_lead(self, store: Store, attempt: Claimant) -> None:
        self._attempt, files = attempt, store.fence.files
        if self._marks is None:
            self._marks = frozenset(files.list(store.fence.path(_LEADERS)))
            for name in self._marks:
                files.remove(store.fence.path(f"{_LEADERS}/{name}"))
            if attempt.attempt > 1:
                files.write(store.fence.path(f"{_LEADERS}/by-{attempt.token}"), b"")

    def _check_lead(self, store: Store) -> None:
        if self._attempt:
            marks = set(store.fence.files.list(store.fence.path(_LEADERS))) - (self._marks or set())
            if any(map(self._attempt.is_behind, marks)):
                raise SupersededError("A later attempt of this job has begun in other pods")

    def _describe(self) -> str:
        given = set(self.delivery.entries)
        given |= {parent for path in given for parent in tree.parents(path)}
        scanned = self.scope.scan(enough := len(given) + _MOST_DESCRIBED)
        written = {path: entry for path, entry in scanned.items() if path not in given}
        self.earlier = tree.only_files(written) if len(scanned) < enough else {}
        if len(scanned) < enough:
            return tree.describe(written)
        return f"over {len(tree.only_files(written))} files"
