"""What one rank alone knew at its latest marks, and the mark that all can go on from. Pure."""

import dataclasses
from collections.abc import Sequence

# The stages of a step. A rank can have finished the step only if all have come to the first.
BACKWARD, STEPPED = 0, 1
MOST_STAGES = 8

Key = tuple[int, int]  # the number of the step in this attempt, and the stage
Parts = dict[str, bytes]

_AFFECT_WEIGHTS = ("random", "buffers")
_STEPS_KEPT = 3  # ranks are at most one step apart, and may have begun another


@dataclasses.dataclass
class History:
    marks: dict[Key, Parts] = dataclasses.field(default_factory=dict)  # oldest first
    # The stages on the way to which this rank has ever changed what affects the weights.
    volatile: frozenset[int] = frozenset()

    @property
    def latest(self) -> Parts:
        return next(reversed(self.marks.values()), {})

    def after(self, key: Key, changes: Parts) -> "History":
        """A new one, so that another thread can read this one meanwhile."""
        marks = {old: parts for old, parts in self.marks.items() if old[0] > key[0] - _STEPS_KEPT}
        marks[key] = self.latest | changes
        is_volatile = key[1] != BACKWARD and any(name in changes for name in _AFFECT_WEIGHTS)
        return History(marks, self.volatile | {key[1]} if is_volatile else self.volatile)

    def after_raising(self) -> "History":
        """What has raised must run again, so no later mark may stand for this rank."""
        return History(self.marks, self.volatile | set(range(STEPPED + 1, MOST_STAGES)))

    def reached(self, key: Key) -> Key | None:
        """The latest mark of the same step that is no later than `key`."""
        return max((old for old in self.marks if old[0] == key[0] and old <= key), default=None)


def choose(possible: Sequence[Key], own: History, ranks: Sequence[History]) -> Key | None:
    """Of the marks that this rank can go back to: the latest that all have reached.

    A rank may have died before any. Its state at an earlier mark then stands for that at the first,
    unless it, or this rank, is known to draw random numbers in between.
    """
    for key in sorted(possible, reverse=True):
        if all(key in history.marks for history in ranks):
            return key
    if not possible:
        return None
    key = min(possible)
    for history in ranks:
        if (reached := history.reached(key)) is None or reached not in own.marks:
            return None
        is_steady = history.volatile.isdisjoint(range(reached[1] + 1, key[1] + 1))
        if not is_steady or own.marks[reached]["random"] != own.marks[key]["random"]:
            return None
    return key
