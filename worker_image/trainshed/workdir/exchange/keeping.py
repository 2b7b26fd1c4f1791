"""The other pods' saves that a pod keeps, and the threads that pull them."""

import contextlib
import functools
import threading
from collections.abc import Callable

from trainshed.protocol import stream
from trainshed.workdir import records
from trainshed.workdir.exchange import wire
from trainshed.workdir.exchange.journal import Save, Version
from trainshed.workdir.exchange.shelf import Room, Shelf
from trainshed.workdir.tree import Entry

_FIRST_PAUSE_S = 0.5  # the workers' start comes first
_LONGEST_PAUSE_S = 8.0


class Keeper:
    """All that changes here changes under the shelf's lock."""

    def __init__(
        self,
        shelf: Shelf,
        room: Room,
        connect: Callable[[], wire.Client],
        log: Callable[[str], None],
    ) -> None:
        self.saves: dict[tuple[int, int], Save] = {}  # by attempt and rank; the pod's own too
        self.serial = 0  # rises with each change of those
        self._shelf = shelf
        self._room = room
        self._connect = connect
        self._log = log
        self._wanted: dict[wire.Peer, set[Version]] = {}  # by each pod that is followed
        self._stopped = threading.Event()
        self._is_paused = False

    def note(self, save: Save) -> None:
        with self._shelf.changed:
            self.saves[save.attempt, save.rank] = save
            self.serial += 1
            self._shelf.changed.notify_all()

    def follow(self, peers: list[wire.Peer], *, as_spare: bool) -> None:
        """In place of those before. A spare takes all of a pod's files, and none of its saves."""
        with self._shelf.changed:
            if peers and list(self._wanted) == peers:
                return
            # Another teacher has much the same files, so all stay until it has named them.
            kept = set().union(*self._wanted.values()) if as_spare else set()
            self.pause()
            self._stopped, self._is_paused = threading.Event(), False
            self._wanted = dict.fromkeys(peers, kept)
        for peer in peers:
            arguments = peer, as_spare, self._stopped
            threading.Thread(target=self._follow, args=arguments, daemon=True).start()

    def pause(self) -> None:
        """Every copy stays, since a plan may count on it. One that is on its way still arrives."""
        with self._shelf.changed:
            self._stopped.set()
            self._wanted, self._is_paused = {}, True

    def prune(self) -> None:
        def wanted() -> set[Version] | None:
            kept = (save.versions() for save in self.saves.values())
            return None if self._is_paused else set().union(*kept, *self._wanted.values())

        self._shelf.keep_only(wanted)

    def _follow(self, peer: wire.Peer, as_spare: bool, stopped: threading.Event) -> None:
        pause_s, has_room = _FIRST_PAUSE_S, True
        while not stopped.wait(pause_s):
            pause_s, serial = min(2 * pause_s, _LONGEST_PAUSE_S), None
            with contextlib.suppress(*stream.ERRORS), contextlib.closing(self._connect()) as client:
                while not (stopped.is_set() or client.failed):
                    told = client.ask(peer, after=serial, everything=as_spare)
                    if serial != (serial := told["serial"]):
                        obstacle = self._pull(client, peer, told, stopped)
                        if obstacle and has_room:
                            self._log(f"keeping no copy of the files of {peer.pod}: {obstacle}")
                        has_room = not obstacle
                        self.prune()

    def _pull(
        self, client: wire.Client, peer: wire.Peer, told: wire.Message, stopped: threading.Event
    ) -> str | None:
        """The save before stays until this one is whole. Returns why there is no room for it."""
        save = Save.decode(told["save"]) if told.get("save") else None
        listed = {(path, Entry(*e)) for path, e in told.get("files", ()) if records.is_safe(path)}
        versions = save.versions() if save else listed
        with self._shelf.changed:
            if stopped.is_set():
                return None
            self._wanted[peer] = versions
        self.prune()
        # The smallest are the likeliest to be written anew soon.
        missing = sorted((v for v in versions if not self._shelf.has(v)), key=lambda v: v[1].size)
        obstacle = self._room.obstacle(sum(entry.size for _, entry in missing))
        is_whole = not obstacle
        for version in () if obstacle else missing:
            fetch = functools.partial(client.fetch, peer, version)
            is_whole &= not stopped.is_set() and self._shelf.add(version, fetch)
        with self._shelf.changed:
            if stopped.is_set():
                return obstacle
            if obstacle:  # the program needs the room more than its older copies do
                self._wanted[peer] = set()
                if save:
                    self.saves.pop((save.attempt, save.rank), None)
            elif save and is_whole and self.saves.get((save.attempt, save.rank)) != save:
                self.note(save)
        return obstacle
