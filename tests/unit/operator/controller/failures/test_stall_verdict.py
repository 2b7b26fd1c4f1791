"""Which rank holds the others up, in seeded jobs with groups, sends and receives."""

import collections
import dataclasses
import random

import pytest

from trainshed.protocol.stalls import Group, Peer, Position, RankReport
from trainshed_operator.controller.failures import stall_wording
from trainshed_operator.controller.failures.stall_verdict import Kind, judge

SEEDS = 300


class Job:
    """A correct program: each rank takes its part of one sequence of exchanges, in order.

    A rank may begin `lead` more before its earliest has completed, as it does under NCCL.
    """

    def __init__(self, seed, *, least=2):
        self.chance = chance = random.Random(seed)
        self.size, self.lead = chance.randint(least, 9), chance.choice([0, 0, 3])
        everyone = list(range(self.size))
        self.groups = [everyone]
        self.groups += [chance.sample(everyone, chance.randint(2, self.size)) for _ in range(3)]
        self.exchanges = [self._draw() for _ in range(30)] + [(0, everyone)]

    def _draw(self):
        if self.chance.random() < 0.4:
            return None, self.chance.sample(range(self.size), 2)
        index = self.chance.randrange(len(self.groups))
        return index, self.groups[index]

    def part(self, rank):
        return [number for number, (_, ranks) in enumerate(self.exchanges) if rank in ranks]

    def reports(self, *, stops=None, differs=None):
        """`stops` is a rank and how many it begins. `differs` is a rank and an exchange."""
        completed, begun = set(), {}
        for _ in self.exchanges:
            for rank in range(self.size):
                part = self.part(rank)
                over = next((i for i, one in enumerate(part) if one not in completed), len(part))
                limit = stops[1] if stops and stops[0] == rank else len(part)
                begun[rank] = part[: min(over + 1 + self.lead, limit)]
            firsts = {r: next((n for n in begun[r] if n not in completed), None) for r in begun}
            ready = {n for n in firsts.values() if n is not None and n != (differs or [0, -1])[1]}
            completed |= {n for n in ready if all(firsts[r] == n for r in self.exchanges[n][1])}
        return [self._report(rank, begun[rank], completed, differs) for rank in range(self.size)]

    def _report(self, rank, begun, completed, differs):
        counts, done = collections.Counter(), collections.Counter()
        calls, peers = collections.defaultdict(dict), {}
        for number in begun:
            index, ranks = self.exchanges[number]
            if index is None:
                [other] = set(ranks) - {rank}
                peer = peers.setdefault(other, Peer(rank=other))
                peer.sends += rank == ranks[0]
                peer.receives += rank == ranks[1]
                continue
            counts[index] += 1
            done[index] += number in completed
            calls[index][str(counts[index])] = "odd" if differs == (rank, number) else "all_reduce"
        groups = [
            Group(
                id=str(i), name="g", size=len(ranks), begun=counts[i], done=done[i], calls=calls[i]
            )
            for i, ranks in enumerate(self.groups)
            if rank in ranks
        ]
        position = Position(groups=groups, peers=list(peers.values()))
        state = "active" if completed.issuperset(begun) else "blocked"
        return RankReport(rank=rank, state=state, position=position)

    def stalled(self, **fields):
        rank = self.chance.randrange(self.size)
        reports = self.reports(stops=(rank, self.chance.randrange(len(self.part(rank)))))
        fields.setdefault("state", self.chance.choice(["active", "blocked"]))
        reports[rank] = dataclasses.replace(reports[rank], **fields)
        self.chance.shuffle(reports)
        return rank, reports


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"state": "active"}, Kind.STALLED),
        ({"state": "finished"}, Kind.LEFT),
        ({"state": "finished", "position": None}, Kind.LEFT),
        ({"state": "silent", "position": None}, Kind.STALLED),
        ({"state": "frozen", "position": None}, Kind.STALLED),
    ],
    ids=["asleep", "exited", "exited without a word", "holding the GIL", "frozen"],
)
def test_the_rank_that_stops_is_named_however_the_others_wait(fields, kind):
    for seed in range(SEEDS):
        rank, reports = Job(seed).stalled(**fields)
        verdict = judge(reports)
        assert (verdict.kind, verdict.culprits, verdict.blames_node) == (kind, [rank], False), seed


def test_it_is_named_when_a_watchdog_has_ended_some_of_the_others():
    for seed in range(SEEDS):
        job = Job(seed)
        rank, reports = job.stalled(state="active")
        ends = [{}, {"state": "failed"}, {"state": "failed", "position": None}]
        reports = [
            one if one.rank == rank else dataclasses.replace(one, **job.chance.choice(ends))
            for one in reports
        ]
        assert judge(reports).culprits == [rank], seed


def test_a_call_that_differs_is_outvoted_but_one_of_two_is_not():
    for seed in range(SEEDS):
        job = Job(seed)
        number = job.chance.choice([n for n, (i, _) in enumerate(job.exchanges) if i is not None])
        ranks = job.exchanges[number][1]
        rank = job.chance.choice(ranks)
        verdict = judge(job.reports(differs=(rank, number)))
        assert (verdict.kind, verdict.culprits) == (Kind.MISMATCH, [rank] * (len(ranks) > 2)), seed
        said = stall_wording.summary(verdict, verdict.call, has_ended=True)
        assert "odd" in said
        assert "all_reduce" in said


def test_no_report_breaks_the_verdict_or_its_words():
    for seed in range(SEEDS):
        job = Job(seed)
        chance, (_, reports) = job.chance, job.stalled()
        _, strangers = Job(seed + SEEDS).stalled()
        states = ["blocked", "active", "silent", "wedged", "hampered", "finished", "failed"]
        mixed = [
            dataclasses.replace(
                one, state=chance.choice(states), inside=chance.choice(["", "recv"])
            )
            for one in chance.sample(reports + strangers, chance.randint(0, len(reports)))
        ]
        by_rank = {one.rank: one for one in mixed}
        if verdict := judge(mixed, has_lasted=chance.random() < 0.8):
            assert by_rank.keys() >= set(verdict.culprits)
            own = [
                stall_wording.own_part(verdict, by_rank[r], has_ended=True)
                for r in verdict.culprits
            ]
            assert stall_wording.summary(verdict, "".join(own), has_ended=True), seed
            stall_wording.stacks(verdict, by_rank)


def at(rank, begun, done, state="blocked", **fields):
    calls = {str(number): "all_reduce" for number in range(1, begun + 1)}
    group = Group(id="0", name="g", size=3, begun=begun, done=done, calls=calls)
    return RankReport(rank=rank, state=state, position=Position(groups=[group]), **fields)


def receiving(rank, source, state="blocked"):
    return RankReport(
        rank=rank, state=state, position=Position(peers=[Peer(rank=source, receives=1)])
    )


def test_a_cycle_has_no_culprit_and_those_who_only_wait_for_it_are_left_out():
    verdict = judge([receiving(0, 1), receiving(1, 2), receiving(2, 3), receiving(3, 1)])
    assert (verdict.kind, verdict.culprits) == (Kind.MISMATCH, [])
    assert [ranks for _, ranks in verdict.others] == [[1], [2], [3]]


def test_a_rank_that_has_only_posted_its_receive_is_no_part_of_a_cycle():
    assert judge([receiving(0, 1), receiving(1, 0, "active")]).culprits == [1]


def test_a_call_that_all_have_begun_has_no_culprit_unless_one_alone_is_still_in_it():
    stuck = judge([at(0, 5, 4), at(1, 5, 4), at(2, 5, 4)])
    assert (stuck.kind, stuck.culprits) == (Kind.STUCK, [])
    late = judge([at(0, 6, 5), at(1, 6, 4), at(2, 6, 5)])
    assert (late.kind, late.culprits, late.blames_node) == (Kind.STUCK, [1], False)


def test_a_rank_that_was_on_its_way_when_a_connection_broke_is_not_named():
    reports = [at(0, 5, 5, "failed"), at(1, 5, 5, "failed"), at(2, 4, 4, "active")]
    assert judge(reports, has_lasted=False) is None
    assert judge(reports).culprits == [2]


def test_a_frozen_rank_comes_before_an_idle_one():
    assert judge(
        [at(0, 4, 4, "active"), at(1, 5, 4), RankReport(rank=2, state="frozen")]
    ).culprits == [2]


def test_only_a_sleep_in_the_driver_is_evidence_against_the_node():
    assert judge([at(0, 5, 4), at(1, 5, 4), at(2, 4, 4, "wedged")]).blames_node


def test_where_no_wait_can_be_seen_the_rank_that_is_elsewhere_is_named():
    places = ["a.py:1 in step", "a.py:9 in load", "a.py:1 in step"]
    reports = [RankReport(rank=r, state="blocked", place=place) for r, place in enumerate(places)]
    assert judge(reports).culprits == [1]
    assert judge(reports[:2]).culprits == []
