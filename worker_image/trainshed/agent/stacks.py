"""Prints the stacks of this pod's workers as JSON. `trainshed stacks` runs it by pods/exec.

It asks the workers themselves (see `worker.stacks`), so it works even if the agent is stuck.
"""

import concurrent.futures
import contextlib
import dataclasses
import json
import os
import re
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from typing import BinaryIO

from trainshed.agent import processes, stack_signal
from trainshed.agent.pod import Pod
from trainshed.worker import briefing, stacks

_GIL_WAIT_S = 1.5
_BUSY_WAIT_S = 10.0  # among many busy threads, ours gets the GIL seldom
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

    def ask(self, question: bytes) -> None:
        with contextlib.suppress(OSError):  # it has ended, or has thousands to answer
            pipe = os.open(self.questions, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, question)
            finally:
                os.close(pipe)

    def poke(self) -> None:
        self.ask(stacks.POKE)


_Frame = tuple[str, int, str]  # file, line and function
_Thread = tuple[str, list[_Frame]]  # its title, and its frames from the innermost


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
    found = list(filter(None, map(find, processes.visible_pids())))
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


def find(pid: int) -> Python | None:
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
            python.ask(stacks.ASK)  # first, so that a stopped process runs as little as it can
            with _running(python.pid) if stopped else contextlib.nullcontext():
                threads, holds_gil = _await_answer(python, answers)
    except (FileNotFoundError, ProcessLookupError):
        return None
    stopped = stopped or _state(python.pid) == "T"
    note = _STOPPED if stopped else _SILENT if not threads else _HOLDS_GIL if holds_gil else ""
    return _format(threads, str(pod.library)), note


def _await_answer(python: Python, answers: BinaryIO) -> tuple[list[_Thread], bool]:
    """The threads, and whether it took a signal to get them."""
    _wait(lambda: stacks.HEARD in _content(answers), _GIL_WAIT_S)
    dumped = [] if stacks.HEARD in _content(answers) else _ask_handler(python, answers)
    if stacks.HEARD in _content(answers) or not dumped:
        _wait(lambda: stacks.END in _content(answers) or _is_still(python.pid), _BUSY_WAIT_S)
    text, end, _ = _content(answers).partition(stacks.BEGIN)[2].partition(stacks.END)
    return (json.loads(text), False) if end else (dumped, True)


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
        _wait(lambda: _is_still(pid), _SIGNAL_WAIT_S)


def _state(pid: int) -> str | None:
    found = processes.status(pid)
    return found.state if found else None


def _is_still(pid: int) -> bool:
    return _state(pid) in ("T", "Z", None)


def _ask_handler(python: Python, answers: BinaryIO) -> list[_Thread]:
    found = []
    for thread in stack_signal.threads_in_native_code(python.pid, python.poke):
        if _is_still(python.pid) or stacks.HEARD in _content(answers):
            break
        dump = _dump(python.pid, thread, answers)
        if frames := [(file, int(line), name) for file, line, name in _FRAME.findall(dump)]:
            found.append(("Main thread" if thread == python.pid else "Thread", frames))
    return found


def _dump(pid: int, thread: int, answers: BinaryIO) -> str:
    start, last = len(_content(answers)), b""

    def has_settled() -> bool:
        nonlocal last
        before, last = last, _content(answers)[start:]
        return last == before and last.endswith((b"\n", stacks.END))

    stack_signal.send(pid, thread, stacks.SIGNAL)
    # Any other may be a library's own, of which there are many, and which writes nothing.
    _wait(has_settled, _SIGNAL_WAIT_S if thread == pid else 3 * _POLL_S)
    return last.decode(errors="replace")


def _content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _wait(condition: Callable[[], bool], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_S)


def _format(threads: list[_Thread], library: str) -> str:
    """As tracebacks, without our own threads or the frames that lead to the user's program."""
    text = ""
    for title, innermost_first in threads:
        frames = innermost_first[::-1]
        if frames[0][0] == os.path.join(library, "trainshed/worker/background.py"):
            continue
        while len(frames) > 1 and frames[0][0].startswith((library, "<frozen ")):
            del frames[0]
        summaries = [traceback.FrameSummary(*frame) for frame in frames]
        text += f"{title}:\n{''.join(traceback.format_list(summaries))}"
    return text
