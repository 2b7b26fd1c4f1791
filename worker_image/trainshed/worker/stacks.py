"""Lets another process of the pod ask this Python for its stacks: see `agent.stacks`.

The question comes through a pipe, to a thread that takes the GIL like any other. So a healthy
program gets no signal, and no frame is read while it changes. A process that never lets go of the
GIL gets a signal, whose handler is in C. The answer goes to a file or, in a hang, to the log.
The pipe and the file are unlinked, so they end with the process, and are found by their names in
/proc.
"""

import contextlib
import faulthandler
import json
import os
import signal
import sys
import threading
import traceback

from trainshed.protocol.job import POD_NAME_VARIABLE
from trainshed.worker import background, briefing

LOG_SIGNAL = signal.SIGRTMIN + 11
SIGNAL = signal.SIGRTMIN + 12
ASK, LOG, POKE = b"?", b"!", b"."  # the questions
HEARD, BEGIN, END = b"\1", b"\2", b"\0"  # the thread has the GIL, and then its answer as JSON
QUESTIONS, ANSWERS = "questions", "answers"

_STDERR = 2


def prefix(pid: int) -> str:
    """A fork inherits the descriptors but not the thread, and pods may see each other's pids."""
    return f"stacks@{os.environ.get(POD_NAME_VARIABLE, '')}@{pid}@"


def answer_questions() -> None:
    # Not `all_threads`: that reads other threads' frames as they change, and can crash.
    faulthandler.register(LOG_SIGNAL, file=_STDERR, all_threads=False)
    with contextlib.suppress(OSError, KeyError, RuntimeError):  # training matters more
        directory = os.path.dirname(os.environ[briefing.FILE_VARIABLE])
        rank = os.environ.get("RANK", "")
        stem = os.path.join(directory, f"{prefix(os.getpid())}{rank if rank.isdigit() else ''}@")
        os.mkfifo(stem + QUESTIONS, 0o600)
        questions = _open_unlinked(stem + QUESTIONS, os.O_RDWR)
        answers = _open_unlinked(stem + ANSWERS, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        faulthandler.register(SIGNAL, file=answers, all_threads=False)
        main = threading.get_ident()
        background.start_deaf(lambda: _serve(questions, answers, main))


def _open_unlinked(path: str, flags: int) -> int:
    try:
        return os.open(path, flags, 0o600)
    finally:
        os.unlink(path)


def _serve(questions: int, answers: int, main: int) -> None:
    with contextlib.suppress(OSError):
        while asked := os.read(questions, 4096):
            if asked.strip(POKE):
                os.write(answers, HEARD)
            if LOG in asked:
                faulthandler.dump_traceback(_STDERR, all_threads=True)  # with the GIL, it is safe
            if ASK in asked:
                os.write(answers, BEGIN + json.dumps(_stacks(main)).encode() + END)


def _stacks(main: int) -> list[tuple[str, list[tuple[str, int, str]]]]:
    """It reads no source: among busy threads, each wait for a file costs a long one for the GIL."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    found = []
    for ident, top in sorted(sys._current_frames().items(), key=lambda pair: pair[0] != main):
        frames = [
            (frame.f_code.co_filename, line or 0, frame.f_code.co_name)
            for frame, line in traceback.walk_stack(top)
        ]
        title = "Main thread" if ident == main else f"Thread {names.get(ident, '(unnamed)')}"
        found.append((title, frames))
    return found
