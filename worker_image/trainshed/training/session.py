"""A worker's session: its storage, hooks and reports from the start of training to the end."""

import dataclasses
import math
import os
import sys
from collections.abc import Callable
from typing import Any

from trainshed import checkpoints, errors
from trainshed.checkpoints import local
from trainshed.checkpoints.commit.run import Run
from trainshed.checkpoints.metrics import json_safe
from trainshed.checkpoints.nearest.resumed import Resumed, Unstored
from trainshed.checkpoints.nearest.sums import Sums
from trainshed.ipc import channel, control, draining, rpc, stop_step
from trainshed.runtime import attempt_config, ranks
from trainshed.training import storage_faults, storage_watch, summaries
from trainshed.training.commit import recovery
from trainshed.training.commit.committer import Committer
from trainshed.training.hooks import Hooks
from trainshed.training.lifecycle import Lifecycle
from trainshed.training.options import ReportedCheckpoint, RunContext
from trainshed.training.progress import ProgressTracker
from trainshed.training.reporter import Reporter
from trainshed.training.settings import RunSettings
from trainshed.training.upload import storing
from trainshed.training.upload.holds import Holds
from trainshed.training.upload.uploader import Uploader

_SIGHTED_PODS = 8  # all mount storage alike, and rank 0 writes a file for each that checks


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outcome:
    """How the run ended. Only rank 0's has checkpoints."""

    return_value: Any = None  # this rank's
    storage: checkpoints.Storage | None = None
    latest: ReportedCheckpoint | None = None
    best: list[ReportedCheckpoint] = dataclasses.field(default_factory=list)  # the best is last

    @property
    def path(self) -> str | None:
        """Of the run directory, on `filesystem`."""
        return self.storage.path if self.storage else None

    @property
    def filesystem(self) -> Any:
        return self.storage and self.storage.filesystem


@dataclasses.dataclass(frozen=True)
class Start:
    """What rank 0 found in storage, and in its pod."""

    epoch: str = ""  # empty if another replica group holds the run
    report_count: int = 0
    latest_directory: str | None = None
    files: Sums | None = None  # the latest's, if they are known
    holds: list[str] = dataclasses.field(default_factory=list)  # those still of use, oldest first
    unstored_directories: list[str] | None = None  # the latest's, if it is not yet committed
    # An attempt has resumed from it and not lived to commit it, so this one does that first.
    is_overdue: bool = False


class Session:
    def __init__(self, settings: RunSettings) -> None:
        self.settings = settings
        self.finished = False
        self._pid = os.getpid()
        self._rank = ranks.current().rank
        self._in_job = rpc.connect()
        self._hooks = Hooks(settings.callbacks, _run_context(settings))
        self._progress = ProgressTracker(self._rank)
        self.lifecycle = Lifecycle(self._rank, self._hooks, self._progress, self._in_job)
        self._committer: Committer | None = None
        self._start = Start()
        self._recovered: list[recovery.Recovered] = []
        self._overdue: Resumed | None = None
        self._resumed: Start | None = None  # a replica group's `_start` moves with each takeover
        self.storage: checkpoints.Storage | None = None
        if settings.storage_path is not None:
            if self._in_job:
                storage_watch.start()
            with storage_faults.while_locating():
                self.storage = checkpoints.Storage.at(
                    settings.storage_path, settings.name, settings.storage_filesystem
                )
        if self._rank == 0:
            self._hold()

    def join(self) -> None:
        """Learn where the run stands, and make sure that this pod can use its storage."""
        start: Start = self.ask("start") if self.storage else self._start
        resumed = holds = None
        if self.storage:
            if start.epoch and ranks.current().local_rank == 0:
                with storage_faults.while_opening():
                    self._check_storage(self.storage, start.epoch)
            holds = Holds.of(self.storage, start.epoch)
            resumed = self._resumed_checkpoint(start, holds)
        self.reporter = Reporter(
            rank=self._rank,
            storage=self.storage,
            committer=self._committer,
            hooks=self._hooks,
            progress=self._progress,
            uploader=Uploader(self.lifecycle.fail_in_background),
            ask_committer=self.ask,
            count=start.report_count,
            checkpoint=resumed,
            holds=holds,
        )
        if holds:
            holds.drop_inherited(but=start.holds)
        if start.unstored_directories is not None:
            self.reporter.drop_holds_when_settled(start.report_count - 1)
        control.before_kill = self.lifecycle.before_kill
        stop_step.before_leaving.append(self._await_stores)

    def begin(self) -> None:
        while self._recovered:
            self.reporter.store_recovered(self._recovered.pop(0))
        if self._overdue:
            self._overdue.await_storage()
            self.lifecycle.check()
        self._hooks.call("after_init_train_context")
        self.start_validating()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the worker, and so has none of its threads."""
        return os.getpid() != self._pid

    def ask(self, name: str, *arguments: object) -> Any:
        if self._rank == 0:
            return self.answer((name, *arguments))
        return rpc.ask((name, *arguments), opening=name == "start")

    def answer(self, question: tuple[Any, ...]) -> object:
        assert self._committer
        answers: dict[str, Callable[..., object]] = {
            "start": lambda: self._start,
            "show": self._show,
            "reserve": self._committer.reserve,
            "latest_hold": self._committer.latest_hold,
            "uploaded": self._committer.uploaded,
            "entries": self._committer.entries,
            "after_exception": self.lifecycle.after_exception,
        }
        return answers[question[0]](*question[1:])

    def start_validating(self) -> None:
        if self._committer and self._committer.validator and self.settings.validation_fn:
            self._committer.validator.configure(
                self.settings.validation_fn, self.settings.validation_defaults
            )

    def reported(self, entry: checkpoints.Entry) -> ReportedCheckpoint:
        assert self.storage
        checkpoint = self.storage.checkpoint(entry.directory)
        return ReportedCheckpoint(checkpoint, json_safe(entry.metrics), entry.status)

    def finish(self, return_value: object = None) -> Outcome:
        """Wait for the other ranks, and for all uploads and validations."""
        self.finished = True
        self.reporter.uploader.wait()
        self.lifecycle.check()
        self._progress.send()
        try:
            # A rank whose collective was interrupted finishes by exiting.
            if channel.is_rank():
                draining.finish()
        except errors.CollectiveError:
            if self._committer:
                self._committer.settle_uploaded()
            raise
        if self._committer and draining.was_told():
            self._committer.settle_uploaded()
        elif self._committer:
            self._close_run()
            self.lifecycle.check()
            if text := summaries.of_return_value(return_value):
                self._progress.update(return_value=text)
            self._progress.send()
        if self.reporter.holds and not draining.was_told():
            self.reporter.holds.close(all_settled=bool(self._committer))
        return self._outcome(return_value)

    def _check_storage(self, storage: checkpoints.Storage, epoch: str) -> None:
        storage.probe(epoch)
        pod = self._rank // ranks.current().local_size
        if local.is_mounted_bucket(storage.files) and 0 < pod < _SIGHTED_PODS:
            storage.check_sight(epoch, lambda name: self.ask("show", epoch, name))

    def _show(self, epoch: str, name: str) -> None:
        assert self.storage
        self.storage.show(epoch, name)

    def _await_stores(self) -> None:
        """An adapter's drain ends at a step, which need not have a report."""
        if self._committer and not self.finished:
            self._committer.wait(math.inf)

    def _hold(self) -> None:
        settings, held = self.settings, None
        if settings.failure_limits:
            self._progress.update(failure_limits=settings.failure_limits)
            self._progress.send()
        if self.storage:
            with storage_faults.while_opening():
                held = self._open_run()
        self._committer = Committer(
            held, self._hooks, self._progress, self.lifecycle.fail_in_background
        )
        if held:
            self._start, metrics = self._find_start(held)
            resumed = self._resumed = self._resumed or self._start
            directory = resumed.latest_directory
            warning = storage_faults.ephemeral_warning(held.storage) if self._in_job else None
            if warning:
                print(f"trainshed: {warning}", file=sys.stderr, flush=True)
            self._progress.update(
                run_path=held.storage.url(),
                reports=self._start.report_count,
                metrics=summaries.of_metrics(metrics),
                resumed_from=directory and held.storage.url(directory),
                resumed_reports=resumed.report_count,
                warning=warning,
            )
            self._committer.announce()

    def _find_start(self, run: Run) -> tuple[Start, dict[str, Any]]:
        """With the metrics of the checkpoint to resume from."""
        assert self._committer
        latest, contents = run.latest, run.contents
        names = [contents.hold] if contents else []
        if holds := Holds.of(run.storage, run.epoch):
            with storage_faults.while_opening():
                self._recovered = recovery.recover(holds, run)
        if not self._recovered:
            directory, metrics = (latest.directory, latest.metrics) if latest else (None, {})
            files = contents.files if contents else None
            return Start(run.epoch, run.report_count, directory, files, names), metrics
        for newest in self._recovered:
            self._committer.add(report := newest.report)
            names.append(report.hold)
        assert report.upload
        directory, count = report.upload.directory, report.index + 1
        is_overdue = newest.recoveries > 1
        start = Start(
            run.epoch, count, directory, newest.files, names, newest.directories, is_overdue
        )
        return start, report.metrics[0]

    def _resumed_checkpoint(
        self, start: Start, holds: Holds | None
    ) -> checkpoints.Checkpoint | None:
        assert self.storage
        if not start.latest_directory:
            return None
        if start.files is None:
            return self.storage.checkpoint(start.latest_directory)

        def await_commit() -> None:
            if self.is_inherited:
                raise errors.CollectiveError(
                    "This checkpoint is not yet in storage, and only a worker itself can wait "
                    "for it: read its path before you fork"
                )
            self.ask("latest_hold", start.report_count - 1)

        def may_wait() -> bool:
            return not (self._committer and storing.is_here())

        path = f"{self.storage.path}/{start.latest_directory}"
        resumed = Resumed.at(self.storage.files, path, start.files)
        if holds and start.holds[-1]:
            unstored = None
            if start.unstored_directories is not None:
                unstored = Unstored(start.unstored_directories, await_commit, may_wait)
            resumed.use_hold(holds.path(start.holds[-1]), holds.staging, unstored)
        if start.is_overdue:
            self._overdue = resumed
        return resumed

    def _open_run(self) -> Run:
        assert self.storage
        config = attempt_config.current()
        claimant = checkpoints.Claimant(config.job.uid, config.attempt) if config else None
        return Run(self.storage, self._retention(), claimant)

    def _close_run(self) -> None:
        assert self._committer
        self._committer.finish()

    def _retention(self) -> checkpoints.Retention:
        settings = self.settings
        with storage_faults.while_locating():
            return checkpoints.Retention(
                settings.num_to_keep, settings.score_attribute, settings.score_order
            )

    def _outcome(self, return_value: object) -> Outcome:
        if not (self._committer and (held := self._committer.run)):
            return Outcome(return_value=return_value)
        return Outcome(
            return_value=return_value,
            storage=held.storage,
            latest=self.reported(held.latest) if held.latest else None,
            best=[self.reported(entry) for entry in held.best_entries()],
        )


def _run_context(settings: RunSettings) -> RunContext:
    config = attempt_config.current()
    return RunContext(
        name=settings.name,
        run_id=config.job.uid if config else settings.name,
        attempt=config.attempt if config else 1,
        train_loop_config=config.job.train_loop_config if config else None,
    )
