"""Tells the agent when this worker is held up by storage, which is no hang."""

import functools
import time

from trainshed.checkpoints import retries
from trainshed.ipc import channel
from trainshed.ipc.packets import Kind
from trainshed.protocol import redaction
from trainshed.runtime import background

# A hard NFS mount never fails, and a store's client tries for long before it does.
STALLED_AFTER_S = 15.0

_INTERVAL_S = 0.5


@functools.cache
def start() -> None:
    retries.begin()
    background.start_with_signals_blocked(_watch)


def describe(calls: list[retries.Call], now: float) -> dict[str, object]:
    error = next((call.error for call in calls if call.error), None)
    moments = [call.moved_at for call in calls if call.moved_at is not None]
    if not error and now - min(moments, default=now) >= STALLED_AFTER_S:
        error = "it does not answer"
    problem = error and redaction.without_credentials(error)
    return {"busy": bool(problem or moments), "problem": problem}


def _watch() -> None:
    told = describe([], 0)
    while True:
        time.sleep(_INTERVAL_S)
        state = describe(retries.calls(), time.monotonic())
        if state != told:
            channel.send(Kind.STORAGE, state)
            told = state
