"""Which job yields to which, when jobs wait for the same room.

The stock scheduler places pods one by one, so two jobs can each hold part of what both need. The
admission queue puts the waiting jobs in one order, by priority and then by age, and a job that
holds part of a group yields to one ahead of it that could use the room. So the first in line gains
all the room that comes free, and no wait is circular.

That job must not keep the others out for ever. If it would not fit even with every other
TrainJob gone, it goes to the end of the line. There it also yields to jobs that stand in no
line: those that an external queue has admitted, and running ones that want further pods.

Nothing here is stored: a new operator works it all out again from the pods.
"""

import collections
import dataclasses
import datetime
from collections.abc import Iterable, Mapping

from trainshed_operator.controller.admission import fit

# The scheduler's verdict on a pod stands until it tries again. A job gives way only once it has
# gained no pod for the first of these, and is taken not to fit after the second, which outlasts
# the scheduler's longest back-off.
SETTLING_TIME = datetime.timedelta(seconds=3)
DOUBTING_TIME = datetime.timedelta(seconds=12)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Claim:
    """What one job holds and wants."""

    name: str
    namespace: str
    age: tuple[str, datetime.datetime]  # its creation, which is only to the second, and a tie-break
    needs: fit.Needs | None  # None while it has no pod
    strategy: str
    least: int  # pods
    holding: Mapping[str, int]  # pods by node
    idle: frozenset[str] = frozenset()  # the nodes where it has pods that it could give up
    waiting: bool = False  # it lacks part of its minimum
    blocked: bool = False  # and the scheduler has found no room for that part
    short_of: frozenset[str] = frozenset()  # the resources that the scheduler named
    growing: bool = False  # it has its minimum, and would like more
    yielded: bool = False  # it has given way, and asks for no pods meanwhile


@dataclasses.dataclass(frozen=True)
class Rival:
    uid: str
    name: str
    namespace: str
    senior: bool  # if not, it is ahead only because it can fit


@dataclasses.dataclass(frozen=True, kw_only=True)
class Position:
    """A job's place in the line."""

    behind: Rival | None = None
    give_way: bool = False
    room: int | None = None  # if it cannot fit: how many of its pods could
    others_wait: bool = False


@dataclasses.dataclass(kw_only=True)
class _Entry:
    """A claim, and what must be remembered of the job while it has no pod."""

    uid: str
    claim: Claim
    needs: fit.Needs
    steady_since: datetime.datetime
    short_of: frozenset[str] = frozenset()
    doubted_since: datetime.datetime | None = None
    room: int | None = None

    @property
    def place(self) -> tuple[int, str, datetime.datetime, str]:
        return -self.needs.priority, *self.claim.age, self.uid

    @property
    def is_out_of_line(self) -> bool:
        """It is short of room, but only a job that cannot fit owes it any."""
        return bool(self.claim.short_of) and not self.claim.waiting

    @property
    def is_pressing(self) -> bool:
        return self.is_out_of_line or (self.claim.blocked and self.doubted_since is None)

    def outranks(self, other: "_Entry") -> bool:
        return self.claim.waiting and self.place < other.place

    def as_rival_of(self, other: "_Entry") -> Rival:
        return Rival(self.uid, self.claim.name, self.claim.namespace, senior=self.outranks(other))


class _Freeable:
    """The most pods of one shape that each node could take with no TrainJob on it."""

    def __init__(self, by_node: Mapping[str, int]) -> None:
        self._by_node = {node: pods for node, pods in by_node.items() if pods}
        self._total = sum(by_node.values())
        self._most = max(by_node.values(), default=0)

    def room(self, claim: Claim) -> int:
        """With what the job holds already. Only its own nodes are looked at, as jobs are many."""
        own = [(self._by_node.get(node, 0), held) for node, held in claim.holding.items()]
        if claim.strategy == "STRICT_SPREAD":
            return len(self._by_node) + sum(1 for freeable, _ in own if not freeable)
        if claim.strategy == "STRICT_PACK":  # its first pod has chosen the node
            return max(map(max, own), default=self._most)
        return self._total + sum(max(held - freeable, 0) for freeable, held in own)


class AdmissionQueue:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._nodes: dict[str, fit.Node] = {}
        self._capacities: dict[fit.Needs, dict[str, int]] = {}
        self._overlaps: dict[tuple[fit.Needs, fit.Needs], bool] = {}  # within one review

    def note_node(self, node: fit.Node) -> None:
        if self._nodes.get(node.name) != node:
            self._nodes[node.name] = node
            self._capacities.clear()

    def forget_nodes(self, names: Iterable[str]) -> None:
        for name in names:
            self._nodes.pop(name, None)
            self._capacities.clear()

    def note(self, uid: str, claim: Claim | None, now: datetime.datetime) -> None:
        entry = self._entries.get(uid)
        needs = (claim.needs if claim else None) or (entry.needs if entry else None)
        if claim is None or needs is None:
            self._entries.pop(uid, None)
            return
        if entry is None or not claim.waiting or claim.least != entry.claim.least:
            entry = self._entries[uid] = _Entry(uid=uid, claim=claim, needs=needs, steady_since=now)
        if (claim.holding, claim.blocked) != (entry.claim.holding, entry.claim.blocked):
            entry.steady_since = now
        entry.claim, entry.needs = claim, needs
        if claim.blocked or entry.is_out_of_line:
            entry.short_of = claim.short_of

    def review(self, now: datetime.datetime) -> dict[str, Position]:
        """The position of each job that wants more than it has."""
        waiting = [entry for entry in self._entries.values() if entry.claim.waiting]
        if not waiting:
            self._capacities.clear()
            return {}
        self._overlaps.clear()
        self._weigh_hopes(waiting, now)
        # Of jobs that want the same, only the first matters to those behind them.
        rivals: dict[object, _Entry] = {}
        line = sorted(waiting, key=lambda entry: entry.place)
        line += [entry for entry in self._entries.values() if entry.is_out_of_line]
        for entry in line:
            if entry.room is None:
                rivals.setdefault((entry.needs, entry.short_of, entry.is_pressing), entry)
        return {
            entry.uid: self._position(entry, rivals.values(), now, others_wait=len(line) > 1)
            for entry in self._entries.values()
            if entry.claim.waiting or entry.claim.growing
        }

    def _position(
        self, entry: _Entry, rivals: Iterable[_Entry], now: datetime.datetime, *, others_wait: bool
    ) -> Position:
        ahead = [
            rival
            for rival in rivals
            if (entry.room is not None or rival.outranks(entry)) and self._contend(rival, entry)
        ]
        owed = [rival for rival in ahead if self._must_give_way(entry, rival, now)]
        first = next(iter(owed or ahead), None)
        return Position(
            behind=first.as_rival_of(entry) if first else None,
            give_way=bool(owed),
            room=entry.room,
            others_wait=others_wait,
        )

    def _must_give_way(self, entry: _Entry, rival: _Entry, now: datetime.datetime) -> bool:
        """Pods that hold nothing stay, as the autoscaler must hear of every job at once."""
        claim = entry.claim
        if claim.yielded:  # so that those who gave way come back one by one
            return True
        if claim.growing:
            return rival.is_pressing
        stuck = claim.blocked and now >= entry.steady_since + SETTLING_TIME
        in_the_way = not self._capacity(rival.needs).keys().isdisjoint(claim.idle)
        return rival.is_pressing and stuck and in_the_way

    def _contend(self, rival: _Entry, entry: _Entry) -> bool:
        if rival.short_of.isdisjoint(name for name, _ in entry.needs.amounts):
            return False
        pair = rival.needs, entry.needs
        if pair not in self._overlaps:
            theirs, ours = map(self._capacity, pair)
            self._overlaps[pair] = not theirs.keys().isdisjoint(ours)
        return self._overlaps[pair]

    def _weigh_hopes(self, waiting: list[_Entry], now: datetime.datetime) -> None:
        held = self._held() if any(entry.claim.blocked for entry in waiting) else {}
        freeable: dict[object, _Freeable] = {}
        for entry in waiting:
            if not entry.claim.blocked:  # nothing new is known, so only a firm finding stands
                entry.doubted_since = None if entry.room is None else entry.doubted_since
                continue
            shape = entry.needs, entry.short_of
            if shape not in freeable:
                freeable[shape] = self._freeable(entry, held)
            room = freeable[shape].room(entry.claim)
            entry.doubted_since = (entry.doubted_since or now) if room < entry.claim.least else None
            firm = entry.doubted_since is not None and now >= entry.doubted_since + DOUBTING_TIME
            entry.room = room if firm else None

    def _held(self) -> dict[str, collections.Counter[str]]:
        """What all TrainJobs hold, by node."""
        held: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for entry in self._entries.values():
            for node, pods in entry.claim.holding.items():
                for name, amount in entry.needs.amounts:
                    held[node][name] += amount * pods
        return held

    def _freeable(self, entry: _Entry, held: Mapping[str, collections.Counter[str]]) -> _Freeable:
        """We do not see other workloads' pods, but know that they leave under one pod's room."""
        scarce = [pair for pair in entry.needs.amounts if pair[0] in entry.short_of]
        by_node = {
            node: min(capacity, max(-(-held[node][name] // amount) for name, amount in scarce))
            for node, capacity in self._capacity(entry.needs).items()
            if scarce and node in held
        }
        return _Freeable(by_node)

    def _capacity(self, needs: fit.Needs) -> dict[str, int]:
        if needs not in self._capacities:
            sizes = ((name, fit.capacity(needs, node)) for name, node in self._nodes.items())
            self._capacities[needs] = {name: size for name, size in sizes if size}
        return self._capacities[needs]
