"""Times one step, and divides it into the rank's own time and its waits for the others."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

Section = Literal["step", "wait", "model"]
# What a call raises that no longer fits its library. Others may come from a handler of a signal.
MISFITS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)
# What follows a program's last step may go on for hours, and on a GPU each mark holds an event.
MOST_MARKS = 50_000


class Timing(NamedTuple):
    own_s: float
    wait_s: float
    model_s: float
    work: float
    role: str


class Timer:
    """By the host's clock. Sections may nest and overlap."""

    def __init__(self) -> None:
        self.rank: int | None = None  # if the program's framework has its own idea of it
        self.work = 0.0
        self.role = "all"
        self.marks: list[tuple[Section, int, Any]] = []
        self._thread = threading.get_ident()

    def begin(self) -> None:
        self.mark("step", 1)

    def end(self) -> None:
        self.mark("step", -1)

    def mark(self, section: Section, change: int) -> None:
        """Enter a section with 1, and leave it with -1."""
        if not self.is_full():
            self.marks.append((section, change, self._now()))

    def is_full(self) -> bool:
        return len(self.marks) >= MOST_MARKS

    def holds_up_step(self) -> bool:
        """Whether a wait here would. One in a background upload, say, would not."""
        return threading.get_ident() == self._thread

    def is_ready(self) -> bool:
        return True

    def read(self) -> Timing | None:
        """None if a section was not left, as after an exception."""
        depth = {"step": 0, "wait": 0, "model": 0}
        own_s = wait_s = model_s = last = 0.0
        for section, change, mark in self.marks:
            now = self._between(self.marks[0][2], mark)
            if depth["wait"]:
                wait_s += now - last
            else:
                own_s += now - last
                model_s += now - last if depth["model"] else 0
            depth[section] += change
            last = now
        return None if any(depth.values()) else Timing(own_s, wait_s, model_s, self.work, self.role)

    def _now(self) -> Any:
        return time.perf_counter()

    def _between(self, earlier: Any, later: Any) -> float:
        return float(later - earlier)


current: Timer | None = None  # set while a step is timed


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Around a wait for other ranks."""
    timer = current if current and current.holds_up_step() else None
    if timer:
        timer.mark("wait", 1)
    try:
        yield
    finally:
        if timer:
            timer.mark("wait", -1)
