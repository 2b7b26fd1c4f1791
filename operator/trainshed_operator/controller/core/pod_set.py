"""Which pods should exist, and under which names. No name is ever given out twice.

A pod's id is `SLOT-SERIAL`, or `sN-SERIAL` if it was made as a spare. Serials only rise.
"""

from collections.abc import Iterable, Sequence

from trainshed_operator.api.status import PodSet


def pod_id(pods: PodSet, slot: int) -> str:
    return pods.replacements.get(str(slot)) or f"{slot}-{pods.base_serial}"


def pod_name(prefix: str, pods: PodSet, slot: int) -> str:
    return f"{prefix}-{pod_id(pods, slot)}"


def serial(name_or_id: str) -> int:
    return int(name_or_id.rpartition("-")[2])


def has_existed(pods: PodSet, identifier: str) -> bool:
    return serial(identifier) <= pods.seen_serial


def replace(pods: PodSet, slots: Iterable[int], spares: Sequence[str] = ()) -> PodSet:
    """Other pods for these slots: the given spares while they last, and then new ones."""
    fresh, offered = pods.last_serial + 1, iter(spares)
    replaced = {str(slot): next(offered, f"{slot}-{fresh}") for slot in sorted(set(slots))}
    if not replaced:
        return pods
    if len(replaced) == pods.count and not pods.spares:
        return replace_all(pods)
    left = [spare for spare in pods.spares if spare not in replaced.values()]
    return pods.model_copy(
        update={"replacements": pods.replacements | replaced, "spares": left, "last_serial": fresh}
    )


def replace_all(pods: PodSet) -> PodSet:
    if not pods.count:
        return pods
    fresh = pods.last_serial + 1
    return pods.model_copy(
        update={"replacements": {}, "spares": [], "base_serial": fresh, "last_serial": fresh}
    )


def revise(pods: PodSet, revision: str, agent: str | None) -> PodSet:
    """A job keeps its agent until its revision changes, since a group must not mix agents."""
    if revision == pods.revision:
        return pods
    return pods.model_copy(update={"revision": revision, "agent": agent})


def release(pods: PodSet) -> PodSet:
    return replace_all(pods).model_copy(update={"count": 0})


def resize(pods: PodSet, count: int) -> PodSet:
    """Keep the pods of the slots that stay."""
    kept = {slot: name for slot, name in pods.replacements.items() if int(slot) < count}
    resized = pods.model_copy(update={"count": count, "replacements": kept})
    return replace(resized, range(pods.count, count)) if pods.count else resized


def assign(pods: PodSet, members: Sequence[str], spares: Sequence[str]) -> PodSet:
    """The pods with these ids, in the order of their slots."""
    moved = {
        str(slot): identifier
        for slot, identifier in enumerate(members)
        if identifier != f"{slot}-{pods.base_serial}"
    }
    update = {"count": len(members), "replacements": moved, "spares": list(spares)}
    return pods.model_copy(update=update)


def with_spares(pods: PodSet, kept: Sequence[str], count: int) -> PodSet:
    if len(kept) >= count:
        return pods.model_copy(update={"spares": list(kept[:count])})
    fresh = pods.last_serial + 1
    added = [f"s{number}-{fresh}" for number in range(count - len(kept))]
    return pods.model_copy(update={"spares": [*kept, *added], "last_serial": fresh})


def mark_seen(pods: PodSet) -> PodSet:
    if pods.seen_serial == pods.last_serial:
        return pods
    return pods.model_copy(update={"seen_serial": pods.last_serial})
