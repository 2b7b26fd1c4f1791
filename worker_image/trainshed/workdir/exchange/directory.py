"""One directory's part in the exchange, through all of a pod's attempts."""

import contextlib
import heapq
import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence

from trainshed import errors
from trainshed.checkpoints import parallel
from trainshed.protocol import stream
from trainshed.runtime import keepers
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import records, tree
from trainshed.workdir.exchange import restoring, wire
from trainshed.workdir.exchange.journal import Journal, Save, Version
from trainshed.workdir.exchange.keeping import Keeper
from trainshed.workdir.exchange.planning import Offer, Plan
from trainshed.workdir.exchange.shelf import Room, Shelf
from trainshed.workdir.levels import Span
from trainshed.workdir.tree import Entry, Tree

COPY_LOST = "CopyLost"  # the reason of an attempt's failure. The next one plans without the file.

_MOST_TAILS = 512
_MOST_MEMORY_BYTES = 12 << 20
_PATIENCE_S = 0.2  # a pod that waits for a file gets to look this often whether it still wants it


class Exchange:
    def __init__(
        self, name: str, root: str, key: bytes, room: Room, log: Callable[[str], None]
    ) -> None:
        self.name = name
        self.journal: Journal | None = None
        self.shelf = Shelf(root, os.path.join(room.directory, name))
        self.peers: Sequence[wire.Peer] = ()  # the attempt's pods, in order
        self._root = root
        self._key = key
        self._room = room
        self._log = log
        self._keeper = Keeper(self.shelf, room, lambda: wire.Client(key, name, lambda: None), log)
        self._group = 0
        self._is_held = False
        self.began = self.offered = self._planned = 0  # attempts
        self._wards: list[int] = []
        self._entries: Mapping[str, Entry | None] = {}  # the latest plan's
        self._from_run: set[str] = set()  # what the pod has that is the run's, or was
        self._coming: set[Version] = set()
        room.users.append(self._size)

    def offer(self, config: AttemptConfig) -> Offer:
        self._keeper.pause()
        self.offered = config.attempt
        replica = config.assignment.replica
        if self._group != (group := replica.index if replica else 0):  # each has its own files
            self._note_written()
            self._group, self.began, self._keeper.saves, self.journal = group, 0, {}, None
        saves = list(self._keeper.saves.values())
        versions = {version for save in saves for version in save.versions()}
        return Offer(self.began, saves, list(filter(self.shelf.has, versions)))

    def restore(
        self,
        config: AttemptConfig,
        plan: Plan,
        entries: Mapping[str, Entry | None],
        present: Tree,
        check_cancelled: Callable[[], None],
        in_image: Collection[str] = (),
        download: Callable[[str, Entry], None] | None = None,
    ) -> None:
        """Each file from the nearest copy. Without `download`, one that none has is left out."""
        self._note_written()
        live = {path for path, entry in entries.items() if entry}
        stale = self._from_run.difference(live, in_image)
        self._from_run |= live
        if live:
            os.makedirs(self._root, exist_ok=True)
        files = restoring.lay_out(self._root, entries, present, stale)
        size = sum(entry.size for path, entry in files.items() if not self.shelf.has((path, entry)))
        if obstacle := not download and self._room.obstacle(size):
            self._log(f"doing without the other pods' latest files: {obstacle}")
        client = wire.Client(self._key, self.name, check_cancelled)
        pod, peers = config.assignment.pod_rank, self.peers

        def fetch(path: str) -> None:
            version, target = (path, files[path]), os.path.join(self._root, path)
            route = () if obstacle else restoring.route(pod, plan.sources.get(path), len(peers))
            is_here = False
            with contextlib.suppress(*(() if download else (OSError,))):  # such as a full disk
                is_here = self.shelf.move_into_place(version, check_cancelled) or any(
                    client.fetch(peers[other], version, target, config.attempt) for other in route
                )
            if not is_here:
                if os.path.isfile(target):  # a part of it
                    os.unlink(target)
                if download and path in plan.unstored:
                    why = f"could get {tree.printable(path)} from no pod, and it is not stored yet"
                    raise errors.PermanentError(COPY_LOST, why)
                if download:
                    download(*version)
            with self.shelf.changed:
                self._coming.discard(version)
                self.shelf.changed.notify_all()

        with self.shelf.changed:
            self._entries, self._planned, self._coming = entries, config.attempt, set(files.items())
            self.shelf.changed.notify_all()
        try:
            # All pods go in one order, or two could each wait for a file that the other puts off.
            order = sorted(files, key=lambda path: (plan.sources.get(path, 0), path))
            # A file from a pod takes little memory, however large it is.
            parallel.each(fetch, order, lambda path: min(files[path].size, _MOST_MEMORY_BYTES))
        finally:
            client.close()
            self._coming = set()
        restoring.date_directories(self._root, tree.only_files(entries), files)
        self._from_run = live

    def inherit(self, config: AttemptConfig, plan: Plan, state: Tree) -> Journal:
        """Once the directory is restored, and is as `state` says."""
        pod, pods = config.assignment.pod_rank, config.assignment.pod_count
        assigned = keepers.assign([(peer.node, peer.pod) for peer in self.peers])
        self._wards = [ward for ward, keeper in enumerate(assigned) if keeper == pod != ward]
        for rank in (*self._wards, pod):
            changes = plan.inherited_by(rank)
            save = Save(attempt=config.attempt, rank=rank, pods=pods, changes=changes)
            self._keeper.note(save)
        self.journal = Journal(save, state, plan.unstored.keys() if plan.index.job_uid else ())
        return self.journal

    def begin(self) -> None:
        """Once every pod is restored, so that the saves of earlier attempts are of no more use."""
        if not self.journal:
            return
        self.began, self.shelf.opened = self.journal.latest[0].attempt, set()
        with self.shelf.changed:
            self._keeper.saves = {k: s for k, s in self._keeper.saves.items() if k[0] == self.began}
        self._keeper.follow([self.peers[ward] for ward in self._wards], as_spare=False)
        if self.shelf.size():
            threading.Thread(target=self._keeper.prune, daemon=True).start()

    @property
    def saves(self) -> list[Save]:
        """The pod's own, and those that it keeps."""
        with self.shelf.changed:
            return list(self._keeper.saves.values())

    @property
    def has_files(self) -> bool:
        return bool(self._from_run or (self.journal and self.journal.latest[0].changes))

    def hold(self, is_held: bool) -> None:
        with self.shelf.changed:
            self._is_held = is_held
            self.shelf.changed.notify_all()

    def follow(self, teacher: wire.Peer) -> None:
        self._keeper.follow([teacher], as_spare=True)

    def note(self, scanned: Tree, span: Span = (0, 0), *, is_last: bool) -> bool:
        """As `Journal.note`. The pod's keeper hears of a new save."""
        assert self.journal
        before, old = self.journal.latest
        is_current = self.journal.note(scanned, span, is_last=is_last)
        save, state = self.journal.latest
        if save is not before:
            files = {} if is_last else tree.only_files(tree.changed(old, state))
            newest = heapq.nlargest(_MOST_TAILS, files, key=lambda path: files[path].mtime_ns)
            self.shelf.forget_tails(but=state)
            self.shelf.note_tails((path, files[path].portable()) for path in newest)
            self._keeper.note(save)
        return is_current

    def close(self) -> None:
        """Remove every copy."""
        self._keeper.follow([], as_spare=False)
        self._keeper.saves = {}
        self._keeper.prune()

    def answer(self, link: wire.Link, request: wire.Message) -> None:
        if "version" not in request:
            link.send(self._manifest(request["after"], request["everything"]))
            return
        path, fields = request["version"]
        version = path, Entry(*fields)

        def is_known() -> bool:
            is_due = self._planned < request["attempt"] or version in self._coming
            return not is_due or self.shelf.has(version)

        while not self._wait(is_known, _PATIENCE_S):
            link.send(wire.WAIT)
        with self.shelf.changed:
            is_of_run = path in self._entries or any(
                path in save.changes for save in self._keeper.saves.values()
            )
        if is_of_run and records.is_safe(path):
            self.shelf.send(link, version)
        else:
            link.send({"ok": False})

    def _manifest(self, after: int | None, everything: bool) -> wire.Message:
        def has_news() -> bool:
            return self._keeper.serial != after and not (everything and self._is_held)

        if not self._wait(has_news, wire.LONGEST_WAIT_S):
            return {"serial": after}
        with self.shelf.changed:
            serial, saves = self._keeper.serial, list(self._keeper.saves.values())
            own = self.journal and self.journal.latest[0]
            own = own and self._keeper.saves.get((own.attempt, own.rank))
        if not everything:
            return {"serial": serial, "save": own}
        changes = sorted((i for s in saves for i in s.changes.items()), key=lambda i: i[1].stamp)
        files = tree.only_files({**self._entries, **{path: c.entry for path, c in changes}})
        return {"serial": serial, "files": list(files.items())}

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        with self.shelf.changed:
            return self.shelf.changed.wait_for(condition, seconds)

    def _note_written(self) -> None:
        self._from_run.update(self.journal.latest[0].changes if self.journal else ())

    def _size(self) -> int:
        own = self.journal.scanned.values() if self.journal else ()
        return self.shelf.size() + sum(entry.size for entry in own)


def serve(link: wire.Link, exchanges: Sequence[Exchange]) -> None:
    """Answer another pod until it hangs up, or asks for something that makes no sense."""
    by_name = {exchange.name: exchange for exchange in exchanges}
    with (
        contextlib.closing(link),
        contextlib.suppress(*stream.ERRORS, LookupError, TypeError, ValueError),
    ):
        link.send_frame(b"")
        while True:
            request = link.receive()
            by_name[request["directory"]].answer(link, request)
