"""Whether a worker that is being stopped has anything to finish, as its main thread shows."""

import enum
import os
import re
import signal
import sys
import traceback
from typing import Any

_PING = signal.SIGRTMIN + 13
_TORCH_DISTRIBUTED = f"{os.sep}torch{os.sep}distributed{os.sep}"
_TORCH_AUTOGRAD = f"{os.sep}torch{os.sep}autograd{os.sep}"
# torch.save, save_pretrained, numpy.savez, joblib.dump, _atomic_save, write_checkpoint.
_SAVES = re.compile(
    r"_*((atomic|do|maybe)_)?(save(z|txt)?|dump|(write|store)_(checkpoint|ckpt))(_|$)"
)


class Stance(str, enum.Enum):
    FREE = "free"  # a signal handler can run
    SAVING = "saving"
    NATIVE = "native"  # in a call that does not return for a signal, as far as is known yet
    DEVICE = "device"  # it may wait for other ranks, or be copying its state off the GPU
    COLLECTIVE = "collective"  # it waits for other ranks


class Observer:
    """Make it in the main thread, and use it in another."""

    def __init__(self, main_thread: int) -> None:
        self._main_thread = main_thread
        self._place: tuple[int, int] | None = None
        self._pinged = self._answered = self._has_run = False
        signal.signal(_PING, self._answer)

    def look(self, *, ping: bool) -> Stance:
        """With `ping`, a signal of our own finds out whether the program's handler could run."""
        frame = sys._current_frames().get(self._main_thread)
        if frame is None or frame.f_code is Observer._answer.__code__:
            return Stance.FREE
        place, before = (id(frame), frame.f_lasti), self._place
        self._place = place
        self._has_run |= self._answered or before not in (None, place)
        if place != before:
            self._pinged = self._answered = False
        _, is_torchs, module = frame.f_code.co_filename.partition(_TORCH_DISTRIBUTED)
        if is_torchs and not module.startswith("checkpoint"):
            return Stance.COLLECTIVE
        if any(_SAVES.match(one.f_code.co_name) for one, _ in traceback.walk_stack(frame)):
            return Stance.SAVING
        if not self._pinged:
            if ping and place == before and signal.getsignal(_PING) == self._answer:
                self._pinged = True
                signal.pthread_kill(self._main_thread, _PING)
            return Stance.FREE
        if self._answered:
            return Stance.FREE
        if not _has_process_group():
            return Stance.NATIVE
        # DDP's collectives are within `backward()`. NCCL's return at once, and a later call waits.
        if _TORCH_AUTOGRAD in frame.f_code.co_filename:
            return Stance.COLLECTIVE
        if getattr(sys.modules.get("torch.cuda"), "_initialized", False):
            return Stance.DEVICE if self._has_run else Stance.COLLECTIVE
        return Stance.NATIVE

    def _answer(self, *_: object) -> None:
        self._answered = True


def _has_process_group() -> bool:
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    return bool(getattr(getattr(c10d, "_world", None), "pg_map", None))
