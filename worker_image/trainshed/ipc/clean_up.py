"""Tells the agent whether a program that is ending with an error still gets anywhere.

A `finally` block that waits for ranks which know of nothing would keep the error from everyone.
One that saves a checkpoint must be left to finish. A thread looks twice a second, and costs a
program that has no exception nothing more than that.
"""

import contextlib
import dataclasses
import os
import pathlib
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple, Protocol

from trainshed.ipc import channel, steps
from trainshed.ipc.packets import Kind
from trainshed.protocol.messages import CleanUpStage, Failure
from trainshed.runtime import exits, failures, fates, ranks

BLOCKED_AFTER_S = 5.0
PATIENCE_S = 30.0  # where it may be waiting for a server's answer, or for another process

_INTERVAL_S = 0.5
_BUSY_SHARE = 0.05  # of a CPU, which a loop that polls stays below
_BULK_BYTES = 16 << 10  # between two looks, which a heartbeat or a log stays below
_FUSE_WAITS = (b"request_wait_answer", b"fuse_", b"__fuse_")
_TORCH_DISTRIBUTED = re.compile(r"/torch/distributed/(?!checkpoint/)")
_TRANSFERS = re.compile(r"/(socket|ssl|subprocess)\.py$|/torch/distributed/checkpoint/")
_STORES = re.compile(r"(^|_)(save|upload|dump|push|copy\w*|(write|store)_(checkpoint|ckpt))(_|$)")


class _Sample(NamedTuple):
    time: float
    place: tuple[int, int]
    cpu_s: float  # these two are the main thread's
    own_bytes: int
    all_bytes: int  # of the program's threads and children


class Program(Protocol):
    reported: Failure | None


class Watcher:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._main = threading.main_thread()
        self._had_one = False  # an exception was in flight at the last look
        self._last: _Sample | None = None
        self._idle_since = 0.0
        self._has_worked = False
        self._is_rank = False  # though a launcher or `mp.spawn` may have started it

    def run(self) -> None:
        sleep = time.sleep  # a program may patch it
        try:
            while True:
                sleep(_INTERVAL_S)
                self._look()
        except Exception as error:
            channel.send(Kind.CLEAN_UP)
            steps.warn(f"a rank that blocks in its clean-up will go unnoticed: {error!r}")

    def _look(self) -> None:
        self._is_rank = self._is_rank or _has_process_group()
        failure = self._fatal_failure()
        frame = failure and sys._current_frames().get(self._main.ident or 0)
        if failure and frame:
            stage = self._stage(frame)
            # Only a program that would otherwise be stopped pays for the closer look.
            if stage == "blocked" and not self._fatal_failure(with_locals=True):
                stage = None
            told = {"failure": dataclasses.asdict(failure), "is_rank": self._is_rank}
            channel.send(Kind.CLEAN_UP, told | {"stage": stage, "is_exiting": _is_exiting()})
        elif self._last:
            self._last = None
            channel.send(Kind.CLEAN_UP)

    def _fatal_failure(self, *, with_locals: bool = False) -> Failure | None:
        if reported := self._program.reported:
            return reported
        if _is_exiting():  # a library may have left an error there that it has only printed
            error = None if channel.in_runner else exits.error()
        else:
            error = self._fatal(with_locals)
        if error is None or isinstance(error, GeneratorExit | StopIteration):
            return None
        now = time.time() - (time.monotonic() - self._idle_since if self._last else 0)
        return failures.from_exception(error, ranks.current().rank, now)

    def _fatal(self, with_locals: bool) -> BaseException | None:
        """Most exceptions are gone by the next look, and must not be kept alive by ours."""
        error = in_flight(self._main.ident or 0)
        had_one, self._had_one = self._had_one, error is not None
        frame = sys._current_frames().get(self._main.ident or 0) if had_one else None
        return frame and fates.find_fatal(error, frame, with_locals=with_locals)

    def _stage(self, frame: FrameType) -> CleanUpStage | None:
        last, now = self._last, self._sample(frame)
        self._last = now
        is_storing = _may_be_storing(frame)
        if last is None:
            self._idle_since, self._has_worked = now.time, False
        elif _has_advanced(last, now, frame) or (is_storing and waits_for_a_disk(os.getpid())):
            self._idle_since, self._has_worked = now.time, True
        if now.time - self._idle_since >= (PATIENCE_S if is_storing else BLOCKED_AFTER_S):
            return "blocked"
        return "working" if self._has_worked or is_storing else None

    def _sample(self, frame: FrameType) -> _Sample:
        clock = time.pthread_getcpuclockid(self._main.ident or 0)
        processes = sum(_bytes_moved(pid) for pid in _family(os.getpid()))
        return _Sample(
            time.monotonic(),
            (id(frame), frame.f_lasti),
            time.clock_gettime(clock),
            _bytes_moved(f"self/task/{os.getpid()}"),
            processes - _bytes_moved("thread-self"),
        )


def in_flight(thread: int) -> BaseException | None:
    """The exception that it is handling."""
    found: object = sys._current_exceptions().get(thread)  # type: ignore[attr-defined,unused-ignore]
    error = found[1] if isinstance(found, tuple) else found  # a tuple before Python 3.12
    return error if isinstance(error, BaseException) else None


def waits_for_a_disk(pid: int) -> bool:
    """A `close` or an `fsync` on NFS or a mounted bucket may take minutes, and counts no bytes."""
    with contextlib.suppress(OSError):
        process = pathlib.Path(f"/proc/{pid}")
        state = (process / "stat").read_bytes().rpartition(b")")[2].split()[0]
        return state == b"D" or (process / "wchan").read_bytes().startswith(_FUSE_WAITS)
    return False


def _is_exiting() -> bool:
    return getattr(threading, "_SHUTTING_DOWN", False)


def _has_process_group() -> bool:
    return getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)()


def _has_advanced(last: _Sample, now: _Sample, frame: FrameType) -> bool:
    if now.own_bytes != last.own_bytes or now.all_bytes - last.all_bytes >= _BULK_BYTES:
        return True
    # A wait for a GPU, and so for NCCL, keeps a CPU busy.
    has_gpu = getattr(sys.modules.get("torch.cuda"), "_initialized", False)
    may_spin = has_gpu or _TORCH_DISTRIBUTED.search(frame.f_code.co_filename)
    is_busy = now.cpu_s - last.cpu_s >= _BUSY_SHARE * (now.time - last.time)
    return is_busy and not (may_spin and now.place == last.place)


def _may_be_storing(innermost: FrameType) -> bool:
    if _TORCH_DISTRIBUTED.search(innermost.f_code.co_filename):
        return False  # if another rank is saving meanwhile, that one says so
    own = [frame.f_code for frame, _ in traceback.walk_stack(innermost)]
    if any(_TRANSFERS.search(code.co_filename) for code in own):
        return True
    waits_for_a_thread = innermost.f_code.co_filename == threading.__file__
    stacks = sys._current_frames().values() if waits_for_a_thread else [innermost]
    frames = (frame for stack in stacks for frame, _ in traceback.walk_stack(stack))
    return any(_STORES.search(frame.f_code.co_name) for frame in frames)


def _family(pid: int) -> Iterator[int]:
    yield pid
    with contextlib.suppress(OSError):
        for listed in pathlib.Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listed.read_text().split():
                yield from _family(int(child))


def _bytes_moved(process: int | str) -> int:
    """Read and written, also on pipes and on TLS connections."""
    with contextlib.suppress(OSError):
        return sum(map(int, pathlib.Path(f"/proc/{process}/io").read_text().split()[1:4:2]))
    return 0
