"""Tells the agent how far the run is, and where this rank's time has gone."""

import dataclasses
import os
import threading
import time
from typing import Any

from trainshed.ipc import channel, control
from trainshed.ipc.packets import Kind
from trainshed.protocol.messages import Progress, WorkerTimes

_LAST_WAIT_S = 1.0  # for another thread's send, which must not keep the program from ending


class ProgressTracker:
    """A change leaves with the answer to the agent's next probe, so most reports send nothing."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._progress: dict[str, Any] = {}
        self._seconds = {"report_s": 0.0, "checkpoint_sync_s": 0.0, "checkpoint_transfer_s": 0.0}
        self._changed = False
        self._is_idle = True  # no report has ended since a probe found nothing to send
        self._pid = os.getpid()
        self._sending = threading.RLock()  # or an older state could arrive last
        control.on_probe.append(lambda _: self._on_probe())
        control.before_last_probe.append(lambda: self._send_within(_LAST_WAIT_S))

    def update(self, **progress: Any) -> None:
        """Set fields of `Progress`. For rank 0 alone."""
        self._progress.update(progress)
        self._changed = True

    def add_time(self, name: str, since: float) -> None:
        """Add to a field of `WorkerTimes`. `since` is from `time.perf_counter`."""
        self._seconds[name] += time.perf_counter() - since
        self._changed = True

    def end_report(self) -> None:
        """The first report after a pause leaves at once: the program may not live to a probe."""
        if self._is_idle:
            self._is_idle = False
            self.send()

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

    def _on_probe(self) -> None:
        if self._changed:
            # The lock's holder may be in a signal handler, whose collective needs this thread.
            self._send_within(0)
        else:
            self._is_idle = True

    def _send_within(self, timeout_s: float) -> None:
        # A fork's copy is out of date.
        if os.getpid() == self._pid and self._sending.acquire(timeout=timeout_s):
            try:
                self.send()
            finally:
                self._sending.release()
