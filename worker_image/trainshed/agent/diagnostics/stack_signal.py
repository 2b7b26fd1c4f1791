"""The last resort for a stack: a signal whose handler is in C, and so needs no GIL.

The handler reads the frames of the thread that it interrupts, and of no other. Even those are not
whole at every instruction, so it goes only to a thread that is not running Python code.
"""

import contextlib
import os
import time

from trainshed.agent.process import processes

_WATCH_S = 0.15
_LOOKS = 50
_BUSY_TICKS = 3  # of 10 ms, where Python code hands the GIL over within 5
_TGKILL = {"x86_64": 234, "aarch64": 131, "ppc64le": 250, "s390x": 241}


def threads_in_native_code(pid: int, gil_is_wanted: bool) -> list[int]:
    """The main thread if it waits in the kernel, and any that computes without yielding.

    That can be told only while another thread asks for the GIL.
    """
    found = []
    if gil_is_wanted:
        before = {thread.pid: _counts(pid, thread.pid) for thread in processes.threads(pid)}
        time.sleep(_WATCH_S)
        for thread, (waits, ticks) in before.items():
            waits_now, ticks_now = _counts(pid, thread)
            if waits and waits_now == waits and ticks_now - ticks >= _BUSY_TICKS:
                found.append(thread)
    return [pid, *found] if pid not in found and _is_in_the_kernel(pid) else found


def ticks_beside_main(pid: int) -> int:
    """The CPU time of its other threads."""
    return sum(_counts(pid, one.pid)[1] for one in processes.threads(pid) if one.pid != pid)


def send(pid: int, thread: int, number: int) -> None:
    """`kill` would leave the choice of the thread to the kernel."""
    if processes.catches(pid, number):  # or it would end the process
        with contextlib.suppress(ImportError, OSError, KeyError):
            import ctypes  # some minimal builds lack it

            arguments = map(ctypes.c_long, (_TGKILL[os.uname().machine], pid, thread, number))
            ctypes.CDLL(None).syscall(*arguments)


def _is_in_the_kernel(pid: int) -> bool:
    for _ in range(_LOOKS):  # one that waits for the GIL wakes every 5 ms to ask again
        found = processes.status(pid)
        if found and found.state == "T":
            return processes.read(pid, "syscall")[:1].isdigit()
        if not found or found.state != "R":
            return bool(found and found.state in "SD")
        time.sleep(_WATCH_S / 20)
    return False


def _counts(pid: int, thread: int) -> tuple[bytes, int]:
    """How often it has waited, and its CPU time."""
    times = processes.read(pid, f"task/{thread}/stat").rpartition(b")")[2].split()[11:13]
    return processes.field(thread, "voluntary_ctxt_switches"), sum(map(int, times))
