"""The server's record of a drain. It decides once, for all ranks, how the program is told."""

import dataclasses
import json

from trainshed.protocol.messages import DrainKind, Notice


class Drain:
    def __init__(self) -> None:
        self.promised = False  # the program checkpoints through us
        self._asks = False  # it asks for the notice
        self._notice: Notice | None = None
        self._final = False
        self._generation = 0  # of the order that took the last drain back

    def add(self, notice: Notice) -> DrainKind | None:
        """Merge `notice` with the earlier ones. If it is the first, say what drain it begins."""
        if self._notice:
            self._notice = _merged(self._notice, notice)
            return None
        self._notice, self._generation, self._final = notice, 0, not self.promised
        return "checkpoint" if self.promised else "notice" if self._asks else "signal"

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


def _merged(one: Notice, other: Notice) -> Notice:
    ranks_by_node = dict(one.ranks_by_node)
    for node, ranks in other.ranks_by_node.items():
        ranks_by_node[node] = sorted({*ranks_by_node.get(node, ()), *ranks})
    return Notice(deadline=min(one.deadline, other.deadline), ranks_by_node=ranks_by_node)
