"""Keeps the interpreter from stopping the loop for long, or often."""

import asyncio
import gc
import sys

from trainshed_operator.kube import clock
from trainshed_operator.kube.precedence import Precedence

GROWTH = 0.2  # of the memory that jobs have added
LEAST_GROWTH_BLOCKS = 10_000  # about 1 MiB
MOST_SHARE_OF_TIME = 0.002
CHECK_INTERVAL_S = 1.0
_NEVER = 1 << 30


def keep_short() -> None:
    """From here on, only `collect_forever` frees cycles of old objects."""
    gc.freeze()
    gc.set_threshold(5_000, 3, _NEVER)
    sys.setswitchinterval(0.001)  # each turn of the loop waits this long for a busy thread


async def collect_forever(precedence: Precedence) -> None:
    """A full collection visits every link and pod: up to a second at 10,000 of them.

    Python would begin one after every few lists or scrapes, though those leave nothing behind.
    Growth alone would begin one after another in a flood of jobs, when all that grows is alive.
    """
    at_first = after_last = sys.getallocatedblocks()
    not_before = clock.now()
    while True:
        await asyncio.sleep(CHECK_INTERVAL_S)
        allowed = max(LEAST_GROWTH_BLOCKS, GROWTH * (after_last - at_first))
        if sys.getallocatedblocks() > after_last + allowed and clock.now() >= not_before:
            await precedence.give_way()
            began = clock.now()
            gc.collect()
            not_before = began + (clock.now() - began) / MOST_SHARE_OF_TIME
            after_last = sys.getallocatedblocks()
