"""The directory is in the pod. Its changes go to storage, and every later attempt gets them."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Sequence

from trainshed.checkpoints import Claimant
from trainshed.protocol.job import WORK_DIR
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import levels, tree
from trainshed.workdir.exchange import journal, planning
from trainshed.workdir.exchange.journal import Journal, Save
from trainshed.workdir.exchange.planning import Offer, Plan
from trainshed.workdir.mirror import download, takeover
from trainshed.workdir.mirror.capture import OvertakenError
from trainshed.workdir.mirror.upload import Uploader
from trainshed.workdir.store import Store
from trainshed.workdir.strategy import Found, Strategy
from trainshed.workdir.tree import Entry, Tree

MOST_POSTPONEMENTS = 2
TAKEOVER_PATIENCE_S = 20.0  # for rank 0's pod to end a takeover, unless it is gone


class Mirror(Strategy):
    copies = True

    _store: Store | None = None
    _in_image: frozenset[str] | None = None
    _claimed = 0  # the latest attempt for which this pod has made the claim
    _uploader: Uploader | None = None
    _epoch = ""  # under which that uploads
    _journal: Journal
    _next: tuple[Journal, AttemptConfig, Plan]  # of the attempt that is restored
    _saved: Tree  # the directory as of the latest commit
    _stored: Save | None = None  # the journal as of then
    _postponed = 0

    def claim(self, config: AttemptConfig) -> None:
        self._claimed = config.attempt
        self._store_for(config).claim(Claimant(self.job.uid, config.attempt))

    def offer(self, config: AttemptConfig) -> Offer:
        self._store_for(config).look_for_index()
        return super().offer(config)

    def plan(self, config: AttemptConfig, offers: Sequence[Offer]) -> Plan:
        store, delivered = self._join(config), self.delivery.digests()
        index = takeover.take_over(store, self.job, delivered, self._image())
        return planning.make(index, offers, config.attempt)

    def restore(self, config: AttemptConfig, plan: Plan) -> None:
        store, altered = self._join(config), []
        store.check_sight()

        def fetch(path: str, entry: Entry) -> None:
            checksums, root = plan.index.checksums.get(path, ()), self.scope.root
            if not download.fetch(store, root, path, entry, checksums, self.check_cancelled):
                altered.append(path)

        entries, in_image = self.scope.without_foreign(plan.entries()), self._image()
        present = self.scope.scan()
        self.exchange.restore(config, plan, entries, present, self.check_cancelled, in_image, fetch)
        super().restore(config, plan)

        state = self.scope.scan()
        self._next = self.exchange.inherit(config, plan, state), config, plan
        live = {path: entry for path, entry in entries.items() if entry}
        self.earlier = tree.only_files(live)
        warning = self._describe_altered(altered)
        self.found = Found(tree.describe(live), plan.index.inherited_from, *store.urls(), warning)

    def begin(self) -> None:
        """Not sooner does a pod hand its unstored files on: their heir may never have got them."""
        assert self._store
        super().begin()
        self._journal, config, plan = self._next
        inherited, state = self._journal.latest
        stored = {path: entry for path, entry in plan.index.entries.items() if entry}
        # What other pods have inherited may reach storage at any moment.
        others = ((p, c.entry) for p, c in plan.unstored.items() if p not in inherited.changes)
        held = {path: entry for path, entry in others if entry} | stored
        self._saved = {p: e for p, e in state.items() if p not in inherited.changes}
        self._saved |= {path: stored[path] for path in inherited.changes.keys() & stored.keys()}
        rank, self._epoch = config.assignment.first_rank, self._store.fence.epoch
        self._uploader = Uploader(self._store, self.scope.root, rank, held, self.check_cancelled)
        self._stored = None if inherited.changes else inherited
        self.stored_span, self.next_gate = None if inherited.changes else inherited.span, math.inf
        self.common_level = levels.NONE if plan.unstored else 0

    def look(self, *, is_last: bool = False) -> bool:
        last = levels.LAST if is_last else max(self.level, self.highest_level)
        scanned = self.scan()
        return self.exchange.note(scanned, (self.level, last), is_last=is_last) and self._is_due()

    def store(self) -> None:
        with contextlib.suppress(OvertakenError):
            self._upload(may_postpone=True)

    def save(self, *, finished: bool) -> None:
        if not self._uploader:
            return
        if self._is_due() or self._uploader.has_uncommitted:
            self._rejoin()
            self._upload(may_postpone=False)
        if self.latest_attempt <= self._journal.latest[0].attempt:
            self._uploader.keep_contested(self.log)

    def unsaved(self) -> Tree:
        if not self._uploader:
            return {}
        save, state = self._journal.latest
        written = {path: state[path] for path in save.changes.keys() & state.keys()}
        return tree.changed(self._saved, written | tree.changed(state, self._journal.scanned))

    def was_written(self) -> bool:
        return bool(
            self._uploader and any(c.time for c in self._journal.latest[0].changes.values())
        )

    def opened(self) -> set[str]:
        return super().opened() | (self._uploader.opened if self._uploader else set())

    def _is_due(self) -> bool:
        return self._journal.latest[0] is not self._stored or self.common_level >= self.next_gate

    def _upload(self, *, may_postpone: bool) -> None:
        assert self._uploader
        (save, state), before = self._journal.latest, self._saved
        is_same = self._stored and self._stored.changes is save.changes
        if is_same and self.common_level < self.next_gate and not self._uploader.has_uncommitted:
            self._stored, self.stored_span = save, save.span  # which is worth no request
            return
        waiting = journal.withheld(save.changes, self.common_level)
        changes = {path: change for path, change in save.changes.items() if path not in waiting}
        target = {path: entry for path, entry in before.items() if path not in changes}
        target |= {path: state.get(path, c.entry) for path, c in changes.items() if c.entry}
        target = self._uploader.send(before, target)
        if may_postpone and self._postponed < MOST_POSTPONEMENTS and self._is_incomplete(state):
            self._postponed += 1
            return
        due = dataclasses.replace(save, changes=changes)
        self._uploader.commit(before, target, due, self.exchange.began)
        self._saved, self._postponed = target, 0
        self._uploader.settle()
        self._stored, self.stored_span = save, save.span
        self.next_gate = min((save.changes[path].gate for path in waiting), default=math.inf)

    def _rejoin(self) -> None:
        """Go on under the claim of a later attempt, which cannot have begun without this pod."""
        assert self._store
        assert self._uploader
        store, (save, state) = self._store, self._journal.latest
        later = range(self.latest_attempt, save.attempt, -1)
        found = next((n for n in later if store.find_claim(Claimant(self.job.uid, n))), None)
        if store.fence.epoch == self._epoch:
            return
        # A takeover removes what is not committed. It begins only once this pod has made its offer.
        if found == self.exchange.offered != self._claimed:
            self._await_index()
        store.fence.check()
        if store.indexed_epoch() <= self._uploader.epoch:  # its records still count
            self._uploader.forget_sent()
            self._epoch = store.fence.epoch
            return
        index = store.latest_index()
        # A file that is no longer in place has given way to a newer one, of another pod.
        lost = {path for path, _ in save.versions() if not self._is_in_place(save, path)}
        changes = {p: c for p, c in planning.newer(index, save.changes).items() if p not in lost}
        self._journal.latest = dataclasses.replace(save, changes=changes), state
        self._saved = {path: entry for path, entry in index.entries.items() if entry}
        rank, origin = self._uploader.rank, f"-from-{save.attempt}"
        self._uploader = Uploader(
            store, self.scope.root, rank, dict(self._saved), self.check_cancelled, origin
        )
        self._epoch, self._stored = store.fence.epoch, None

    def _is_in_place(self, save: Save, path: str) -> bool:
        entry = save.changes[path].entry
        return bool(entry and self.exchange.shelf.is_in_place((path, entry)))

    def _await_index(self) -> None:
        assert self._store
        deadline = time.monotonic() + TAKEOVER_PATIENCE_S
        while time.monotonic() < deadline and self._store.own_index() is None:
            self.check_cancelled()
            time.sleep(0.2)

    def _image(self) -> frozenset[str]:
        if self._in_image is None:
            given = self.delivery.digests()
            self._in_image = frozenset(self.scope.scan().keys() - given.keys())
        return self._in_image

    def _store_for(self, config: AttemptConfig) -> Store:
        """Replica groups start and stop apart, so each has a directory of its own."""
        group = config.assignment.replica.index if config.assignment.replica else 0
        name = f"{WORK_DIR}-group-{group}" if group else WORK_DIR
        if not (self._store and self._store.name == name):
            self._store = Store(self.job, name)
        return self._store

    def _join(self, config: AttemptConfig) -> Store:
        store = self._store_for(config)
        if self._claimed != config.attempt:
            store.await_claim(Claimant(self.job.uid, config.attempt))
        return store

    def _is_incomplete(self, state: Tree) -> bool:
        """Whether a new directory has gained files meanwhile: the program had only paused."""
        new = {path for path in state.keys() - self._saved.keys() if state[path] == tree.DIRECTORY}
        later = self.scope.scan().keys() - state.keys() if new else ()
        return any(os.path.dirname(path) in new for path in later)

    def _describe_altered(self, paths: list[str]) -> str | None:
        if not paths:
            return None
        names = ", ".join(map(tree.printable, sorted(paths)[: tree.MAX_PATHS_NAMED]))
        warning = f"files in storage are not as they were saved (the checksums differ): {names}"
        self.log(warning)
        return warning
