"""Whether a worker that is being stopped has anything to finish, as its main thread shows."""

import contextlib
import enum
import os
import pathlib
import re
import sys
import threading
import traceback
from typing import Any

from trainshed.ipc import channel

_TORCH_DISTRIBUTED = f"{os.sep}torch{os.sep}distributed{os.sep}"
_TORCH_AUTOGRAD = f"{os.sep}torch{os.sep}autograd{os.sep}"
_PYTHONS_WAITS = (threading.__file__, channel.__file__)
# torch.save, save_pretrained, numpy.savez, joblib.dump, _atomic_save, write_checkpoint.
_SAVES = re.compile(
    r"_*((atomic|do|maybe)_)?(save(z|txt)?|dump|(write|store)_(checkpoint|ckpt))(_|$)"
)


class Activity(str, enum.Enum):
    FREE = "free"  # a signal handler can run
    SAVING = "saving"
    NATIVE = "native"  # in one call that computes or waits for a lock, where no handler runs
    DEVICE = "device"  # it may wait for other ranks, or be copying its state off the GPU
    COLLECTIVE = "collective"  # it waits for other ranks


class Observer:
    def __init__(self, main_thread: int) -> None:
        self._main_thread = main_thread
        self._place: tuple[int, int] | None = None
        self._has_run = False

    def look(self) -> Activity:
        frame = sys._current_frames().get(self._main_thread)
        if frame is None:
            return Activity.FREE
        place, before = (id(frame), frame.f_lasti), self._place
        self._place = place
        self._has_run |= before not in (None, place)
        _, is_torchs, module = frame.f_code.co_filename.partition(_TORCH_DISTRIBUTED)
        if is_torchs and not module.startswith("checkpoint"):
            return Activity.COLLECTIVE
        if any(_SAVES.match(one.f_code.co_name) for one, _ in traceback.walk_stack(frame)):
            return Activity.SAVING
        # A signal interrupts Python's own waits: for time, for a descriptor, or for its locks.
        if (
            place != before
            or frame.f_code.co_filename in _PYTHONS_WAITS
            or not _is_uninterruptible()
        ):
            return Activity.FREE
        if not _has_process_group():
            return Activity.NATIVE
        # DDP's collectives are within `backward()`. NCCL's return at once, and a later call waits.
        if _TORCH_AUTOGRAD in frame.f_code.co_filename:
            return Activity.COLLECTIVE
        if getattr(sys.modules.get("torch.cuda"), "_initialized", False):
            return Activity.DEVICE if self._has_run else Activity.COLLECTIVE
        return Activity.NATIVE


def _is_uninterruptible() -> bool:
    """Whether the main thread computes, or waits for a lock."""
    with contextlib.suppress(OSError):
        state = pathlib.Path("/proc/self/stat").read_bytes().rpartition(b") ")[2][:1]
        return state == b"R" or b"futex" in pathlib.Path("/proc/self/wchan").read_bytes()
    return False


def _has_process_group() -> bool:
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    return bool(getattr(getattr(c10d, "_world", None), "pg_map", None))
