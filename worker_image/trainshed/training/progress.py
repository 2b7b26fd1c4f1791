"""Tells the agent how far the run is, and where this rank's time has gone."""

import dataclasses
import threading
import time
from typing import Any

from trainshed.ipc import channel, control
from trainshed.ipc.packets import Kind
from trainshed.protocol.messages import Progress, WorkerTimes


class ProgressTracker:
    """A change leaves with the answer to the agent's next probe, so a report sends nothing."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._progress: dict[str, Any] = {}
        self._seconds = {"report_s": 0.0, "checkpoint_sync_s": 0.0, "checkpoint_transfer_s": 0.0}
        self._changed = False
        self._sending = threading.RLock()  # or an older state could arrive last
        control.on_probe.append(lambda _: self.send())

    def update(self, **progress: Any) -> None:
        """Set fields of `Progress`. For rank 0 alone."""
        self._progress.update(progress)
        self._changed = True

    def add_time(self, name: str, since: float) -> None:
        """Add to a field of `WorkerTimes`. `since` is from `time.perf_counter`."""
        self._seconds[name] += time.perf_counter() - since
        self._changed = True

    def send(self) -> None:
        """For what must not wait for a probe."""
        with self._sending:
            if not self._changed:
                return
            self._changed = False
            progress = Progress(**self._progress) if self._progress else None
            fields = {
                "times": dataclasses.asdict(WorkerTimes(rank=self._rank, **self._seconds)),
                "progress": progress and dataclasses.asdict(progress),
            }
            channel.send(Kind.PROGRESS, fields)
