"""Who waits for whom, by the ranks' reports. The graph is no larger than they are.

A rank points to the ranks that it waits for, or to a `Set` of them, which all who wait for the
same ranks share.
"""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainshed.protocol import stalls
from trainshed.protocol.stalls import Group, Position, RankReport

_UNKNOWN = Position()
_LEAVING = "destroy_process_group"


class Set(NamedTuple):
    kind: str
    group: str = ""


Node = int | Set
ANYONE = Set("anyone")  # for a rank that waits, and cannot say for whom


class Waits:
    def __init__(self, reports: Sequence[RankReport]) -> None:
        self.reports = {report.rank: report for report in reports}
        self.groups: dict[str, dict[int, Group]] = collections.defaultdict(dict)  # by id and rank
        self.peers = {
            rank: {peer.rank: peer for peer in self.position(rank).peers} for rank in self.reports
        }
        for rank in self.reports:
            for group in self.position(rank).groups:
                self.groups[group.id][rank] = group
        self.edges: dict[Node, list[Node]] = {}
        self.calls: dict[int, str] = {}  # of each rank that waits, in words
        self.behind: set[int] = set()  # they have yet to begin their part of a call that has begun
        self._fewest = {
            key: min(group.begun for group in members.values())
            for key, members in self.groups.items()
        }
        for rank, report in self.reports.items():
            if waits := list(self._waits_of(report)):
                self.edges[rank], self.calls[rank] = [node for node, _ in waits], waits[0][1]
        for node in {node for nodes in self.edges.values() for node in nodes}:
            if isinstance(node, Set):
                self.edges[node] = list(self._ranks_in(node))
            if isinstance(node, int) or node.kind == "behind":
                self.behind.update(
                    self.ranks([node] if isinstance(node, int) else self.edges[node])
                )

    def position(self, rank: int) -> Position:
        return self.reports[rank].position or _UNKNOWN

    def is_open(self, rank: int, group: Group) -> bool:
        """Whether its latest call may not have completed. One that has failed counts as over."""
        has_failed = self.reports[rank].state == "failed" and group is self.position(rank).groups[0]
        return group.done < group.begun or (has_failed and group.begun > 0)

    def awaited(self) -> set[int]:
        return set(self.ranks(node for nodes in self.edges.values() for node in nodes))

    def deadlock(self) -> list[int]:
        """Ranks that wait for each other and for no other. All who are awaited must wait too."""
        backward: dict[Node, list[Node]] = collections.defaultdict(list)
        for source, nodes in self.edges.items():
            for node in nodes:
                backward[node].append(source)
        # The last search against the arrows that finds anything new begins where they all lead.
        seen: set[Node] = set()
        starts = [rank for rank in sorted(self.calls) if _reach(backward, rank, seen)]
        found: set[Node] = set()
        _reach(self.edges, starts[-1], found)
        return sorted(self.ranks(found))

    @staticmethod
    def ranks(nodes: Iterable[Node]) -> Iterator[int]:
        return (node for node in nodes if isinstance(node, int))

    def _waits_of(self, report: RankReport) -> Iterator[tuple[Node, str]]:
        position = self.position(report.rank)
        has_gone = report.state == "finished" or (position.has_left and report.state != "failed")
        found = [] if has_gone else [*self._in_groups(report.rank), *self._for_peers(report.rank)]
        yield from found
        if found or report.state == "finished":
            return
        if report.inside not in ("", _LEAVING):
            yield ANYONE, report.inside
        elif report.state == "failed":
            latest = next((group for group in position.groups[:1] if group.begun), None)
            yield ANYONE, describe_call(latest, latest.begun) if latest else "a collective"

    def _in_groups(self, rank: int) -> Iterator[tuple[Node, str]]:
        # The earliest comes first: on a GPU, all later ones queue behind it.
        for group in reversed(self.position(rank).groups):
            if not self.is_open(rank, group):
                continue
            fewest, first_open = self._fewest[group.id], min(group.done + 1, group.begun)
            if fewest < group.begun:
                # gloo's numbers have gaps.
                missed = fewest + 1 if str(fewest + 1) in group.calls else first_open
                yield Set("behind", group.id), describe_call(group, missed)
            elif str(group.done + 1) not in group.calls:
                continue  # nothing shows that it still waits
            elif len(self.groups[group.id]) < group.size:
                yield ANYONE, describe_call(group, first_open)
            else:
                yield Set("unfinished", group.id), describe_call(group, first_open)

    def _for_peers(self, rank: int) -> Iterator[tuple[Node, str]]:
        for other, mine in self.peers[rank].items():
            report = self.reports.get(other)
            if not report or other == rank:
                continue
            theirs = self.peers[other].get(rank)
            if not theirs and (not report.position or len(self.peers[other]) >= stalls.MAX_PEERS):
                # All that is known is that the other does not run as it should.
                if not report.position and report.state != "failed":
                    yield ANYONE, f"a send or recv with rank {other}"
                continue
            takes_any = self.position(other).receives_from_any
            if mine.receives > (theirs.sends if theirs else 0):
                yield other, f"recv of {mine.received} from rank {other}"
            elif mine.sends > (theirs.receives if theirs else 0) and not takes_any:
                yield other, f"send of {mine.sent} to rank {other}"

    def _ranks_in(self, node: Set) -> Iterable[int]:
        if node == ANYONE:
            free = [rank for rank in self.reports if rank not in self.calls]
            return free or self.calls
        members = self.groups[node.group]
        if node.kind == "behind":
            return (rank for rank, one in members.items() if one.begun == self._fewest[node.group])
        # All have begun it. One that is held up by an earlier call keeps the others in it.
        least = min(one.done for one in members.values())
        return (rank for rank, one in members.items() if one.done == least)


def describe_call(group: Group, number: int) -> str:
    return f"{group.calls.get(str(number), 'a collective')} ({describe_number(group, number)})"


def describe_number(group: Group, number: int) -> str:
    return f"call {number} of {group.name}"


def _reach(edges: Mapping[Node, list[Node]], start: Node, seen: set[Node]) -> bool:
    """Add all that can be reached to `seen`, and say whether `start` was new."""
    is_new, todo = start not in seen, [start]
    while todo:
        if (node := todo.pop()) not in seen:
            seen.add(node)
            todo += edges.get(node, ())
    return is_new
