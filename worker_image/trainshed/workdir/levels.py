"""Which checkpoint is whole. Pure.

A level numbers the checkpoints that a program announces in one attempt, and 0 stands for what the
attempt began with. A pod that is slow to save may skip one, so the lowest of the pods' newest
levels need not be whole.
"""

from collections.abc import Collection, Sequence

NONE = -1
LAST = 1 << 30  # once its workers are gone, a pod has its part of every later checkpoint

Span = Sequence[int]  # the first and the last level of which one save has its pod's part


def common(pods: Collection[Sequence[Span]]) -> int:
    """The highest level that lies in some span of every pod."""
    level, above = LAST, None
    while level not in (above, NONE):
        above = level
        for spans in pods:
            found = (min(last, level) for first, last in spans if first <= min(last, level))
            level = max(found, default=NONE)
    return level
