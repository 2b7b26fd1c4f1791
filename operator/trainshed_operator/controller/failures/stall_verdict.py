"""Which rank holds the others up. A pure function of the ranks' reports."""

import collections
import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence

from trainshed.protocol.stalls import RankReport
from trainshed_operator.controller.failures import waits
from trainshed_operator.controller.failures.waits import Waits

Side = tuple[str, list[int]]  # a call or a place, and the ranks that are there

# Of several ranks that others wait for, one in an earlier of these states is the likelier cause.
_SUSPECT_STATES = ("wedged", "hampered", "silent")


class Kind(enum.Enum):
    STALLED = enum.auto()  # the culprits have not come to where the others wait
    LEFT = enum.auto()  # and never will
    MISMATCH = enum.auto()  # the ranks are in calls that cannot meet
    STUCK = enum.auto()  # all are in a call that should complete, and it does not
    IDLE = enum.auto()  # none is seen to wait for another


@dataclasses.dataclass(frozen=True)
class Verdict:
    kind: Kind
    culprits: list[int]  # none if the reports cannot tell
    others: list[Side]  # the nearest first
    call: str = ""  # the culprits' own, if they are in one
    blames_node: bool = False


def judge(reports: Sequence[RankReport], *, has_lasted: bool = True) -> Verdict | None:
    """Unless the stall `has_lasted`, a rank that is behind may only have been on its way."""
    graph = Waits(reports)
    frozen = [rank for rank, report in graph.reports.items() if report.state == "frozen"]
    if frozen and has_lasted:
        return _blame(Kind.STALLED, frozen, graph)
    behind = [rank for rank in graph.behind if rank not in graph.calls]
    free = [rank for rank in graph.awaited() if rank not in graph.calls]
    if behind and all(graph.reports[rank].state == "blocked" for rank in behind):
        # On a GPU, a send that has met its receive may still queue behind a rank that cannot tell.
        behind += [rank for rank in free if not graph.reports[rank].position]
    if left := [rank for rank in behind if _has_left(graph, rank)]:
        return _blame(Kind.LEFT, left, graph)
    if behind and has_lasted:
        return _blame(Kind.STALLED, _likeliest(graph, behind), graph)
    if mismatch := _find_mismatch(graph):
        return mismatch
    running = [rank for rank in free if graph.reports[rank].state != "finished"]
    if free and not running:
        return _blame(Kind.LEFT, free, graph)
    if not has_lasted:
        return None
    if running:
        return _blame(Kind.STALLED, _likeliest(graph, running), graph)
    return _judge_deadlock(graph) if graph.calls else _judge_idle(graph)


def _has_left(graph: Waits, rank: int) -> bool:
    return graph.reports[rank].state == "finished" or graph.position(rank).has_left


def _likeliest(graph: Waits, ranks: Sequence[int]) -> list[int]:
    """Those that are alike, from the lowest of the most suspect."""
    reports = [graph.reports[rank] for rank in sorted(ranks)]
    # One that is blocked may wait in something that cannot be seen, such as a CUDA graph.
    order = (*_SUSPECT_STATES, "active", "blocked")
    first = next((one for state in order for one in reports if one.state == state), reports[0])
    return [one.rank for one in reports if (one.state, one.place) == (first.state, first.place)]


def _blame(kind: Kind, culprits: Iterable[int], graph: Waits) -> Verdict:
    named = set(culprits)
    leading: set[waits.Node] = {*named}
    leading |= {n for n, to in graph.edges.items() if isinstance(n, waits.Set) and named & {*to}}
    waiting = [rank for rank in sorted(graph.calls) if rank not in named]
    waiting.sort(key=lambda rank: leading.isdisjoint(graph.edges[rank]))
    is_wedged = graph.reports[min(named)].state == "wedged"
    return Verdict(kind, sorted(named), _sides(waiting, graph.calls.get), blames_node=is_wedged)


def _find_mismatch(graph: Waits) -> Verdict | None:
    """The first call that a group's ranks have made in different ways, if one is held up there."""
    for _, members in sorted(graph.groups.items()):
        if not any(graph.is_open(rank, group) for rank, group in members.items()):
            continue
        calls: dict[str, dict[int, str]] = collections.defaultdict(dict)
        for rank, group in members.items():
            for number, call in group.calls.items():
                calls[number][rank] = f"{call} ({waits.describe_number(group, int(number))})"
        for number in sorted(calls, key=int):
            if len(sides := _sides(sorted(calls[number]), calls[number].get)) > 1:
                return _outvote(Kind.MISMATCH, sides)
    return _find_unequal_transfer(graph)


def _find_unequal_transfer(graph: Waits) -> Verdict | None:
    for rank in sorted(graph.calls):
        for other, mine in graph.peers[rank].items():
            theirs = graph.peers.get(other, {}).get(rank)
            if not theirs or graph.reports[rank].state != "failed":
                continue
            if 0 < mine.receives == theirs.sends and mine.received != theirs.sent:
                sent = f"send of {theirs.sent} to rank {rank}", [other]
                received = f"recv of {mine.received} from rank {other}", [rank]
                return Verdict(Kind.MISMATCH, [], [sent, received])
    return None


def _judge_deadlock(graph: Waits) -> Verdict:
    ranks = graph.deadlock()
    # A call need not block. A rank that has begun one and then stalled only seems to wait.
    held = {rank for rank in ranks if _is_held(graph.reports[rank])}
    if held and (loose := [rank for rank in ranks if rank not in held]):
        return _blame(Kind.STALLED, _likeliest(graph, loose), graph)
    sides = _sides(ranks, graph.calls.get)
    if len(sides) > 1 and not graph.behind.isdisjoint(ranks):
        return _outvote(Kind.MISMATCH, sides)
    is_late = len(ranks) == 1 and any(  # its peers have completed the call that it is in
        isinstance(node, waits.Set) and node.kind == "unfinished" for node in graph.edges[ranks[0]]
    )
    if is_late:
        return dataclasses.replace(_blame(Kind.STUCK, ranks, graph), call=graph.calls[ranks[0]])
    return Verdict(Kind.STUCK, [], sides)


def _is_held(report: RankReport) -> bool:
    return report.state in ("blocked", "failed") or bool(report.inside)


def _judge_idle(graph: Waits) -> Verdict | None:
    reports = graph.reports
    running = [rank for rank in sorted(reports) if reports[rank].state != "finished"]
    if not running:
        return None
    # The program may wait in a way that cannot be seen. Then most of its ranks are in one place.
    sides = _sides(running, lambda rank: reports[rank].place)
    odd = [rank for rank in running if reports[rank].state in _SUSPECT_STATES]
    odd = odd or _outvote(Kind.IDLE, sides).culprits
    if not odd and len(sides) > 1:
        odd = [rank for rank in running if reports[rank].state == "active"]
        if len(odd) in (0, len(running)):
            return Verdict(Kind.IDLE, [], sides)
    culprits = _likeliest(graph, odd or running)
    others = sorted({*running} - {*culprits})
    verdict = _blame(Kind.IDLE, culprits, graph)
    return dataclasses.replace(verdict, others=_sides(others, lambda rank: reports[rank].place))


def _outvote(kind: Kind, sides: list[Side]) -> Verdict:
    """The smallest side is at fault if another has most of the ranks."""
    ordered = sorted(sides, key=lambda side: -len(side[1]))
    if len(sides) < 2 or 2 * len(ordered[0][1]) <= sum(len(ranks) for _, ranks in sides):
        return Verdict(kind, [], sides)
    call, culprits = ordered.pop()
    return Verdict(kind, culprits, ordered, call)


def _sides(ranks: Iterable[int], where: Callable[[int], str | None]) -> list[Side]:
    found: Mapping[str, list[int]] = collections.defaultdict(list)
    for rank in ranks:
        found[where(rank) or ""].append(rank)
    return list(found.items())
