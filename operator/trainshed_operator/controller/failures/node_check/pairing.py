"""Who tests with whom in the next round."""

import collections
import heapq
import itertools
from collections.abc import Iterable, Iterator

from trainshed_operator.controller.failures.node_check.evidence import STRIKES, Evidence, Subject

Pair = tuple[Subject, Subject]
Round = dict[Subject, Subject | None]  # each pod that takes part, and its partner

_CANDIDATES = 32  # so that pairing takes a constant time for each pod


def next_round(evidence: Evidence) -> Round:
    """Empty once another round could show nothing more."""
    open_cases = [pod for pod in evidence.pods if _is_open(evidence, pod)]
    able = [pod for pod in open_cases if not _cannot_pair(pod)]
    planned: Round = {}

    def take(pairs: Iterable[Pair]) -> None:
        for one, other in pairs:
            planned[one], planned[other] = other, one

    def free(pods: Iterable[Subject]) -> list[Subject]:
        return [pod for pod in pods if pod not in planned]

    rounds = len({link.round for link in evidence.telling})
    if evidence.witnesses or rounds < STRIKES:
        uncleared = [pod for pod in able if pod not in evidence.cleared]
        witnesses = [pod for pod in able if pod in evidence.witnesses]
        take(_control(evidence, able))
        take(_with_witnesses(evidence, free(uncleared), free(witnesses)))
        left = free(uncleared)
        left = left[:1] + left[1 + rounds :] + left[1 : 1 + rounds]  # other pairs in each round
        take(_across_nodes(left))
        # A pod that has done badly between nodes is not cleared by a test within one.
        is_one_node = len(evidence.nodes) == 1
        take(_within_nodes(p for p in free(left) if is_one_node or not evidence.links_of[p]))
    unproven = (pod for pod in free(open_cases) if _needs_device_test(evidence, pod))
    return planned | dict.fromkeys(unproven)


def hubs(evidence: Evidence) -> list[set[Subject]]:
    """The pods and nodes that have been in every test. If one is slow, nothing shows it."""
    if not evidence.telling:
        return []
    ends = evidence.telling[0].ends
    parts = [{pod for pod in evidence.pods if pod.node == end.node} for end in ends]
    parts = (parts if len(evidence.nodes) > 1 else []) + [{end} for end in ends]
    return [part for part in parts if all(part & {*link.ends} for link in evidence.telling)]


def _is_open(evidence: Evidence, pod: Subject) -> bool:
    return not (evidence.has_bad_link(pod) or evidence.has_bad_device(pod))


def _cannot_pair(pod: Subject) -> bool:
    """Its partner would wait for it in vain."""
    if not any(reading.devices for reading in pod.readings):
        return len(pod.readings) > 1
    return any(device.error for device in pod.readings[-1].devices)


def _needs_device_test(evidence: Evidence, pod: Subject) -> bool:
    if not any(reading.devices for reading in pod.readings):
        return len(pod.readings) < STRIKES
    doubtful = evidence.doubtful_device(pod)
    return doubtful is not None and len(doubtful[1]) < STRIKES


def _control(evidence: Evidence, pods: list[Subject]) -> list[Pair]:
    """A pair that leaves out a hub."""
    for hub in hubs(evidence):
        others = [pod for pod in pods if pod not in hub]
        others.sort(key=lambda pod: len(evidence.links_of[pod]))
        pairs = _across_nodes(others) if len(evidence.nodes) > 1 else _within_nodes(others)
        if pair := next(pairs, None):
            return [pair]
    return []


def _with_witnesses(
    evidence: Evidence, pods: list[Subject], witnesses: list[Subject]
) -> Iterator[Pair]:
    """Each with one that it has not met, if it can: a single bad path is no node's fault."""
    offered = dict.fromkeys(_interleaved(witnesses))
    spans_nodes = len(evidence.nodes) > 1
    for pod in _interleaved(sorted(pods, key=lambda pod: -len(evidence.strikes(pod)))):
        met = [link.other(pod) for link in evidence.links_of[pod]]
        near = itertools.islice(offered, _CANDIDATES)
        if fitting := [other for other in near if other.node != pod.node or not spans_nodes]:
            nodes = [other.node for other in met]
            partner = min(fitting, key=lambda other: (nodes.count(other.node), met.count(other)))
            del offered[partner]
            yield pod, partner


def _across_nodes(pods: list[Subject]) -> Iterator[Pair]:
    """Always from the two nodes with the most pods left, so that few are left over."""
    heap = [(-len(left), order, left[::-1]) for order, left in enumerate(_by_node(pods))]
    heapq.heapify(heap)
    while len(heap) > 1:
        both = heapq.heappop(heap), heapq.heappop(heap)
        yield both[0][2].pop(), both[1][2].pop()
        for _, order, left in both:
            if left:
                heapq.heappush(heap, (-len(left), order, left))


def _within_nodes(pods: Iterable[Subject]) -> Iterator[Pair]:
    for on_node in _by_node(pods):
        yield from zip(on_node[::2], on_node[1::2], strict=False)


def _interleaved(pods: Iterable[Subject]) -> list[Subject]:
    """Each node's first pod, then each node's second."""
    return [pod for row in itertools.zip_longest(*_by_node(pods)) for pod in row if pod]


def _by_node(pods: Iterable[Subject]) -> list[list[Subject]]:
    found = collections.defaultdict(list)
    for pod in pods:
        found[pod.node].append(pod)
    return list(found.values())
