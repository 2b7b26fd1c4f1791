"""Prints the stacks of this pod's workers as JSON. `trainshed stacks` runs it by pods/exec.

It asks the workers themselves (see `worker.stacks`), so it works even if the agent is stuck.
"""

import concurrent.futures
import contextlib
import dataclasses
import json
import linecache
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO

from trainshed.agent import processes
from trainshed.agent.pod import Pod
from trainshed.worker import briefing, stacks

_THREAD_WAIT_S = 1.5
_SIGNAL_WAIT_S = 2.0
_POLL_S = 0.02
_AT_ONCE = 64
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')

_STOPPED = "stopped by a signal"
_TRACED = "held by a debugger"
_HOLDS_GIL = "does not let go of the GIL, so it is probably in native code"
_SILENT = "does not answer: it may be stuck in the kernel, on a device or a mount"
_NO_PYTHON = "runs no Python 3.10+ that trainshed can see, or has ended"


@dataclasses.dataclass(frozen=True)
class Python:
    pid: int
    rank: int | None  # None for a launcher
    questions: str
    answers: str


def main() -> None:
    # Every wait here is short, and ending amid one would leave a stopped worker running.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
    print(json.dumps(of_pod(Pod.from_environment())))


def of_pod(pod: Pod) -> list[dict[str, object]]:
    if not pod.briefing_file.exists():
        return []
    os.environ[briefing.FILE_VARIABLE] = str(pod.briefing_file)
    brief = briefing.current()
    assert brief
    found = list(filter(None, map(_find, processes.visible_pids())))
    # A launcher is of interest only until it has started its workers.
    found = [python for python in found if python.rank in brief.ranks] or found
    with concurrent.futures.ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = list(pool.map(lambda python: _examine(python, pod), found))
    rows: list[tuple[int, int | None, str, str]] = []
    for python, answer in zip(found, answers, strict=True):
        rank = python.rank if python.rank in brief.ranks else brief.ranks[0]
        rows += [(rank or 0, python.pid, *answer)] if answer else []
    seen = {row[0] for row in rows}
    rows += [(rank, None, "", _NO_PYTHON) for rank in brief.ranks if rank not in seen]
    return [
        {"rank": rank + brief.assignment.rank_offset, "pid": pid, "text": text, "note": note}
        for rank, pid, text, note in rows
    ]


def _find(pid: int) -> Python | None:
    links, rank = {}, ""
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                link = f"/proc/{pid}/fd/{number}"
                name = os.path.basename(os.readlink(link)).removesuffix(" (deleted)")
                if name.startswith(stacks.prefix(pid)):
                    *_, rank, role = name.split("@")
                    links[role] = link
    if links.keys() != {stacks.QUESTIONS, stacks.ANSWERS}:
        return None
    return Python(pid, int(rank) if rank else None, links[stacks.QUESTIONS], links[stacks.ANSWERS])


def _examine(python: Python, pod: Pod) -> tuple[str, str] | None:
    """Its stacks and a note. None if it has ended meanwhile."""
    try:
        with open(python.answers, "r+b", buffering=0) as answers:
            _lock(answers)
            answers.truncate(0)
            state = _state(python.pid)
            if state == "t":
                return "", _TRACED
            stopped = state == "T"
            _put_question(python)  # first, so that a stopped process runs as little as it can
            with _running(python.pid) if stopped else contextlib.nullcontext():
                answer = _thread_answer(answers) or _ask_handler(python, answers)
    except (FileNotFoundError, ProcessLookupError):
        return None
    text = answer.decode(errors="replace")
    if answer.endswith(stacks.END):  # the thread's, even if it came after the signal
        return text.rstrip("\0"), _STOPPED if stopped else ""
    stopped = stopped or _state(python.pid) == "T"
    note = _STOPPED if stopped else _HOLDS_GIL if answer else _SILENT
    return as_traceback(text, str(pod.library)), note


def _lock(answers: BinaryIO) -> None:
    """Two people may ask at once. Closing the file lets go."""
    os.lockf(answers.fileno(), os.F_LOCK, 0)


@contextlib.contextmanager
def _running(pid: int) -> Iterator[None]:
    """A stopped process has to run for the moment that it takes to answer."""
    try:
        os.kill(pid, signal.SIGCONT)
        yield
    finally:
        os.kill(pid, signal.SIGSTOP)
        # Or whoever asks next would take it for running.
        _wait(lambda: _state(pid) in ("T", "Z", None), _SIGNAL_WAIT_S)


def _state(pid: int) -> str | None:
    found = processes.status(pid)
    return found.state if found else None


def _put_question(python: Python) -> None:
    pipe = os.open(python.questions, os.O_WRONLY | os.O_NONBLOCK)
    try:
        os.write(pipe, b"?")
    finally:
        os.close(pipe)


def _thread_answer(answers: BinaryIO) -> bytes:
    _wait(lambda: stacks.END in _content(answers), _THREAD_WAIT_S)
    text, end, _ = _content(answers).partition(stacks.END)
    return text + end if end else b""


def _ask_handler(python: Python, answers: BinaryIO) -> bytes:
    """The last resort: it reads frames without the GIL, and crashes if one changes meanwhile."""
    if not processes.catches(python.pid, stacks.SIGNAL):
        return b""  # the signal would end it
    if _state(python.pid) == "T":
        return b""  # the signal would wait, and come just as its threads wake
    last = b""

    def has_settled() -> bool:
        nonlocal last
        before, last = last, _content(answers)
        return last == before and last.endswith((b"\n", stacks.END))

    os.kill(python.pid, stacks.SIGNAL)
    _wait(has_settled, _SIGNAL_WAIT_S)
    return last


def _content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _wait(condition: Callable[[], bool], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_S)


def as_traceback(dump: str, library: str) -> str:
    """faulthandler's dump in the form of the thread's answer: it lists both ways backwards."""
    lines: list[str] = []
    for block in reversed(dump.strip().split("\n\n")):
        frames = [found.groups() for found in map(_FRAME.match, block.splitlines()) if found][::-1]
        if not frames or frames[0][0] == os.path.join(library, "trainshed/worker/background.py"):
            continue
        while len(frames) > 1 and frames[0][0].startswith((library, "<frozen ")):
            del frames[0]
        lines.append("Thread:" if lines else "Main thread:")
        for filename, number, function in frames:
            lines.append(f'  File "{filename}", line {number}, in {function}')
            if source := linecache.getline(filename, int(number)).strip():
                lines.append(f"    {source}")
    return "".join(f"{line}\n" for line in lines)
