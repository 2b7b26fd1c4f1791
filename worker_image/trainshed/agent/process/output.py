"""Copies a worker's output to the container's log."""

import asyncio
import contextlib
import os
import threading
import time

from trainshed.agent import log

MAX_LINE_BYTES = 1 << 20
_READ_BYTES = 64 << 10
_TAIL_BYTES = 16 << 10
_TRACEBACK = b"Traceback (most recent call last)"


class LineMarker:
    """Cuts a byte stream into whole lines that begin with `mark`.

    A carriage return ends a line too, or a progress bar would draw over its mark.
    """

    def __init__(self, mark: bytes) -> None:
        self._mark = mark
        self._pending = b""
        self._shown = False  # some of the present line is out, so its newline adds nothing

    def feed(self, data: bytes) -> bytes:
        lines = (self._pending + data).splitlines(keepends=True)
        self._pending = lines.pop() if lines and not lines[-1].endswith((b"\n", b"\r")) else b""
        marked = []
        for line in lines:
            text, complete = line.rstrip(b"\r\n"), line.endswith(b"\n")
            if text or (complete and not self._shown):
                marked.append(self._mark + text + b"\n")
            self._shown = not complete and (self._shown or bool(text))
        if len(self._pending) >= MAX_LINE_BYTES:
            marked.append(self.finish())
            self._shown = True
        return b"".join(marked)

    def finish(self) -> bytes:
        pending, self._pending = self._pending, b""
        return pending and self._mark + pending + b"\n"


class Pump:
    """Copies one pipe, in a thread. When the log is slow, it is the worker that waits."""

    def __init__(self, pipe: int, destination: int, mark: bytes) -> None:
        self.drained = asyncio.Event()
        self.last_traceback_time = float("-inf")  # of `time.monotonic`
        self.byte_count = 0
        self._tail = b""
        arguments = pipe, destination, mark, asyncio.get_running_loop()
        threading.Thread(target=self._copy, args=arguments, daemon=True).start()

    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    def _copy(
        self, pipe: int, destination: int, mark: bytes, loop: asyncio.AbstractEventLoop
    ) -> None:
        marker = LineMarker(mark)
        while data := os.read(pipe, _READ_BYTES):
            if _TRACEBACK in self._tail[1 - len(_TRACEBACK) :] + data:
                self.last_traceback_time = time.monotonic()
            self.byte_count += len(data)
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            if ready := marker.feed(data) if mark else data:
                log.write(destination, ready, source=self).wait()
        os.close(pipe)
        # Left open, an unmarked last line would be ended by the next attempt, and pass for its.
        unended = not mark and self._tail and not self._tail.endswith(b"\n")
        if rest := b"\n" if unended else marker.finish():
            log.write(destination, rest, source=self)
        with contextlib.suppress(RuntimeError):  # the agent is exiting
            loop.call_soon_threadsafe(self.drained.set)
