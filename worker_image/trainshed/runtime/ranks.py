"""This process's ranks, and how messages name ranks."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable

from trainshed.runtime import attempt_config

_MAX_SPANS = 12


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ranks:
    """With replica groups, `rank` and `size` are within the group. The defaults: outside a job."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


@functools.cache
def current() -> Ranks:
    """It is also right in the processes that a worker starts."""
    config = attempt_config.current()
    if config is None:
        return Ranks()
    # Under `launch: PerPod` it is the user's launcher that numbers the pod's workers.
    local_rank, size = int(os.environ.get("LOCAL_RANK", 0)), config.assignment.world_size
    return Ranks(
        rank=(config.assignment.first_rank + local_rank) % size,
        size=size,
        local_rank=local_rank,
        local_size=config.local_world_size,
    )


def describe_ranks(ranks: Iterable[int]) -> str:
    """For example "rank 3" or "ranks 0-2, 7"."""
    ordered = sorted(ranks)
    spans = []
    for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in run)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    if len(spans) > _MAX_SPANS:
        spans[_MAX_SPANS:] = [f"... ({len(ordered)} in all)"]
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(spans)}"
