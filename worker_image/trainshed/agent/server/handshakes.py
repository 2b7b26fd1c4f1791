"""The connections that have yet to prove that they hold the job's key. Anyone can open one."""

from collections.abc import Callable

Hangup = Callable[[], object]


class PendingHandshakes:
    """When it is full, the address with the most connections loses its oldest.

    So a stranger, however many connections it opens, pushes out only its own.
    """

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._waiting: dict[str, dict[Hangup, None]] = {}  # by address, oldest first

    def enter(self, address: str, hang_up: Hangup) -> None:
        self._waiting.setdefault(address, {})[hang_up] = None
        self._room -= 1
        if self._room < 0:
            busiest = max(self._waiting, key=lambda other: len(self._waiting[other]))
            oldest = next(iter(self._waiting[busiest]))
            self.leave(busiest, oldest)
            oldest()

    def leave(self, address: str, hang_up: Hangup) -> None:
        if hang_up in self._waiting.get(address, ()):
            self._room += 1
            del self._waiting[address][hang_up]
            if not self._waiting[address]:
                del self._waiting[address]
