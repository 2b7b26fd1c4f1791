"""Lets another process of the pod ask this Python for its stacks: see `agent.stacks`.

The question comes through a pipe, to a thread that takes the GIL like any other. So a healthy
program gets no signal, and no frame is read while it changes. A process that never lets go of the
GIL gets `SIGNAL`, whose handler is in C. Either way the answer goes to a file, and not to the log.
The pipe and the file are unlinked, so they end with the process, and are found by their names in
/proc.
"""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
import traceback

from trainshed.protocol.job import POD_NAME_VARIABLE
from trainshed.worker import background, briefing

SIGNAL = signal.SIGRTMIN + 12
END = b"\0"  # of the thread's answer
QUESTIONS, ANSWERS = "questions", "answers"

# The frames that lead to the user's program.
_LEAD_IN = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen ")


def prefix(pid: int) -> str:
    """A fork inherits the descriptors but not the thread, and pods may see each other's pids."""
    return f"stacks@{os.environ.get(POD_NAME_VARIABLE, '')}@{pid}@"


def answer_questions() -> None:
    with contextlib.suppress(OSError, KeyError, RuntimeError):  # training matters more
        directory = os.path.dirname(os.environ[briefing.FILE_VARIABLE])
        rank = os.environ.get("RANK", "")
        stem = os.path.join(directory, f"{prefix(os.getpid())}{rank if rank.isdigit() else ''}@")
        os.mkfifo(stem + QUESTIONS, 0o600)
        questions = _open_unlinked(stem + QUESTIONS, os.O_RDWR)
        answers = _open_unlinked(stem + ANSWERS, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        faulthandler.register(SIGNAL, file=answers, all_threads=True)
        main = threading.get_ident()
        background.start_deaf(lambda: _serve(questions, answers, main))


def _open_unlinked(path: str, flags: int) -> int:
    try:
        return os.open(path, flags, 0o600)
    finally:
        os.unlink(path)


def _serve(questions: int, answers: int, main: int) -> None:
    with contextlib.suppress(OSError):
        while os.read(questions, 4096):
            os.write(answers, _stacks(main).encode(errors="replace") + END)


def _stacks(main: int) -> str:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    parts = []
    for ident, frame in sorted(sys._current_frames().items(), key=lambda pair: pair[0] != main):
        frames = traceback.extract_stack(frame)
        first = next((n for n, f in enumerate(frames) if not f.filename.startswith(_LEAD_IN)), 0)
        if ident == main or frames[0].filename != background.__file__:
            title = "Main thread" if ident == main else f"Thread {names.get(ident, '(unnamed)')}"
            lines = traceback.format_list(frames[first if ident == main else 0 :])
            parts.append(f"{title}:\n{''.join(lines)}")
    return "".join(parts)
