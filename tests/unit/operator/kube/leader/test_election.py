"""The rules of the election, alone and among rivals with bad clocks, pauses and a bad network."""

import heapq
import itertools
import random

import pytest

from trainshed_operator.kube.leader import election
from trainshed_operator.kube.leader.election import Election, Record


def leader():
    state = Election("us")
    state.won(Record("us", "1"), sent_at=100, now=103)
    return state


def test_the_time_to_act_runs_from_the_sending_of_the_claim():
    state = leader()
    assert state.leads(1, 109.9)
    assert not state.leads(1, 110)


def test_a_renewal_that_is_answered_too_late_begins_a_new_term():
    state = leader()
    state.won(Record("us", "2"), sent_at=108, now=109)
    assert state.leads(1, 117)
    state.won(Record("us", "3"), sent_at=117, now=119)
    assert (state.leads(1, 119), state.leads(2, 119)) == (False, True)


@pytest.mark.parametrize("holder", ["them", None])
def test_a_leader_stops_when_it_reads_that_it_is_not_the_holder(holder):
    state = leader()
    state.observe(Record(holder, "2"), 104)
    assert not state.leads(1, 104)


def test_a_rival_is_waited_for_from_the_last_change_that_we_saw_whatever_time_it_wrote():
    state = Election("us")
    state.observe(Record("them", "1970-01-01T00:00:00Z"), 100)
    state.observe(Record("them", "1970-01-01T00:00:02Z"), 102)
    state.observe(Record("them", "1970-01-01T00:00:02Z"), 110)
    assert (state.may_claim(116.9), state.may_claim(117)) == (False, True)
    assert state.may_claim(110, rival_is_dead=True)


def test_a_longer_duration_is_honoured_and_a_release_is_not_waited_for():
    state = Election("us")
    state.observe(Record("them", "1", duration_s=60), 100)
    assert not state.may_claim(159)
    state.observe(Record(None, "1", duration_s=60), 101)
    assert state.may_claim(101)


def test_deleting_the_lease_does_not_free_it_early():
    state = Election("us")
    state.observe(Record("them", "1"), 100)
    state.observe(None, 110)  # it may have been renewed just before
    state.observe(None, 120)
    assert (state.may_claim(124.9), state.may_claim(125)) == (False, True)


class Contest:
    """Each candidate is a generator that yields how long it waits, in true time."""

    CALM_FROM, END = 400, 460

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.time, self.stored, self.renewals = 0.0, None, itertools.count()
        self.leading = {}  # by name: whether it would act now

    def delay(self):
        troubled = self.time < self.CALM_FROM and self.random.random() < 0.1
        return self.random.uniform(0, 25 if troubled else 0.1)

    def happens(self, chance):
        return self.time < self.CALM_FROM and self.random.random() < chance

    def candidate(self, name):
        rate, offset = self.random.uniform(0.85, 1.15), self.random.uniform(-1e6, 1e6)
        state = Election(name)

        def clock():
            return self.time * rate + offset

        self.leading[name] = lambda: state.leads(state.term, clock())
        while True:
            yield 1 + self.delay()
            read = self.stored
            yield self.delay()
            state.observe(read, clock())
            if state.may_claim(clock()):
                stopping = state.rival is None and self.happens(0.05)
                if stopping:
                    state.resign()
                claim, sent_at = (
                    Record(None if stopping else name, str(next(self.renewals))),
                    clock(),
                )
                yield self.delay()
                if self.stored == read and not self.happens(0.1):
                    self.stored = claim
                    yield self.delay()
                    if not (stopping or self.happens(0.1)):  # or the answer is lost
                        state.won(claim, sent_at, clock())

    def leaders_over_time(self):
        queue = [(0.0, name, self.candidate(name)) for name in "abc"]
        while self.time < self.END:
            self.time, name, candidate = heapq.heappop(queue)
            heapq.heappush(queue, (self.time + next(candidate), name, candidate))
            yield [name for name, leads in self.leading.items() if leads()]


def test_never_two_leaders_and_one_once_the_faults_end():
    winners = 0
    for seed in range(100):
        history = list(Contest(seed).leaders_over_time())
        assert max(map(len, history)) == 1, seed
        assert history[-1], seed
        winners += len({name for names in history for name in names})
    assert winners > 200  # the lead did change hands


def test_the_contest_finds_two_leaders_if_there_is_no_margin(monkeypatch):
    monkeypatch.setattr(election, "ACT_FOR_S", election.DURATION_S + 1)
    histories = (Contest(seed).leaders_over_time() for seed in range(100))
    assert any(len(names) > 1 for history in histories for names in history)
