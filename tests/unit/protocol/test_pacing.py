"""Both sides of a link's allowance."""

import asyncio
import dataclasses
import json

import pytest

from trainshed.agent.server import state_sender
from trainshed.agent.server.masking import Mask
from trainshed.agent.server.state_sender import StateSender
from trainshed.protocol import framing, pacing
from trainshed.protocol.messages import (
    AgentState,
    CheckpointSummary,
    Failure,
    Progress,
    WorkerTimes,
)
from trainshed_operator.workers.agents import agent_state, rate_limit

RUNNING = AgentState(attempt=1, phase="running")


def reported(count, **fields):
    return dataclasses.replace(RUNNING, progress=Progress(reports=count, **fields))


async def test_progress_is_merged_and_its_last_word_arrives():
    sent = asyncio.Queue()
    sender = StateSender(sent.put_nowait, Mask([]))
    for count in range(1, 5001):
        sender.offer(reported(count))
    assert sent.qsize() < 1000
    while json.loads(await sent.get())["progress"]["reports"] < 5000:
        pass


def timed(seconds, **fields):
    times = [WorkerTimes(rank=0, report_s=seconds)]
    return dataclasses.replace(RUNNING, worker_times=times, **fields)


async def test_times_alone_wait_but_the_first_do_not_and_other_news_takes_them_along():
    payloads = []
    sender = StateSender(payloads.append, Mask([]))
    progress = Progress(reports=1)
    for state in (RUNNING, timed(1), timed(2), timed(3, progress=progress)):
        sender.offer(state)
    for state in (timed(4, progress=progress), timed(5, progress=progress, phase="ended")):
        sender.offer(state)
    sender.close()
    sent = [json.loads(payload)["worker_times"] for payload in payloads]
    assert [times[0]["report_s"] for times in sent if times] == [1, 3, 5]


async def test_new_metrics_wait_their_own_time_and_a_checkpoint_does_not(monkeypatch):
    monkeypatch.setattr(state_sender, "METRICS_INTERVAL_S", 0.05)
    monkeypatch.setattr(state_sender, "TIMES_INTERVAL_S", 3600)
    sent, saved = asyncio.Queue(), CheckpointSummary(path="/run/3")
    sender = StateSender(sent.put_nowait, Mask([]))
    for count, checkpoint in enumerate((None, None, saved, saved, saved), start=1):
        sender.offer(timed(count, progress=Progress(reports=count, checkpoint=checkpoint)))
    async with asyncio.timeout(10):
        assert [json.loads(await sent.get())["progress"]["reports"] for _ in "abc"] == [1, 3, 5]


async def test_the_last_times_arrive_when_nothing_else_happens(monkeypatch):
    monkeypatch.setattr(state_sender, "TIMES_INTERVAL_S", 0.05)
    sent = asyncio.Queue()
    sender = StateSender(sent.put_nowait, Mask([]))
    for seconds in (1, 2, 3):
        sender.offer(timed(seconds))
    while json.loads(await sent.get())["worker_times"][0]["report_s"] < 3:
        pass


async def test_a_failure_never_queues_and_an_honest_agent_is_never_cut_off():
    payloads = []
    sender = StateSender(payloads.append, Mask([]))
    failure = Failure(rank=0, reason="Exception", summary="raised")
    for attempt in range(1, 21):
        for count in range(200):
            sender.offer(dataclasses.replace(reported(count, warning=f"{count}"), attempt=attempt))
        for phase in ("running", "ended"):
            sender.offer(AgentState(attempt=attempt, phase=phase, failure=failure))
            assert json.loads(payloads[-1])["failure"]
    sender.close()

    limit, previous = rate_limit.RateLimit(now=0), None
    for payload in payloads:  # as if all had come in one instant
        state = agent_state.parse(json.loads(payload))
        assert limit.admit(pacing.cost(previous, state, len(payload)), state.attempt, now=0) == 0
        previous = state


async def test_the_largest_honest_state_fits():
    metrics = {f"{number}" + "🙂" * 62: "🙂" * 64 for number in range(32)}
    failure = Failure(rank=0, reason="Exception", summary="🙂" * 400, detail="🙂" * 4000)
    times = [WorkerTimes(rank=rank, report_s=1 / 3) for rank in range(2048)]
    state = dataclasses.replace(reported(1, metrics=metrics), failure=failure, worker_times=times)
    payloads = []
    StateSender(payloads.append, Mask([])).offer(state)
    assert len(payloads[0]) <= pacing.MAX_STATE_BYTES


def test_what_is_large_or_would_be_written_costs_more():
    plain = pacing.cost(reported(1), reported(2), 100)
    assert pacing.cost(reported(1), reported(2, warning="new"), 100) > 4 * plain
    assert pacing.cost(reported(1), reported(2), pacing.MAX_STATE_BYTES) > 8 * plain


def test_a_second_violation_cuts_the_agent_off_until_it_is_forgotten():
    limit = rate_limit.RateLimit(now=0)
    limit.admit(pacing.BURST, 0, now=0)
    with pytest.raises(framing.ProtocolError, match="limit of 10 a second"):
        limit.admit(1, 0, now=0)
    limit.note_violation("first", now=0)
    assert limit.cut_off_reason(now=0) is None
    limit.admit(pacing.BURST, 0, now=0)
    limit.note_violation("second", now=1)
    limit.note_violation("third", now=2)
    assert limit.cut_off_reason(now=2 + rate_limit.VIOLATION_LIFETIME_S).endswith("second")
    assert limit.cut_off_reason(now=3 + rate_limit.VIOLATION_LIFETIME_S) is None


def test_endless_restarts_are_slowed_to_the_stated_rate():
    limit, now = rate_limit.RateLimit(now=0), 0.0
    for attempt in range(1, rate_limit.ATTEMPTS_BURST + 101):
        now += limit.admit(5, attempt, now)
    assert now == pytest.approx(100 / rate_limit.ATTEMPTS_PER_SECOND)
