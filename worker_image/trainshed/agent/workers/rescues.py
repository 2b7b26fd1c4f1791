"""The agent's end of `resuming.rescue`: it gives the workers a bounded time to save a step."""

import asyncio
from collections.abc import Callable

from trainshed.agent import log
from trainshed.agent.ipc.channel import Channel
from trainshed.agent.workers.termination import within
from trainshed.ipc.packets import Kind, Packet

_ANSWER_S = 1.0  # runs out if the worker is frozen
_NOTICEABLE_S = 1.0  # the operator hears of a rescue that takes longer


class Rescues:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.is_slow = False
        self._on_change = on_change
        self._stages: dict[Channel, str] = {}  # "ready" or "begun"
        self._changed = asyncio.Event()

    def note(self, program: Channel, stage: str, outcome: str | None = None) -> None:
        self._stages[program] = stage
        if stage == "over":
            del self._stages[program]
        if outcome:
            log.say(outcome)
        self._changed.set()

    async def run(self, timeout_s: float) -> None:
        if not self._stages:
            return
        for program in self._stages:
            program.send(Packet(Kind.RESCUE))
        await within(_ANSWER_S, self._until_none("ready"))
        if await within(_NOTICEABLE_S, self._until_none("begun")):
            return
        self.is_slow = True
        self._on_change()
        if not await within(timeout_s - _NOTICEABLE_S, self._until_none("begun")):
            log.say(f"the last step is not saved within rescueTimeoutS ({timeout_s:.0f})")

    async def _until_none(self, stage: str) -> None:
        while stage in self._stages.values():
            self._changed.clear()
            await self._changed.wait()
