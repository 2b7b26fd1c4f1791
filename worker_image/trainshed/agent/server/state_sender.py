"""Sends the agent's states to one operator: masked, and within the link's allowance."""

import asyncio
import dataclasses
import time
from collections.abc import Callable

from trainshed.agent.server.masking import Mask
from trainshed.protocol import messages, pacing, stream
from trainshed.protocol.messages import AgentState
from trainshed.protocol.steps import Steps

# These change each second in every pod, and one operator hears them all. By themselves they are
# sent no more often than this.
TIMES_INTERVAL_S = 20  # they only feed counters
METRICS_INTERVAL_S = 3  # the status is written no more often


class StateSender:
    def __init__(self, send: Callable[[bytes], None], mask: Mask) -> None:
        self._send = send
        self._mask = mask
        now = time.monotonic()
        self._allowance = pacing.Allowance(pacing.COST_PER_SECOND / 2, pacing.BURST / 4, now)
        self._sent: AgentState | None = None
        self._sent_at = now
        self._timer: asyncio.TimerHandle | None = None

    def offer(self, state: AgentState) -> None:
        """Send it now, or later unless a newer one comes first."""
        self.close()
        urgent = pacing.is_urgent(self._sent, state)
        if not urgent and (wait_s := self._wait_s(state, time.monotonic())):
            self._timer = asyncio.get_running_loop().call_later(wait_s, self.offer, state)
            return
        payload = self._encode(state)
        if len(payload) > pacing.MAX_STATE_BYTES:  # the times of a thousand workers, on top of all
            payload = self._encode(dataclasses.replace(state, worker_times=[], ranks=[]))
        if not urgent:
            self._allowance.spend(pacing.cost(self._sent, state, len(payload)), time.monotonic())
        self._sent, self._sent_at = state, time.monotonic()
        self._send(payload)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _wait_s(self, state: AgentState, now: float) -> float:
        wait_s, sent = self._allowance.spend(0, now), self._sent
        has_routine = sent and (sent.worker_times or sent.steps)
        if sent and has_routine and _without_routine(sent) == _without_routine(state):
            has_led_on = state.steps and state.steps.leads and state.steps != sent.steps
            is_shown = has_led_on or sent.progress != state.progress
            interval_s = METRICS_INTERVAL_S if is_shown else TIMES_INTERVAL_S
            return max(wait_s, self._sent_at + interval_s - now)
        return wait_s

    def _encode(self, state: AgentState) -> bytes:
        steps = state.steps and dataclasses.replace(state.steps, sent_at=time.time())
        state = dataclasses.replace(state, steps=steps)
        return stream.encode(messages.to_json(self._mask.state(state)))


def _without_routine(state: AgentState) -> AgentState:
    progress = state.progress and dataclasses.replace(state.progress, reports=0, metrics={})
    steps = state.steps and Steps(warnings=state.steps.warnings)
    standby = dataclasses.replace(state.standby, memory=0)
    return dataclasses.replace(
        state, progress=progress, steps=steps, standby=standby, worker_times=[]
    )
