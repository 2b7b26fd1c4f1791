"""What a worker can say about its own progress, from a thread beside the program."""

import contextlib
import dataclasses
import faulthandler
import os
import signal
import sys
import traceback
from typing import Any

from trainshed.worker import channel, failures, shortcut, sigterm, stacks

# Its handler is in C, so it also works in a process that never lets go of the GIL.
STACK_SIGNAL = signal.SIGRTMIN + 11

_STDERR = 2
_COLLECTIVE_CODE = (
    channel.__file__,
    shortcut.__file__,
    f"{os.sep}torch{os.sep}distributed{os.sep}",
)
_LIBRARY_CODE = (
    os.path.dirname(os.path.dirname(__file__)),
    f"{os.sep}lib{os.sep}python",
    "<frozen",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pulse:
    torch_collectives: int = 0  # in all process groups: a sign of progress
    shared_collectives: int = 0  # those that every rank takes part in, so comparable across ranks
    sigterm_handler: sigterm.Owner | None = None
    # Only when asked for:
    stack: str = ""
    place: str = ""  # "train.py:12 in main"
    in_collective: bool = False


def log_stacks_on_signal() -> None:
    """For a hang's inquest. From here on `trainshed stacks` gets them too, by a quieter way."""
    faulthandler.register(STACK_SIGNAL, file=_STDERR, all_threads=True)
    stacks.answer_questions()


def log_stacks() -> None:
    """What the signal logs, but with the GIL held, so that no frame changes while it is read."""
    faulthandler.dump_traceback(_STDERR, all_threads=True)


def take(thread: int | None) -> Pulse:
    """With a `thread`, also say where that is."""
    counts = _torch_collectives()
    pulse = Pulse(
        torch_collectives=sum(counts),
        shared_collectives=sum(counts[:1]) + channel.calls_begun,
        sigterm_handler=sigterm.handler_owner(),
    )
    frame = sys._current_frames().get(thread) if thread else None
    if frame is None:
        return pulse
    frames = traceback.extract_stack(frame)
    own = [f for f in frames if not any(part in f.filename for part in _LIBRARY_CODE)]
    first, last = (own[0], own[-1]) if own else (frames[0], frames[-1])
    return dataclasses.replace(
        pulse,
        stack=failures.as_detail("".join(traceback.format_list(frames[frames.index(first) :]))),
        place=f"{os.path.basename(last.filename)}:{last.lineno} in {last.name}",
        in_collective=any(part in frames[-1].filename for part in _COLLECTIVE_CODE),
    )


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
