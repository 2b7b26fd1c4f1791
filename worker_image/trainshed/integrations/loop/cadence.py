"""When a save is due. Every rank gets the same answer."""

import time

from trainshed.resuming.world import World


class Cadence:
    def __init__(self, steps: int | None, seconds: float | None) -> None:
        self.is_asked = False
        self._steps, self._seconds = steps, seconds
        self.restart(0)

    def restart(self, step: int) -> None:
        """After a save or a resume."""
        self.is_asked = False
        self._saved, self._saved_at = step, time.monotonic()
        self._next_look = step + 1

    def is_due(self, step: int, world: World) -> bool:
        if self.is_asked or (self._steps and step // self._steps > self._saved // self._steps):
            return True
        if not self._seconds or step < self._next_look:
            return False
        # Only rank 0's clock counts. It also says when to ask again, so few steps need to.
        stride = world.ask_rank_zero(lambda: self._steps_to_wait(step))
        self._next_look = step + stride
        return not stride

    def _steps_to_wait(self, step: int) -> int:
        """Half of those that seem to be left, and few while their pace is little known."""
        assert self._seconds
        taken, passed_s = step - self._saved, max(time.monotonic() - self._saved_at, 1e-9)
        if passed_s >= self._seconds:
            return 0
        left = (self._seconds - passed_s) * taken / passed_s
        return max(1, min(int(left / 2), 4 * taken))
