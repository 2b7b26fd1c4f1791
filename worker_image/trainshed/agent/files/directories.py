"""The pod's two directories, the working one and the held one, in one exchange with other pods."""

import contextlib
import json
import os
import pathlib
import re
import shutil
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence

from trainshed.agent import log
from trainshed.agent.pod import Pod
from trainshed.protocol import stream
from trainshed.protocol.checks import Copy
from trainshed.protocol.job import HELD_DIR, WORK_DIR
from trainshed.protocol.messages import Teacher
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import tree
from trainshed.workdir.ephemeral import Ephemeral, Held
from trainshed.workdir.exchange import directory, wire
from trainshed.workdir.exchange.planning import Offer, Plan
from trainshed.workdir.exchange.shelf import Room
from trainshed.workdir.mirror.sync import Mirror
from trainshed.workdir.placement import Mode
from trainshed.workdir.shared import Shared
from trainshed.workdir.strategy import Strategy

COPIES_DIR = "copies"  # in the scratch directory

# As `training.upload.holds` writes it. Any other checkpoint is held only to save a download.
_ASYNC_RECORD = re.compile(r"reports/[^/]+/[^/]+/[^/]+\.json")
_STRATEGIES = {
    Mode.SHARED: Shared,
    Mode.MIRROR: Mirror,
    Mode.EPHEMERAL: Ephemeral,
    Mode.UNMANAGED: Strategy,
}


class Directories:
    """`offer`, `plan`, `restore`, `look` and `close` block."""

    def __init__(self, pod: Pod, check_cancelled: Callable[[], None]) -> None:
        self._peer = wire.Peer(pod.name, pod.ip, pod.port, pod.node)
        room = Room(str(pod.scratch / COPIES_DIR), pod.disk_limit)

        def make(
            kind: type[Strategy], name: str, root: pathlib.Path, scope: tree.Scope
        ) -> Strategy:
            exchange = directory.Exchange(name, scope.root, pod.key, room, log.say)
            return kind(pod.job, pod.delivery, root, scope, exchange, check_cancelled, log.say)

        place, held = pod.placement, pod.scratch / HELD_DIR
        scope = tree.Scope.of_program(place.path, pod.job.keep_paths, place.foreign, os.environ)
        self.work = make(_STRATEGIES[place.mode], WORK_DIR, place.path, scope)
        self._held = make(Held, HELD_DIR, held, tree.Scope(str(held)))
        self._both = self.work, self._held
        self._exchanges = [strategy.exchange for strategy in self._both]

    def offer(self, config: AttemptConfig) -> bytes:
        return wire.encode([self._peer, *(strategy.offer(config) for strategy in self._both)])

    def plan(self, config: AttemptConfig, offers: Sequence[bytes]) -> bytes:
        peers, *by_directory = zip(*map(json.loads, offers), strict=True)
        plans = [
            strategy.plan(config, [Offer.decode(offer) for offer in its])
            for strategy, its in zip(self._both, by_directory, strict=True)
        ]
        return zlib.compress(wire.encode([peers, *plans]), 1)

    def restore(self, config: AttemptConfig, encoded: bytes) -> bool:
        """Returns whether other pods may need this one's files before they can start."""
        peers, *found = json.loads(zlib.decompress(encoded))
        peers, plans = [wire.Peer(*peer) for peer in peers], [Plan.decode(plan) for plan in found]
        for strategy, plan in zip(self._both, plans, strict=True):
            strategy.exchange.peers = peers
            strategy.restore(config, plan)
        return self.work.copies or any(plan.unstored for plan in plans)

    def begin(self) -> None:
        for strategy in self._both:
            strategy.begin()

    def look(self, *, is_last: bool = False) -> bool:
        self._held.look(is_last=is_last)
        return self.work.look(is_last=is_last)

    def copies(self) -> list[Copy]:
        """A pod stores its own working directory before it goes, or tells that it cannot."""
        journal, found = self.work.exchange.journal, []
        own = journal and journal.latest[0]
        for exchange in self._exchanges:
            for save in exchange.saves:
                files = (path for path, change in save.changes.items() if change.entry)
                if exchange is self._held.exchange:
                    is_at_risk = any(map(_ASYNC_RECORD.fullmatch, files))
                else:
                    is_at_risk = not (own and own.rank == save.rank) and any(files)
                name = f"{exchange.name}/{save.attempt}/{save.rank}"
                found.append(Copy(name=name, time=save.time, is_at_risk=is_at_risk))
        return sorted(found, key=lambda copy: not copy.is_at_risk)

    def follow(self, teacher: Teacher) -> None:
        """For a pod that waits to take another's place."""
        for exchange in self._exchanges:
            exchange.follow(wire.Peer(teacher.pod, teacher.host, teacher.port))

    def serve(self, connection: stream.Stream) -> None:
        link = wire.Link(connection.detach(), connection.session)
        threading.Thread(target=directory.serve, args=(link, self._exchanges), daemon=True).start()

    def close(self, needless: Iterable[str]) -> None:
        """Once the job has succeeded: remove the copies, and the adapters' directories."""
        for exchange in self._exchanges:
            exchange.close()
        for path in needless:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):  # another run may have its own there
                os.rmdir(os.path.dirname(path))
            if os.path.lexists(path):
                log.say(f"could not remove {path}, which the job needs no more")
