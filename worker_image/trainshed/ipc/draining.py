"""A worker's side of a drain."""

import atexit
import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from trainshed.ipc import channel, control
from trainshed.ipc.packets import Kind, Pattern
from trainshed.protocol.messages import Notice

_told = False


def ask(operation: str) -> Notice | None:
    """A collective, so that all ranks learn of a drain at the same call."""
    global _told
    [answer] = channel.collective(operation, Pattern.NOTICE)
    if not answer:
        return None
    _told = True
    return Notice(**json.loads(answer))


def finish() -> None:
    """Wait for every rank to finish, unless this one has been sent SIGTERM."""
    global _told
    if channel.collective("finish", Pattern.FINISH):
        _told = True


def is_under_way() -> bool:
    """As far as this pod has heard. Ranks may differ, so no collective can depend on it."""
    return control.is_draining


def was_told() -> bool:
    """If so, the program may have ended early, and its result is not the run's."""
    return _told


@functools.cache
def promise_checkpoints() -> None:
    """Have a drain wait for this program's next checkpoint, and not end it by SIGTERM.

    Asking for a checkpoint to resume from is a promise too: the first one may be an epoch away.
    """
    channel.send(Kind.COOPERATE)


def end() -> NoReturn:
    """Wait to be killed. An exception would run `finally` blocks that expect the other ranks."""
    for output in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            output.flush()
    channel.send(Kind.RESCUE, {"stage": "over"})  # the drain has saved
    channel.leave()


def hold_the_shell_if_told(has_failed: Callable[[], object]) -> None:
    """A program that a drain cut short must not let `train && publish` go on."""
    pid = os.getpid()

    @atexit.register
    def hold() -> None:
        if _told and os.getpid() == pid and not has_failed():
            end()
