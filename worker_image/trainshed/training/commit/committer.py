"""Rank 0's part in a report: one thread commits checkpoints and calls hooks, in report order.

In a drain, whose time may run out, a checkpoint does not wait for older ones.
"""

import collections
import dataclasses
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from trainshed import errors
from trainshed.checkpoints import Checkpoint, Entry, Upload
from trainshed.checkpoints.commit.run import Run
from trainshed.checkpoints.nearest import sums
from trainshed.ipc import draining
from trainshed.protocol.messages import CheckpointSummary
from trainshed.protocol.wording import describe_ranks
from trainshed.runtime import background
from trainshed.training import storage_faults, summaries
from trainshed.training.commit.validation import Validator
from trainshed.training.hooks import Hooks
from trainshed.training.options import TrainingReport, ValidationTaskConfig
from trainshed.training.progress import ProgressTracker
from trainshed.training.upload import storing


@dataclasses.dataclass(kw_only=True, eq=False)
class Report:
    """One call of `report` by all ranks, from their barrier until it is settled."""

    index: int
    metrics: list[dict[str, Any]]  # by rank; only rank 0's unless a hook wants them
    name: str | None = None
    hold: str = ""  # the name under which pods may hold it
    upload: Upload | None = None
    serial: int | None = None  # if it has a checkpoint
    validation: bool | ValidationTaskConfig = False
    awaited: bool = False  # whether rank 0's caller waits for it, and so raises its error
    uploading: set[int] = dataclasses.field(default_factory=set)  # ranks
    directories: set[str] = dataclasses.field(default_factory=set)
    files: list[sums.Sums | None] = dataclasses.field(default_factory=list)  # of each upload
    is_committed: bool = False
    upload_problem: str | None = None
    error: BaseException | None = None


class Committer:
    def __init__(
        self,
        run: Run | None,
        hooks: Hooks,
        progress: ProgressTracker,
        on_error: Callable[[BaseException], None],
    ) -> None:
        self.run = run
        self.validator = run and Validator(run, self.announce, on_error)
        self._hooks = hooks
        self._progress = progress
        self._on_error = on_error
        self._announcing = threading.Lock()
        self._reserving = threading.Lock()
        self._changed = threading.Condition()
        self._unsettled: collections.deque[Report] = collections.deque()
        if run or hooks.has("after_report"):
            background.start(self._work)

    @property
    def is_idle(self) -> bool:
        return not self._unsettled

    def add(self, report: Report) -> None:
        with self._changed:
            self._unsettled.append(report)
            self._changed.notify_all()

    def reserve(self, index: int) -> Upload:
        """For an upload in the background, so that `report` need not wait for storage at all."""
        assert self.run
        report = self._report(index)
        with self._reserving, storage_faults.while_training():
            report.upload = report.upload or self.run.begin(report.name)
            return report.upload

    def uploaded(
        self,
        index: int,
        rank: int,
        directory: str | None,
        problem: str | None,
        files: sums.Sums | None = None,
    ) -> None:
        """A rank's `files` are durable in `directory`, or there was a `problem`."""
        with self._changed:
            report = self._report(index)
            report.uploading.remove(rank)
            report.files.append(files)
            if directory:
                report.directories.add(directory)
            else:
                report.upload_problem = f"rank {rank} could not upload its checkpoint: {problem}"
            self._changed.notify_all()

    def wait(self, report_count: float, timeout_s: float | None = None) -> None:
        """Until the first `report_count` reports are settled."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.is_idle or self._unsettled[0].index >= report_count, timeout_s
            )

    def latest_hold(self, index: int) -> str | None:
        """Waits until the reports up to `index` are committed or given up, but not for hooks."""
        with self._changed:
            self._changed.wait_for(
                lambda: all(each.is_committed or each.index > index for each in self._unsettled)
            )
        contents = self.run.contents if self.run else None
        return contents.hold if contents else None

    def entries(self, report_count: int, validated: bool, timeout_s: float | None) -> list[Entry]:
        started = time.monotonic()
        self.wait(report_count, timeout_s)
        if validated and self.validator:
            left_s = timeout_s and max(0, started + timeout_s - time.monotonic())
            self.validator.wait(report_count, left_s)
        return self.run.entries() if self.run else []

    def settle_uploaded(self) -> set[int]:
        """Wait for no more uploads. Returns the ranks that the next report still lacks."""
        with self._changed:
            self._changed.wait_for(lambda: self._next() is None)
            return set() if self.is_idle else set(self._unsettled[0].uploading)

    def finish(self) -> None:
        """Call when every rank has finished."""
        if missing := self.settle_uploaded():
            raise errors.CollectiveError(
                f"{describe_ranks(missing)} exited before uploading a reported checkpoint"
            )
        if self.run and self.validator:
            self.validator.wait(math.inf)
            with storage_faults.while_training():
                self.run.close(finished=True)
            self.announce()

    def announce(self) -> None:
        """Tell the agent at once, so that it knows even if this process is killed next."""
        assert self.run
        with self._announcing:
            latest, best = self._summary(self.run.latest), self._summary(self.run.best)
            self._progress.update(checkpoint=latest, best_checkpoint=best)
            self._progress.send()

    def _summary(self, entry: Entry | None) -> CheckpointSummary | None:
        if entry is None or self.run is None:
            return None
        path = self.run.storage.url(entry.directory)
        return CheckpointSummary(path=path, metrics=summaries.of_metrics(entry.metrics))

    def _report(self, index: int) -> Report:
        with self._changed:
            return next(report for report in self._unsettled if report.index == index)

    def _next(self) -> Report | None:
        ready = [report for report in self._unsettled if not report.uploading]
        if (
            whole := [report for report in ready if report.directories]
        ) and draining.is_under_way():
            return whole[-1]
        return ready[0] if ready and ready[0] is self._unsettled[0] else None

    @storing.here()
    def _work(self) -> None:
        while True:
            with self._changed:
                report = self._changed.wait_for(self._next)
            assert report
            try:
                with storage_faults.while_training():
                    self._settle(report)
            except BaseException as error:
                report.error = error
                if not report.awaited:
                    self._on_error(error)
            with self._changed:
                self._unsettled.remove(report)
                self._changed.notify_all()

    def _settle(self, report: Report) -> None:
        if report.upload_problem or len(report.directories) > 1:
            if self.run and report.upload:
                self.run.abandon(report.upload)
            if report.upload_problem:
                return  # the rank that met it raises it
            raise ValueError(
                f"The ranks reported different directories, {sorted(report.directories)}: "
                "the files of one checkpoint must be in one"
            )
        checkpoint = self._commit(report) if report.directories else None
        told = TrainingReport(
            checkpoint=checkpoint, metrics=report.metrics[0], validation=report.validation
        )
        self._hooks.after_report(told, report.metrics)

    def _commit(self, report: Report) -> Checkpoint:
        assert self.run
        assert self.validator
        [directory] = report.directories
        task = report.validation
        known = [files for files in report.files if files is not None]
        try:
            entry = self.run.commit(
                report.upload,
                report.metrics[0],
                report.index,
                directory=directory,
                validation=task if isinstance(task, bool) else vars(task),
                serial=report.serial,
                files=sums.agreed(known) if len(known) == len(report.files) else None,
                hold=report.hold,
            )
        finally:
            self.announce()  # a bad score is raised after its checkpoint is committed
        with self._changed:
            report.is_committed = True
            self._changed.notify_all()
        if task:
            self.validator.submit(entry, ValidationTaskConfig() if task is True else task)
        return self.run.storage.checkpoint(entry.directory)
