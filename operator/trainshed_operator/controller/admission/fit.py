"""Which nodes a pod could go to, if they were empty. The scheduler decides."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

NODE_NAME = "metadata.name"  # as a key, it stands for the node's name and not for a label
# Stands for GPUs that come by a claim. A node does not say how many it has.
CLAIMED = "claimed GPUs"


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    """None matches anything."""

    key: str | None = None
    value: str | None = None
    effect: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Node:
    name: str
    allocatable: Mapping[str, int]  # in thousandths, as are requests
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)
    taints: tuple[Taint, ...] = ()  # those that keep pods off


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """What a pod asks of a node."""

    requests: tuple[tuple[str, int], ...]
    priority: int = 0
    terms: tuple[tuple[Requirement, ...], ...] = ((),)  # all of any one must hold
    tolerations: tuple[Toleration, ...] = ()
    claimed: int = 0

    @property
    def amounts(self) -> tuple[tuple[str, int], ...]:
        """All that it can be short of."""
        return (*self.requests, (CLAIMED, self.claimed)) if self.claimed else self.requests


def capacity(needs: Needs, node: Node) -> int:
    """How many such pods the empty node would take."""
    labels = {**node.labels, NODE_NAME: node.name}
    if not any(all(_holds(each, labels.get(each.key)) for each in term) for term in needs.terms):
        return 0
    if not all(is_tolerated(taint, needs.tolerations) for taint in node.taints):
        return 0
    return min(node.allocatable.get(name, 0) // amount for name, amount in needs.requests)


def _holds(requirement: Requirement, value: str | None) -> bool:
    match requirement.operator:
        case "In" | "NotIn":
            return (value in requirement.values) == (requirement.operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (requirement.operator == "Exists")
    try:
        difference = int(value or "") - int(requirement.values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if requirement.operator == "Gt" else difference < 0


def is_tolerated(taint: Taint, tolerations: tuple[Toleration, ...]) -> bool:
    return any(
        all(wanted in (None, given) for wanted, given in zip(toleration, taint, strict=True))
        for toleration in tolerations
    )
