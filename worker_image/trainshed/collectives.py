"""Calls that every rank makes together. They go through the agents and need no process group.

With replica groups, they stay within the caller's group.
"""

import pickle
from typing import TypeVar

from trainshed.ipc import channel, packets
from trainshed.runtime import ranks

_T = TypeVar("_T")


def barrier() -> None:
    """Wait until every rank has called this."""
    channel.collective("barrier", packets.Pattern.BARRIER)


def broadcast_from_rank_zero(data: _T) -> _T:
    """Return rank 0's `data`, which must be picklable, on every rank."""
    is_source = ranks.current().rank == 0
    payload = pickle.dumps(data) if is_source else b""
    [payload] = channel.collective("broadcast_from_rank_zero", packets.Pattern.BROADCAST, payload)
    return data if is_source else pickle.loads(payload)


def all_gather(data: _T) -> list[_T]:
    """Return every rank's `data`, which must be picklable, in rank order."""
    parts = channel.collective("all_gather", packets.Pattern.ALL_GATHER, pickle.dumps(data))
    return [pickle.loads(part) for part in parts]
