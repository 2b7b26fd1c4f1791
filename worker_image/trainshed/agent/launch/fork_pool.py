"""Forks of the template that are made ahead of time, and wait to become workers.

Forking a process that holds torch takes tens of milliseconds, and the template does one at a time.
An idle fork stays in the template's session, so the end of an attempt leaves it alone.
"""

import asyncio
import collections
import contextlib
import socket

RESTOCK_AFTER_S = 2.0  # so that it does not slow the start of the workers that took the last ones


class ForkPool:
    """Each is known by our end of its connection, and exits when that is closed."""

    def __init__(self, template: socket.socket, count: int) -> None:
        self._template = template
        self._count = count
        self._connections: collections.deque[socket.socket] = collections.deque()
        self._restocking: asyncio.TimerHandle | None = None

    def stock(self) -> None:
        with contextlib.suppress(OSError):  # the next worker meets the same error, and reports it
            while len(self._connections) < self._count:
                self._connections.append(self.make())

    def take(self) -> socket.socket | None:
        if self._restocking:
            self._restocking.cancel()
        self._restocking = asyncio.get_running_loop().call_later(RESTOCK_AFTER_S, self.stock)
        return self._connections.popleft() if self._connections else None

    def make(self) -> socket.socket:
        """It can be written to at once, though the template has yet to fork."""
        with contextlib.ExitStack() as ours:
            connection, far = socket.socketpair()
            ours.enter_context(connection)
            with far:
                socket.send_fds(self._template, [b"f"], [far.fileno()])
            ours.pop_all()
        return connection

    def close(self) -> None:
        self._count = 0
        while self._connections:
            self._connections.pop().close()
