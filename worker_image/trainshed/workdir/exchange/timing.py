"""When to save while the program runs. Pure: the time and the scans are passed in.

A pod may be lost at any moment, and the next attempt then gets the latest save. So a save should
not be taken in the middle of one of the program's own.
"""

from trainshed.workdir import tree
from trainshed.workdir.tree import SMALL_BYTES, Entry, Tree

LOOK_INTERVAL_S = 1.0
LOOK_SHARE = 0.005  # of a core, at most: a large directory is looked at less often
ROUTINE_S = 5.0  # between saves of nothing but small files that are already stored, such as logs
LONGEST_WAIT_S = 30.0  # for a program that never stops making files
RESTLESS_S = 600.0  # a large file that has been changing for this long is no checkpoint
_LOG_GROWTH_BYTES = 1 << 20


class Timing:
    def __init__(self, stored: Tree, now: float) -> None:
        self.is_at_rest = False  # `choose` has found nothing new to save
        self._previous = stored
        self._saved_at = now - ROUTINE_S
        self._waiting_since: float | None = None
        self._changing_since: dict[str, float] = {}

    def choose(self, stored: Tree, scanned: Tree, now: float) -> Tree | None:
        """The state to save now, if any."""
        previous, self._previous, self.is_at_rest = self._previous, scanned, False
        self._changing_since = {
            path: self._changing_since.get(path, now)
            for path, entry in tree.changed(previous, scanned).items()
            if _is_being_written(previous.get(path), entry)
        }
        restless = [p for p, since in self._changing_since.items() if now - since >= RESTLESS_S]
        if len(restless) < len(self._changing_since):
            return None
        state = {path: entry for path, entry in scanned.items() if path not in restless}
        state |= {path: stored[path] for path in restless if path in stored}
        if state == stored:
            self._waiting_since, self.is_at_rest = None, True
            return None
        if self._waiting_since is None:
            self._waiting_since = now
        if previous.keys() != scanned.keys() and now - self._waiting_since < LONGEST_WAIT_S:
            return None
        small = all(entry.size <= SMALL_BYTES for entry in tree.changed(stored, state).values())
        if small and state.keys() == stored.keys() and now - self._saved_at < ROUTINE_S:
            return None
        return state

    def note_saved(self, now: float) -> None:
        self._saved_at, self._waiting_since = now, None


def next_pause(last_s: float, scan_s: float) -> float:
    """Rare looks come in pairs: only two that are close together can find the program at rest."""
    if last_s > LOOK_INTERVAL_S or scan_s <= LOOK_INTERVAL_S * LOOK_SHARE:
        return LOOK_INTERVAL_S
    return 2 * scan_s / LOOK_SHARE - LOOK_INTERVAL_S


def _is_being_written(before: Entry | None, now: Entry) -> bool:
    is_log = before is not None and 0 < now.size - before.size < _LOG_GROWTH_BYTES
    return now.size > SMALL_BYTES and not is_log
