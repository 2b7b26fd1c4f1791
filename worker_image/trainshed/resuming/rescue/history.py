"""What one rank alone knew at its latest marks, and the mark that all can go on from. Pure."""

import dataclasses
from collections.abc import Sequence

# The stages of a step. A rank can have finished the step only if all have come to the first.
BACKWARD, STEPPED = 0, 1
MOST_STAGES = 8

Key = tuple[int, int]  # the number of the step in this attempt, and the stage
Parts = dict[str, bytes]

_STEPS_KEPT = 3  # ranks are at most one step apart, and may have begun another


@dataclasses.dataclass
class History:
    marks: dict[Key, Parts] = dataclasses.field(default_factory=dict)  # oldest first
    # The stages on the way to which this rank has ever changed buffers, or raised.
    volatile: frozenset[int] = frozenset()
    # By stage, a hash of the steps in which it has drawn random numbers on the way there.
    draws: dict[int, int] = dataclasses.field(default_factory=dict)

    @property
    def latest(self) -> Parts:
        return next(reversed(self.marks.values()), {})

    def after(self, key: Key, changes: Parts) -> "History":
        """A new one, so that another thread can read this one meanwhile."""
        marks = {old: parts for old, parts in self.marks.items() if old[0] > key[0] - _STEPS_KEPT}
        marks.pop(key, None)  # a backward pass in a hook is taken for the next step's, until that
        marks[key] = self.latest | changes
        (step, stage), volatile, draws = key, self.volatile, self.draws
        if stage != BACKWARD and "buffers" in changes:
            volatile |= {stage}
        if stage != BACKWARD and "random" in changes:
            draws = draws | {stage: hash((draws.get(stage, 0), step))}
        return History(marks, volatile, draws)

    def after_raising(self) -> "History":
        """What has raised must run again, so no later mark may stand for this rank."""
        return History(self.marks, self.volatile | set(range(STEPPED + 1, MOST_STAGES)), self.draws)

    def reached(self, key: Key) -> Key | None:
        """The latest mark of the same step that is no later than `key`."""
        return max((old for old in self.marks if old[0] == key[0] and old <= key), default=None)


def choose(possible: Sequence[Key], own: History, ranks: Sequence[History]) -> Key | None:
    """Of the marks that this rank can go back to: the latest that all have reached.

    A rank may have died before any. Its state at an earlier mark then stands for that at the first,
    unless this rank has drawn random numbers in between, or it has done so in other steps.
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
        stages = range(reached[1] + 1, key[1] + 1)
        is_steady = history.volatile.isdisjoint(stages)
        is_steady &= all(history.draws.get(one) in (None, own.draws.get(one)) for one in stages)
        if not is_steady or own.marks[reached]["random"] != own.marks[key]["random"]:
            return None
        if history.marks[reached].get("passes") != own.marks[reached].get("passes"):
            return None  # its word from before the step's last backward pass has not arrived
    return key
