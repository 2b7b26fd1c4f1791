"""What a worker can say about its own progress: see `prober`."""

import dataclasses
from typing import Any

from trainshed.ipc import sigterm

# A rank that has begun no exchange for so long tells its position, unasked: a watchdog may end it.
LOCATE_AFTER_S = 5.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeResult:
    exchanges: int = 0  # torch's collectives, sends and receives: a sign of progress
    own_output: int = 0  # see `output.count`
    sigterm_handler: sigterm.Owner | None = None
    trains: bool = False  # it has had a process group, an optimizer or a training session
    rank: int | None = None  # in torch's default group
    # The main thread's, from the innermost, for when it can answer no more: see `read_frames`.
    frames: str = ""
    is_still: bool = False  # that thread is at the same instruction as at the last probe
    idle_s: float = 0  # since it began an exchange
    is_launcher: bool = False  # or a process that one has started
    is_last: bool = False  # it is exiting
    has_finished: bool = False
    has_failed: bool = False  # of a Python that no runner runs
    position: dict[str, Any] | None = None  # the fields of a `Position`
    located_at: float = 0  # when it last looked for that, by `time.monotonic`
    rest_s: float = 0  # the least time between two such looks, for a program with long steps


def read_frames(frames: str) -> list[tuple[str, int, str]]:
    """Each one's file, line and function. As one string they cost the least to send and keep."""
    words = frames.split("\0")
    return list(zip(words[::3], map(int, words[1::3]), words[2::3], strict=False))
