"""What the readings so far show. A speed is only ever compared with the peers'.

A pod is cleared by one good result, since noise can slow a test down and cannot speed it up. It is
at fault only after bad results in `STRIKES` rounds, and a link counts against it only if the pod at
the other end has been cleared.
"""

import collections
import dataclasses
import functools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from trainshed.protocol.checks import Device, Reading

STRIKES = 3
# A result below this share of the peers' is slow. CPUs, and TCP with them, are shared with others.
GPU_SHARE, CPU_SHARE = 0.5, 0.25


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """A pod in the check."""

    name: str
    node: str
    readings: Sequence[Reading] = ()
    is_busy: bool = False  # its node sends files meanwhile


class Link(NamedTuple):
    """One test of a pair."""

    round: int
    ends: tuple[Subject, Subject]
    medium: str
    speed: float  # in the slower direction
    error: str | None
    crowd: int = 1  # how many tests shared the busier of its nodes

    @property
    def is_remote(self) -> bool:
        return self.ends[0].node != self.ends[1].node

    def other(self, pod: Subject) -> Subject:
        return self.ends[self.ends[0] is pod]


class Evidence:
    def __init__(self, pods: Sequence[Subject]) -> None:
        self.pods = pods
        self.nodes = {pod.node for pod in pods}
        self.links = list(_links(pods))
        self.links_of: dict[Subject, list[Link]] = {pod: [] for pod in pods}
        for link in self.links:
            for pod in link.ends:
                self.links_of[pod].append(link)
        # A link within a node says nothing of the node's own, unless the job needs no other.
        self.telling = [link for link in self.links if self.tells(link)]
        self._expected: dict[int, float] = {}
        good = [link for link in self.links if self._is_good(link)]
        self.cleared = {pod for link in good for pod in link.ends}
        self.witnesses = {pod for link in good if self.tells(link) for pod in link.ends}
        self.cleared_nodes = {pod.node for pod in self.witnesses}

    # Links.

    def tells(self, link: Link) -> bool:
        return link.is_remote or len(self.nodes) == 1

    def expected(self, link: Link) -> float:
        """What a typical link reaches, if it is no less crowded than this one.

        Each node counts once, with its best, or a slow one with many pods would set the standard.
        """

        def speed(other: Link) -> float:
            return other.speed * min(other.crowd / link.crowd, 1)

        if link.crowd not in self._expected:
            speeds, counted = [], set[str]()
            for other in sorted(self.telling, key=speed, reverse=True):
                nodes = {pod.node for pod in other.ends}
                if not (other.error or nodes & counted):
                    speeds.append(speed(other))
                    counted |= nodes
            self._expected[link.crowd] = statistics.median_high(speeds or [0])
        return self._expected[link.crowd]

    def _is_good(self, link: Link) -> bool:
        share = GPU_SHARE if "nccl" in link.medium else CPU_SHARE
        return not link.error and link.speed >= share * self.expected(link)

    def strikes(self, pod: Subject) -> list[Link]:
        """Its bad links to cleared pods. Once its node has as many, it answers for those too."""
        if pod in self.cleared:
            return []
        own = self._strikes_of(pod)
        shared = self._strikes_of_nodes.get(pod.node, [])
        return own if _are_enough(own) or not _are_enough(shared) else shared

    def has_bad_link(self, pod: Subject) -> bool:
        return _are_enough(self.strikes(pod))

    def _strikes_of(self, pod: Subject) -> list[Link]:
        return [
            link
            for link in self.links_of[pod]
            if self.tells(link) and link.other(pod) in self.witnesses
            if link.error or not any(end.is_busy for end in link.ends)
        ]

    @functools.cached_property
    def _strikes_of_nodes(self) -> dict[str, list[Link]]:
        found: dict[str, list[Link]] = collections.defaultdict(list)
        for pod in self.pods:
            if pod.node not in self.cleared_nodes:
                found[pod.node] += self._strikes_of(pod)
        return found

    # Devices.

    @functools.cached_property
    def typical_speeds(self) -> dict[str, float]:
        """By model. Empty if no device works."""
        speeds = collections.defaultdict(list)
        for pod in self.pods:
            for results in _by_device(pod):
                if working := [device for device in results if not device.error]:
                    speeds[working[0].name].append(max(device.speed for device in working))
        return {name: statistics.median_high(found) for name, found in speeds.items()}

    def doubtful_device(self, pod: Subject) -> tuple[int, list[Device]] | None:
        """The first that has miscalculated or has had no good result, with its bad results."""
        devices = list(enumerate(_by_device(pod)))
        for index, results in devices:
            if wrong := [device for device in results if device.miscalculates]:
                return index, wrong
        for index, results in devices:
            if all(map(self._is_bad, results)):
                return index, results
        return None

    def has_bad_device(self, pod: Subject) -> bool:
        """If no device works anywhere, the fault is the image's. A wrong result has no excuse."""
        if not (doubtful := self.doubtful_device(pod)):
            return False
        results = doubtful[1]
        return results[0].miscalculates or (bool(self.typical_speeds) and len(results) >= STRIKES)

    def _is_bad(self, device: Device) -> bool:
        share = GPU_SHARE if device.is_gpu else CPU_SHARE
        typical = self.typical_speeds.get(device.name, 0)
        return bool(device.error) or 0 < device.speed < share * typical


def _are_enough(strikes: Iterable[Link]) -> bool:
    return len({link.round for link in strikes}) >= STRIKES


def _by_device(pod: Subject) -> list[list[Device]]:
    found = collections.defaultdict(list)
    for reading in pod.readings:
        for index, device in enumerate(reading.devices):
            found[index].append(device)
    return list(found.values())


def _links(pods: Sequence[Subject]) -> Iterator[Link]:
    """Only what both ends tell of, so that no pod can make up a test of another."""
    told = {(pod.name, one.round): (pod, one) for pod in pods for one in pod.readings}
    found = []
    for pod, own in told.values():
        if own.partner and pod.name < own.partner and (own.partner, own.round) in told:
            partner, theirs = told[own.partner, own.round]
            if theirs.partner == pod.name:
                speed, error = min(own.speed, theirs.speed), own.error or theirs.error
                found.append(Link(own.round, (pod, partner), own.medium, speed, error))

    def places(link: Link) -> set[tuple[int, str]]:
        return {(link.round, pod.node) for pod in link.ends}

    crowds = collections.Counter(place for link in found for place in places(link))
    return (link._replace(crowd=max(crowds[place] for place in places(link))) for link in found)
