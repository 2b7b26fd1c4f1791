"""The server's record of a drain. It decides once, for all ranks, how the program is told."""

import dataclasses
import json

from trainshed.protocol.messages import DrainKind, Notice


class Drain:
    def __init__(self) -> None:
        self.promised = False  # the program checkpoints through us
        self.round = 0  # of offers for the step to stop at
        self._offers: dict[int, int] = {}
        self._is_stepping = False
        self._kind: DrainKind | None = None
        self._asks = False  # it asks for the notice
        self._notice: Notice | None = None
        self._final = False
        self._generation = 0  # of the order that took the last drain back

    def add(self, notice: Notice) -> DrainKind | None:
        """Merge `notice` with the earlier ones. If it is the first, say what drain it begins."""
        if self._notice:
            self._notice = _merged(self._notice, notice)
            return None
        self._notice, self._generation, self._final = notice, 0, False
        return self._choose()

    def note_stepping(self, active: bool) -> DrainKind | None:
        """Say what the drain that is under way turns into, if anything."""
        self._is_stepping = active
        changes = self._kind in (("checkpoint", "notice") if active else ("step",))
        return self._choose() if self._notice and changes else None

    def offer(self, round: int, rank: int, size: int, step: int) -> int | None:
        """The step to stop at, once every rank has made its offer."""
        if round != self.round:
            return None
        self._offers[rank] = step
        return max(self._offers.values()) if len(self._offers) == size else None

    def note_question(self) -> None:
        self._asks = True

    def tell(self) -> bytes:
        """The notice, for a program that will act on it. Empty if there is no drain."""
        if self._notice is None:
            return b""
        self._final = True
        return json.dumps(dataclasses.asdict(self._notice)).encode()

    def withdraw(self, generation: int) -> bool:
        """Take the drain back if it is not too late, and return whether that is a change."""
        if self._final or (self._notice and self._notice.ranks_by_node):
            return False
        has_changed, self._notice, self._generation = (
            generation > self._generation,
            None,
            generation,
        )
        return has_changed

    def _choose(self) -> DrainKind:
        if self._is_stepping:
            self._kind, self.round, self._offers = "step", self.round + 1, {}
        else:
            self._kind = "checkpoint" if self.promised else "notice" if self._asks else "signal"
        self._final |= self._kind != "checkpoint"
        return self._kind


def _merged(one: Notice, other: Notice) -> Notice:
    ranks_by_node = dict(one.ranks_by_node)
    for node, ranks in other.ranks_by_node.items():
        ranks_by_node[node] = sorted({*ranks_by_node.get(node, ()), *ranks})
    return Notice(deadline=min(one.deadline, other.deadline), ranks_by_node=ranks_by_node)
