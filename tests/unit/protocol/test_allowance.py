import heapq
import random

import pytest

from trainshed.protocol.pacing import Allowance


@pytest.mark.parametrize("seed", range(20))
def test_all_jobs_together_keep_to_the_rate_and_none_waits_longer_than_the_line(seed):
    chance = random.Random(seed)
    rate, burst, jobs = chance.choice([2, 20]), chance.choice([1, 10]), chance.randint(1, 60)
    limit, turns = Allowance(rate, burst, now=0), []
    asking = sorted(chance.uniform(0, 3) for _ in range(jobs))
    while len(turns) < 300:
        now = heapq.heappop(asking)
        wait_s = limit.spend(1, now)
        assert wait_s <= jobs / rate + 1e-6
        turns.append(now + wait_s)
        heapq.heappush(asking, now + wait_s + chance.expovariate(1))
    for first, began in enumerate(turns):
        for count, ended in enumerate(turns[first:]):
            assert count <= burst + (ended - began) * rate + 1e-6


def test_a_burst_goes_at_once_and_a_rest_saves_up_no_more():
    limit = Allowance(2, burst=3, now=0)
    for now in (0, 1000):
        assert [limit.spend(1, now) for _ in range(5)] == [0, 0, 0, 0.5, 1]
