"""Answers the agent's probes, from a thread beside the program."""

import contextlib
import dataclasses
import itertools
import math
import os
import sys
import time
import traceback
from typing import Any

from trainshed.ipc import channel, output, position, sigterm
from trainshed.ipc.probe import LOCATE_AFTER_S, ProbeResult
from trainshed.runtime import exits

_MAX_FRAMES = 200
_SUBPROCESS = f"{os.sep}subprocess.py"


class Prober:
    def __init__(self, main_thread: int) -> None:
        self._main_thread = main_thread
        self._instruction: tuple[int, int] | None = None
        self._counts: object = None
        self._exchanges = 0
        self._is_last = False
        self._moved_at = self._located_at = 0.0
        self._locate_at = math.inf
        self._position: dict[str, Any] | None = None

    def take(self, *, locate: bool = False, is_last: bool = False) -> ProbeResult:
        locate |= is_last and not self._is_last
        self._is_last |= is_last
        now, numbers = time.monotonic(), _torch_collectives()
        if numbers:  # to destroy the groups is no progress
            self._exchanges = sum(numbers) + position.transfers
        elif self._position and position.has_left() and not self._position["has_left"]:
            locate = True
        exchanges = self._exchanges
        if (counts := (exchanges, channel.calls_begun, channel.current_call)) != self._counts:
            self._counts, self._position, self._locate_at = counts, None, now + LOCATE_AFTER_S
            self._moved_at = now
        if locate or now >= max(self._locate_at, self._located_at + position.rest_s):
            found = position.take()
            # By its calls: one that a CUDA graph has captured is numbered, and never seen to end.
            is_open = not found or any(str(one.done + 1) in one.calls for one in found.groups)
            self._position, self._located_at = dataclasses.asdict(found) if found else None, now
            self._locate_at = now + LOCATE_AFTER_S if is_open else math.inf
        top = sys._current_frames().get(self._main_thread)
        before, self._instruction = self._instruction, top and (id(top), top.f_lasti)
        stack = itertools.islice(traceback.walk_stack(top), _MAX_FRAMES) if top else ()
        frames = [(frame.f_code, line) for frame, line in stack]
        is_still = before == self._instruction
        runs_a_command = bool(frames) and frames[0][0].co_filename.endswith(_SUBPROCESS)
        runs_a_command |= is_still and _waits_for_a_child()
        return ProbeResult(
            exchanges=exchanges,
            own_output=output.count(runs_a_command=runs_a_command),
            sigterm_handler=sigterm.handler_owner(),
            trains=bool(numbers) or _has_optimizer() or _has_session(),
            rank=position.rank,
            frames="".join(f"{at.co_filename}\0{line or 0}\0{at.co_name}\0" for at, line in frames),
            is_still=is_still,
            idle_s=now - self._moved_at,
            is_launcher=channel.LAUNCHER_VARIABLE in os.environ,
            is_last=self._is_last,
            has_finished=channel.current_call == position.FINISH,
            has_failed=not channel.in_runner and exits.error() is not None,
            position=self._position,
            located_at=self._located_at,
            rest_s=position.rest_s,
        )


def _waits_for_a_child() -> bool:
    """Whether the main thread does, as in `os.system`."""
    with contextlib.suppress(OSError), open("/proc/self/wchan", "rb") as file:
        return file.read().startswith((b"do_wait", b"kernel_wait"))
    return False


def _has_optimizer() -> bool:
    """torch marks an optimizer's class when it makes the first of it."""
    base = getattr(sys.modules.get("torch.optim.optimizer"), "Optimizer", None)
    kinds = base.__subclasses__() if base else []
    for kind in kinds:
        kinds += kind.__subclasses__()
    return any(hasattr(kind.step, "hooked") for kind in kinds)


def _has_session() -> bool:
    return bool(getattr(sys.modules.get("trainshed.training.worker_session"), "_current", None))


def _torch_collectives() -> list[int]:
    """How many each process group has begun."""
    counts = []
    c10d: Any = sys.modules.get(position.C10D)
    # These are torch's internals, and the program may be importing or tearing them down.
    with contextlib.suppress(Exception):
        for group in list(c10d._world.pg_map):
            with contextlib.suppress(RuntimeError):  # a backend that does not count
                counts.append(int(group._get_sequence_number_for_group()))
    return counts
