"""Seeded jobs, whose steps go through the workers' own windows and then the judgement."""

import dataclasses
import random

import pytest

from trainshed.ipc.pace import Window
from trainshed.ipc.step_timer import Timing
from trainshed_operator.controller.run import stragglers

seeds = pytest.mark.parametrize("seed", range(12))


class Job:
    """Its ranks meet at each step. Each is heard of every 20 s, at a moment of its own."""

    def __init__(self, seed, ranks=None):
        self.random = random.Random(seed)
        self.ranks = range(ranks or self.random.choice([2, 3, 8]))
        self.step_s = self.random.uniform(0.5, 1.5)
        self.now, self.step, self.named = 0.0, 0, {}
        self.nodes = {rank: f"node{rank}" for rank in self.ranks}
        self.moved = ()
        self.paces = {}
        self._windows = [Window(rank) for rank in self.ranks]
        self._due = [self.random.uniform(0, 20) for _ in self.ranks]

    def train(self, seconds, factor=lambda rank: 1, least_step_s=0, timing=lambda rank: {}):
        """Returns all that were named meanwhile."""
        ever, end = set(), self.now + seconds
        while self.now < end:
            own = [self.step_s * factor(r) * self.random.uniform(0.98, 1.02) for r in self.ranks]
            period_s = max(*own, least_step_s) + 0.01
            self.now, self.step = self.now + period_s, self.step + 1
            for rank, window in enumerate(self._windows):
                sample = Timing(own[rank], period_s - own[rank], 0, 1, "all")
                window.add(self.now, self.step, sample._replace(**timing(rank)))
                if self.now >= self._due[rank] and (pace := window.sum_up()):
                    self.paces[rank], self._due[rank] = pace, self.now + 20
            found = stragglers.judge(self.paces.values(), self.nodes, self.named, self.moved)
            self.named = {one.pace.rank: one.slower for one in found}
            ever |= self.named.keys()
        return ever


def slower(*ranks, by=1.3):
    return lambda rank: by if rank in ranks else 1


@seeds
def test_a_rank_that_turns_slower_is_named_within_a_minute_and_cleared_when_it_recovers(seed):
    job = Job(seed)
    slow = job.ranks[seed % len(job.ranks)]
    assert not job.train(job.random.uniform(10, 60))
    assert job.train(58, slower(slow)) == {slow}
    assert job.named[slow] == pytest.approx(0.3, abs=0.04)
    job.train(60)
    assert not job.named


@seeds
def test_uneven_batches_name_nobody(seed):
    job = Job(seed)
    draw = job.random.choice(
        [lambda: job.random.uniform(0.3, 1.7), lambda: job.random.lognormvariate(0, 0.6)]
    )
    assert not job.train(1200, lambda _: draw())


@seeds
def test_a_rank_with_larger_batches_is_named_only_if_it_is_slower_than_they_explain(seed):
    job, size = Job(seed), slower(1, by=1.2)
    assert not job.train(100, slower(1, by=1.4), timing=lambda rank: {"work": size(rank)})
    assert job.train(100, slower(1, by=2), timing=lambda rank: {"work": size(rank)}) == {1}


@seeds
def test_a_change_for_all_ranks_names_nobody_though_they_tell_of_it_at_different_times(seed):
    job = Job(seed)
    hidden_s = job.step_s * (seed % 2) * 1.5  # slow links keep the steps as long as they were
    for _ in range(12):
        factor = job.random.uniform(0.7, 1.5)
        assert not job.train(job.random.uniform(20, 60), lambda _, f=factor: f, hidden_s)


@seeds
def test_a_passing_slowness_names_nobody(seed):
    job = Job(seed)
    assert not job.train(40) | job.train(12, slower(1, by=3)) | job.train(60)


@seeds
def test_rank_0_may_log_often_or_always(seed):
    job, every = Job(seed), (1, 2, 10)[seed % 3]
    assert not job.train(300, lambda rank: 1.5 if rank == 0 and job.step % every == 0 else 1)


def test_rank_0_is_slow_from_the_start_only_on_other_evidence():
    def named(*slow, nodes=None, moved=(), **options):
        job = Job(0, ranks=4)
        job.nodes, job.moved = nodes or job.nodes, moved
        return job.train(90, slower(*slow), **options)

    assert named(0, 1) == {1}
    assert named(0, 1, nodes=dict(enumerate("aabb"))) == {0, 1}
    assert named(0, moved=[0]) == {0}
    assert named(0, timing=lambda rank: {"model_s": slower(0)(rank) * 0.4}) == {0}


def test_only_ranks_of_one_role_are_compared():
    def factor(rank):
        return (1, 2, 1, 2, 1, 2.6)[rank]

    assert Job(0, 6).train(150, factor, timing=lambda rank: {"role": str(rank % 2)}) == {5}
    assert not Job(0, 6).train(150, factor, timing=lambda rank: {"role": ""})


def test_a_rank_that_nobody_waits_for_is_not_named():
    assert not Job(0, 4).train(90, slower(1), timing=lambda rank: {"wait_s": 0})
    assert not Job(0, 4).train(900, slower(1), least_step_s=20)


@seeds
def test_neither_the_order_of_the_ranks_nor_the_unit_of_time_matters(seed):
    job = Job(seed, ranks=8)
    job.train(90, slower(*job.random.sample(job.ranks[1:], 3)))
    times = ("own_s", "low_s", "high_s", "best_s", "wait_s")
    paces = [
        dataclasses.replace(pace, **{name: 7 * getattr(pace, name) for name in times})
        for pace in job.random.sample([*job.paces.values()], 8)
    ]
    found = stragglers.judge(paces, job.nodes, (), ())
    assert len(found) == 3
    assert {one.pace.rank: one.slower for one in found} == pytest.approx(job.named)
