"""A Python's side of taking its stacks: see `agent.diagnostics.stacks`.

The question comes on the channel, to a thread that takes the GIL like any other. So a healthy
program gets no signal, and no frame is read while it changes. A process that cannot answer gets a
signal, whose handler is in C and writes to a file. The file is unlinked, so it ends with the
process, and the agent finds it by its name in /proc.
"""

import contextlib
import faulthandler
import os
import sys
import threading
import traceback

from trainshed.ipc import channel, clean_up
from trainshed.ipc.packets import Kind
from trainshed.runtime import attempt_config

SIGNAL = 46  # a real-time one. `signal.SIGRTMIN` would keep macOS from importing the library.


def prefix(pid: int) -> str:
    """Of the file's name, which ends with the process's rank if it has one."""
    return f"stacks@{pid}@"


def handle_signal() -> None:
    """In this process, and in each fork of it."""
    _register()
    os.register_at_fork(after_in_child=_register)


def answer(main_thread: int) -> None:
    """It reads no source: among busy threads, each wait for a file costs a long one for the GIL."""
    channel.send(Kind.STACKS)
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    tops = sys._current_frames()
    del tops[threading.get_ident()]
    threads = []
    for ident, top in sorted(tops.items(), key=lambda pair: pair[0] != main_thread):
        frames = [
            (frame.f_code.co_filename, line or 0, frame.f_code.co_name)
            for frame, line in traceback.walk_stack(top)
        ]
        if any(file == clean_up.__file__ for file, _, _ in frames):
            continue  # it is ours, and always there
        title = "Main thread" if ident == main_thread else f"Thread {names.get(ident, '(unnamed)')}"
        threads.append((title, frames))
    channel.send(Kind.STACKS, {"threads": threads})


def _register() -> None:
    with contextlib.suppress(OSError, KeyError, RuntimeError):  # training matters more
        rank = os.environ.get("RANK", "")
        name = prefix(os.getpid()) + (rank if rank.isdigit() else "")
        path = os.path.join(os.path.dirname(os.environ[attempt_config.FILE_VARIABLE]), name)
        file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        os.unlink(path)
        # Not `all_threads`: that reads other threads' frames as they change, and can crash.
        faulthandler.register(SIGNAL, file=file, all_threads=False)
