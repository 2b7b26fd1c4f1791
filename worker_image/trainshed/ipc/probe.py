"""What a worker can say about its own progress, from a thread beside the program."""

import contextlib
import dataclasses
import os
import sys
from typing import Any

from trainshed.ipc import channel, sigterm

_COLLECTIVE_CODE = (channel.__file__, f"{os.sep}torch{os.sep}distributed{os.sep}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeResult:
    torch_collectives: int = 0  # in all process groups: a sign of progress
    shared_collectives: int = 0  # those that every rank takes part in, so comparable across ranks
    sigterm_handler: sigterm.Owner | None = None
    trains: bool = False  # it has had a process group, an optimizer or a training session
    in_collective: bool = False


def take(main_thread: int) -> ProbeResult:
    frame = sys._current_frames().get(main_thread)
    file = frame.f_code.co_filename if frame else ""
    counts = _torch_collectives()
    return ProbeResult(
        torch_collectives=sum(counts),
        shared_collectives=sum(counts[:1]) + channel.calls_begun,
        sigterm_handler=sigterm.handler_owner(),
        trains=bool(counts) or _has_optimizer() or _has_session(),
        in_collective=any(part in file for part in _COLLECTIVE_CODE),
    )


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
    """How many each process group has begun, the default group first."""
    counts = []
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    # These are torch's internals, and the program may be importing or tearing them down.
    with contextlib.suppress(Exception):
        for group in list(c10d._world.pg_map):
            with contextlib.suppress(RuntimeError):  # a backend that does not count
                counts.append(int(group._get_sequence_number_for_group()))
    return counts
