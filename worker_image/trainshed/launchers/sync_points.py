"""The waits that need every worker: for the job's process group, and at a launcher's line's end.

All workers come to the same ones in the same order. So one that has ended after fewer of them
proves that this one can never complete.
"""

import contextlib
import json
import pathlib
import sys
import threading
import time
from collections.abc import Iterator

from trainshed import errors
from trainshed.launchers import world
from trainshed.runtime import background

_POLL_S = 0.5
_REMINDER_S = 60.0


@contextlib.contextmanager
def waiting_at(here: world.Place, what: str) -> Iterator[None]:
    """`what` follows "waits for every worker"."""
    attempt, scratch, over = here.config.attempt, world.scratch(), threading.Event()
    before = completed(scratch, attempt, here.local_rank)
    absence = _absence_file(scratch, attempt)

    def watch() -> None:
        remind_at = time.monotonic() + _REMINDER_S
        while not over.wait(_POLL_S):
            with contextlib.suppress(FileNotFoundError):
                rank, count = json.loads(absence.read_bytes())
                if count <= before:
                    with contextlib.suppress(errors.PermanentError):
                        here.refuse(_complaint(what, rank))
                    return
            if time.monotonic() > remind_at:
                print(f"trainshed: this rank waits for every worker {what}", file=sys.stderr)
                remind_at = float("inf")

    background.start_with_signals_blocked(watch)
    try:
        yield
    finally:
        over.set()
    with open(_count_file(scratch, attempt, here.local_rank), "ab") as file:
        file.write(b".")


def completed(scratch: pathlib.Path, attempt: int, local_rank: int) -> int:
    file = _count_file(scratch, attempt, local_rank)
    return file.stat().st_size if file.exists() else 0


def note_absence(scratch: pathlib.Path, attempt: int, rank: int, count: int) -> None:
    """For the agent: `rank` has succeeded after `count` of these waits, the fewest so far."""
    file = _absence_file(scratch, attempt)
    partial = file.with_suffix(".partial")
    partial.write_text(json.dumps([rank, count]))
    partial.rename(file)


def forget_absence(scratch: pathlib.Path, attempt: int) -> None:
    """For the agent: in a drain, a worker may well end early."""
    _absence_file(scratch, attempt).unlink(missing_ok=True)


def _complaint(what: str, rank: int) -> str:
    return (
        f"waits for every worker {what}, but rank {rank} has ended without doing so. Have every"
        " worker run that line. To run a program in one worker alone, write"
        f" {world.SWITCH_VARIABLE}=0 WORLD_SIZE=1 python in place of its launcher"
    )


def _count_file(scratch: pathlib.Path, attempt: int, local_rank: int) -> pathlib.Path:
    return scratch / f"sync_points-{attempt}-{local_rank}"


def _absence_file(scratch: pathlib.Path, attempt: int) -> pathlib.Path:
    return scratch / f"absence-{attempt}"
