"""Tells when the API server's state has gone back, as after etcd was restored from a snapshot.

The caches take the highest resource version for the latest state, and would refuse all of the
restored state. A late reply has a low version too, so only a read that began after we knew better
is proof. No I/O.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

NEVER_AGAIN = 1 << 64  # the version of an object that no list should show, since it was deleted


class RestoredError(Exception):
    """A job was read with a lower version than it had before."""


@dataclasses.dataclass(frozen=True)
class Known:
    """What we knew of a collection before a list of it was asked for."""

    versions: Mapping[str, int]  # by UID: the lowest that a list can show from then on
    position: int = 0  # where its watch stood

    def is_ahead_of(self, listed: Iterable[Mapping[str, Any]], list_version: str) -> bool:
        # A restore may raise the store's own version, but leaves the objects' as they were.
        return self.position > int(list_version) or any(
            int(metadata["resourceVersion"]) < self.versions.get(metadata["uid"], 0)
            for metadata in (item["metadata"] for item in listed)
        )
