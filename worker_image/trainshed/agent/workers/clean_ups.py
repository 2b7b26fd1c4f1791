"""The agent's end of `ipc.clean_up`: how the programs stand that are ending with an error."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from trainshed.agent import log
from trainshed.agent.ipc.channel import Channel
from trainshed.agent.workers.worker import Worker
from trainshed.protocol.messages import CleanUpStage, Failure

_FRESH_S = 5.0  # the thread that says "working" does not live to see an interpreter's very end
_POLL_S = 0.02


class CleanUps:
    def __init__(self, workers: Sequence[Worker], on_change: Callable[[], None]) -> None:
        self._workers = workers
        self._on_change = on_change
        self._working: dict[Channel, float] = {}  # until when its word holds
        self._blocked: dict[Channel, Failure] = {}
        self._told: CleanUpStage | None = None

    @property
    def stage(self) -> CleanUpStage | None:
        for program, until in self._working.items():
            # A restart does not wait for the exit hooks of one that has only lost its peers.
            is_over = program.failure and program.failure.collateral
            if time.monotonic() < until and not is_over:
                return "working"
        return "blocked" if self._blocked else None

    @property
    def failure(self) -> Failure | None:
        """The likeliest cause among those of the blocked programs."""
        return min(self._blocked.values(), key=lambda one: (one.collateral, one.time), default=None)

    def note(self, program: Channel, told: dict[str, Any]) -> None:
        self._working.pop(program, None)
        self._blocked.pop(program, None)
        # A script's monitor, or a program's helper, does not fail the job.
        if told.get("is_rank") or any(worker.depends_on(program) for worker in self._workers):
            if told.get("stage") == "working":
                # Until it exits, silence means that a call holds the GIL, as some saves do.
                fresh_s = _FRESH_S if told.get("is_exiting") else math.inf
                self._working[program] = time.monotonic() + fresh_s
            elif told.get("stage") == "blocked":
                self._blocked[program] = Failure(**told["failure"])
        if self.stage != self._told:
            self._told = self.stage
            self._on_change()

    async def wait(self, timeout_s: float) -> None:
        """Until none is at work."""
        deadline = time.monotonic() + timeout_s
        while self.stage == "working":
            if time.monotonic() >= deadline:
                log.say(f"the clean-up has not ended within rescueTimeoutS ({timeout_s:.0f})")
                return
            await asyncio.sleep(_POLL_S)
