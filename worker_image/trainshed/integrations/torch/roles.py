"""Which ranks do the same job as this one, going by how it communicates in one step."""

import contextlib
import sys
import weakref
import zlib
from typing import Any

from trainshed.integrations.torch.distributed import waits

ddp_models = weakref.WeakValueDictionary[int, Any]()


class Traffic:
    """It knows groups by their ids, so as to keep none from being destroyed."""

    def __init__(self, rank: int) -> None:
        self.has_backward = False
        self._rank = rank
        self._counts = _counts()
        self._called: set[int] = set()
        self._partners: set[tuple[int, int | None]] = set()  # a group, and a rank in it
        self._first_transfer = ""

    def note_call(self, group: Any, name: str, args: tuple[Any, ...]) -> None:
        self._called.add(id(group))
        if name in waits.TRANSFERS:
            self._first_transfer = self._first_transfer or name
            self._partners.add((id(group), args[1] if len(args) == 3 else None))

    def role(self) -> str:
        """Empty if it has waited where that cannot be seen, as in DTensor's collectives."""
        counts = _counts().items()
        used = {group for group, count in counts if count != self._counts.get(group)}
        of_ddp = used & {id(vars(model).get("process_group")) for model in ddp_models.values()}
        if used - self._called - of_ddp or (of_ddp and not self.has_backward):
            return ""
        return self._stage(self._called | of_ddp) if self._partners else "all"

    def _stage(self, used: set[int]) -> str:
        """The same stage of other pipelines is in a group that has none of its neighbours."""
        groups = {id(group): ranks for group, ranks in _world().pg_group_ranks.items()}
        partners = {
            rank
            for group, partner in self._partners
            for rank, within in groups.get(group, {}).items()
            if partner in (within, None)
        }
        apart = [
            sorted(ranks)
            for group, ranks in groups.items()
            if group in used and partners and partners.isdisjoint(ranks)
        ]
        peers = max(apart, key=len, default=[self._rank])
        # The first stage and the last may share a group for their embeddings.
        return f"{zlib.crc32(repr([peers, self._first_transfer]).encode()):x}"


def _counts() -> dict[int, int]:
    counts = {}
    for group in list(_world().pg_map):
        with contextlib.suppress(RuntimeError):  # a backend that does not count
            counts[id(group)] = group._get_sequence_number_for_group()
    return counts


def _world() -> Any:
    return sys.modules["torch.distributed.distributed_c10d"]._world
