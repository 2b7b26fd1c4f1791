"""Takes the stacks of a pod's Pythons, for a hang diagnosis and for `trainshed stacks`.

Each is asked on its channel, and gets a signal only if it cannot answer: see `ipc.stacks`.
"""

import asyncio
import contextlib
import dataclasses
import os
import re
import signal
import time
import traceback
from collections.abc import Callable, Iterable
from typing import BinaryIO

from trainshed.agent.diagnostics import sources, stack_signal
from trainshed.agent.ipc.channel import Channel
from trainshed.agent.ipc.channels import Channels
from trainshed.agent.pod import Pod
from trainshed.agent.process import processes
from trainshed.ipc import stacks
from trainshed.ipc.packets import Kind, Packet
from trainshed.runtime import background
from trainshed.runtime.attempt_config import AttemptConfig

_GIL_WAIT_S = 1.5
_BUSY_WAIT_S = 10.0  # among many busy threads, ours gets the GIL seldom
_CONTENDED_TICKS = 5  # of 10 ms, which mere waiting for the GIL does not take
_SIGNAL_WAIT_S = 2.0
_POLL_S = 0.02
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_MAIN = "Main thread"
_OUR_THREADS = background.__name__.replace(".", os.sep) + ".py"

_STOPPED = "stopped by a signal"
_TRACED = "held by a debugger"
_HOLDS_GIL = "does not let go of the GIL, so it is probably in native code"
_SILENT = "does not answer: it may be stuck in the kernel, on a device or a mount"
_NO_PYTHON = "runs no Python 3.10+ that trainshed can see, or has ended"

Frame = tuple[str, int, str]  # file, line and function
Thread = tuple[str, list[Frame]]  # its title, and its frames from the innermost


@dataclasses.dataclass
class Python:
    pid: int
    rank: int | None  # None for a launcher
    dump_file: str  # where its handler for the signal writes
    channel: Channel | None  # a fork has none
    threads: list[Thread] = dataclasses.field(default_factory=list)  # the main one first
    has_answered: bool = False
    note: str = ""


class StackTaker:
    def __init__(self, pod: Pod, tree: processes.Tree, channels: Channels) -> None:
        self.tree = tree
        self.library = str(pod.library)
        self._channels = channels
        self._taking = asyncio.Lock()  # or one taker would find a stopped process running
        self._reading = asyncio.Lock()  # or one taker would find the other's reader, as if stuck
        self._answering: set[asyncio.Task[None]] = set()

    async def take(self, *, forks: bool, gil_wait_s: float, busy_wait_s: float) -> list[Python]:
        async with self._taking:
            pythons = [python for python in self.find() if python.channel or forks]
            await asyncio.gather(*(_examine(one, gil_wait_s, busy_wait_s) for one in pythons))
        return [python for python in pythons if python.threads or _state(python.pid)]

    def find(self) -> list[Python]:
        return list(filter(None, map(self._find, sorted(self.tree.descendants()))))

    def answer(self, asker: Channel, config: AttemptConfig) -> None:
        task = asyncio.create_task(self._answer(asker, config))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def read_sources(self, pythons: list[Python]) -> sources.Sources:
        threads = [thread for python in pythons for thread in python.threads]
        return await self.read_files(file for _, frames in threads for file, _, _ in frames)

    async def read_files(self, files: Iterable[str]) -> sources.Sources:
        async with self._reading:
            return await sources.read(files)

    def format(self, threads: list[Thread], read: sources.Sources) -> str:
        """As tracebacks, without the frames that lead to the user's program."""
        text = ""
        for title, innermost_first in threads:
            frames = innermost_first[::-1]
            while len(frames) > 1 and frames[0][0].startswith((self.library, "<frozen ")):
                del frames[0]
            text += f"{title}:\n{format_frames(frames, read)}"
        return text

    async def _answer(self, asker: Channel, config: AttemptConfig) -> None:
        found = await self.take(forks=False, gil_wait_s=_GIL_WAIT_S, busy_wait_s=_BUSY_WAIT_S)
        read = await self.read_sources(found)
        rows: list[tuple[int, int | None, str, str]] = []
        # A launcher is of interest only until it has started its workers.
        for python in [one for one in found if one.rank in config.ranks] or found:
            rank = python.rank if python.rank in config.ranks else config.ranks[0]
            theirs = [one for one in python.threads if not one[1][-1][0].endswith(_OUR_THREADS)]
            rows.append((rank or 0, python.pid, self.format(theirs, read), python.note))
        seen = {row[0] for row in rows}
        rows += [(rank, None, "", _NO_PYTHON) for rank in config.ranks if rank not in seen]
        answer = [
            {"rank": rank + config.assignment.rank_offset, "pid": pid, "text": text, "note": note}
            for rank, pid, text, note in rows
        ]
        asker.send(Packet(Kind.POD_STACKS, {"stacks": answer}))

    def _find(self, pid: int) -> Python | None:
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    link = f"/proc/{pid}/fd/{number}"
                    name = os.path.basename(os.readlink(link)).removesuffix(" (deleted)")
                    if name.startswith(stacks.prefix(pid)):
                        rank = name.removeprefix(stacks.prefix(pid))
                        return Python(
                            pid, int(rank) if rank else None, link, self._channels.of(pid)
                        )
        return None


def format_frames(outermost_first: list[Frame], read: sources.Sources) -> str:
    frames = []
    for file, line, function in outermost_first:
        text = "".join(read.get(file, [])[line - 1 : line]) if line else ""
        frames.append(traceback.FrameSummary(file, line, function, line=text.strip()))
    return "".join(traceback.format_list(frames))


async def _examine(python: Python, gil_wait_s: float, busy_wait_s: float) -> None:
    pid, asked, state = python.pid, python.channel, _state(python.pid)
    if state == "t":
        python.note = _TRACED
        return
    if asked:
        asked.ask_for_stacks()
    dumped: list[Thread] = []
    ticks = stack_signal.ticks_beside_main(pid)
    try:
        if state == "T":
            # It has to run for a moment. The signal comes first, and so shows where it stopped.
            dumped = await _signal(python, lambda: processes.send(pid, signal.SIGCONT))
            processes.send(pid, signal.SIGCONT)
        if asked:
            await _wait(lambda: asked.has_gil or asked.closed.is_set(), gil_wait_s)
        if not (asked and asked.has_gil) and not _is_still(pid):
            dumped += [one for one in await _signal(python) if not dumped or one[0] != _MAIN]
        if asked and (asked.has_gil or not dumped or _is_contended(pid, dumped, ticks)):
            await _wait(lambda: asked.threads is not None or _is_still(pid), busy_wait_s)
    finally:
        if state == "T":
            processes.send(pid, signal.SIGSTOP)
    if state == "T":  # or the next taker would find it running
        await _wait(lambda: _is_still(pid), _SIGNAL_WAIT_S)
    answer = asked and asked.threads
    python.has_answered, python.threads = bool(answer), answer or dumped
    if answer and state == "T" and dumped and dumped[0][0] == _MAIN:
        python.threads = [dumped[0], *answer[1:]]
    if "T" in (state, _state(pid)):
        python.note = _STOPPED
    elif asked and not answer:
        python.note = _HOLDS_GIL if dumped else _SILENT


def _is_contended(pid: int, dumped: list[Thread], ticks_before: int) -> bool:
    """A main thread that sleeps holds no GIL, if other threads work and none of them keeps it."""
    if any(title != _MAIN for title, _ in dumped):
        return False
    return stack_signal.ticks_beside_main(pid) - ticks_before >= _CONTENDED_TICKS


async def _signal(python: Python, then: Callable[[], None] | None = None) -> list[Thread]:
    """The stacks of the threads that can safely be interrupted. `then` follows each signal."""
    pid, asked, found = python.pid, python.channel, []
    gil_is_wanted = bool(asked and not then)
    for thread in await asyncio.to_thread(stack_signal.threads_in_native_code, pid, gil_is_wanted):
        if not then and (_is_still(pid) or (asked and asked.has_gil)):
            break
        with contextlib.suppress(OSError), open(python.dump_file, "r+b", buffering=0) as file:
            file.truncate(0)
            stack_signal.send(pid, thread, stacks.SIGNAL)
            if then:
                then()
            # Any other may be a library's own, of which there are many, and which writes nothing.
            dump = await _read_dump(file, _SIGNAL_WAIT_S if thread == pid else 3 * _POLL_S)
            if frames := [(path, int(line), name) for path, line, name in _FRAME.findall(dump)]:
                found.append((_MAIN if thread == pid else "Thread", frames))
    return found


async def _read_dump(file: BinaryIO, timeout_s: float) -> str:
    dump = b""

    def has_settled() -> bool:
        nonlocal dump
        more = file.read()
        dump += more
        return not more and dump.endswith(b"\n")

    await _wait(has_settled, timeout_s)
    return dump.decode(errors="replace")


async def _wait(condition: Callable[[], bool], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_S)


def _state(pid: int) -> str | None:
    found = processes.status(pid)
    return found.state if found else None


def _is_still(pid: int) -> bool:
    return _state(pid) in ("T", "Z", None)
