"""This process's ranks."""

import dataclasses
import functools
import os

from trainshed.runtime import attempt_config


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
