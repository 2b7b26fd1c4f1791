"""What training code can learn about a drain: an eviction, a suspension or a resize."""

import dataclasses

from trainshed.ipc import draining


@dataclasses.dataclass(frozen=True)
class PreemptionInfo:
    """Ray Train's fields. No rank is listed for a suspension or a resize."""

    deadline_ms: int | None  # Unix time
    preempted_node_to_ranks: dict[str, list[int]]

    @property
    def preempted_node_ids(self) -> list[str]:
        return sorted(self.preempted_node_to_ranks)

    @property
    def preempted_ranks(self) -> list[int]:
        return sorted(set().union(*self.preempted_node_to_ranks.values()))


def get_preemption_info() -> PreemptionInfo | None:
    """The notice of a drain, if one has begun. Every rank must call it, and all get the same."""
    notice = draining.ask("get_preemption_info")
    if notice is None:
        return None
    return PreemptionInfo(round(notice.deadline * 1000), notice.ranks_by_node)
