"""Who keeps a copy of whose state."""

from collections.abc import Hashable, Sequence


def assign(places: Sequence[tuple[str, str]]) -> list[int]:
    """For each (node, pod), the index of its keeper: on another node, or else in another pod.

    One that is alone is its own.
    """
    groups: dict[Hashable, list[int]] = {}
    for depth in (1, 2, 3):
        groups = {}
        for index, place in enumerate(places):
            groups.setdefault((*place, index)[:depth], []).append(index)
        if len(groups) > 1:
            break
    members, keepers = list(groups.values()), [0] * len(places)
    for wards, others in zip(members, members[1:] + members[:1], strict=True):
        for number, ward in enumerate(wards):
            keepers[ward] = others[number % len(others)]
    return keepers
