"""What `report` does on every rank.

Without a checkpoint it is one barrier. With one, the ranks then tell rank 0 what they have, get a
directory and upload. If any upload is synchronous, all ranks wait until rank 0 has committed.
Otherwise each rank first copies its files aside, since the program may reuse their directory, and
all that needs storage is done in the background.
In a drain they always wait for that commit, and a `report` with a checkpoint never returns.
"""

import contextlib
import dataclasses
import functools
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from trainshed import errors
from trainshed.checkpoints import Checkpoint, Storage, Upload, layout
from trainshed.checkpoints.metrics import json_safe
from trainshed.ipc import channel, draining, metric_log, steps
from trainshed.ipc.packets import Pattern
from trainshed.runtime import failures
from trainshed.training import storage_faults, summaries
from trainshed.training.commit import recovery
from trainshed.training.commit.committer import Committer, Report
from trainshed.training.hooks import Hooks
from trainshed.training.options import CheckpointUploadMode, ValidationTaskConfig
from trainshed.training.progress import ProgressTracker
from trainshed.training.upload.holds import Holds
from trainshed.training.upload.shards import Shard
from trainshed.training.upload.uploader import Uploader


@dataclasses.dataclass(frozen=True)
class _Offer:
    """What a rank tells rank 0."""

    metrics: dict[str, Any] | None
    mode: CheckpointUploadMode | None  # None without a checkpoint
    validation: bool | ValidationTaskConfig
    is_held: bool


class Leadership(Protocol):
    """For rank 0 of a replica group."""

    def acquire(self, has_files: bool) -> bool:
        """Whether this group's report is the job's."""

    def release(self) -> None:
        """The checkpoint of that report is committed, on its way, or given up."""


@dataclasses.dataclass(kw_only=True)
class Reporter:
    rank: int
    storage: Storage | None
    committer: Committer | None  # on rank 0
    hooks: Hooks
    progress: ProgressTracker
    uploader: Uploader
    ask_committer: Callable[..., Any]  # calls one of its methods, from any thread of any rank
    count: int  # of reports, those before the checkpoint that was resumed from included
    checkpoint: Checkpoint | None  # the one resumed from, and then this rank's latest
    holds: Holds | None = None
    leadership: Leadership | None = None
    _checkpoint_index: int = -1

    def report(self, metrics: Mapping[Any, Any], shard: Shard | None, name: str | None) -> None:
        started, is_last = time.perf_counter(), False
        with self.hooks.around("on_report"):
            with self.hooks.around("on_checkpoint_sync"):
                syncing = time.perf_counter()
                with_files, *notice = _collective(Pattern.MAX, b"1" if shard else b"")
                self.progress.add_time("checkpoint_sync_s", syncing)
            is_elected = self._is_elected(bool(with_files))
            index = self.count
            self.count += 1
            steps.note_report(self.count)
            if self.committer and is_elected:
                self.progress.update(reports=self.count, metrics=summaries.of_metrics(metrics))
                if metric_log.is_on():
                    loop = steps.current()
                    step = loop.step if loop else self.count
                    metric_log.add(step, summaries.scalars(metrics), is_elected=True)
            if with_files:
                steps.note_save()
                # A lone worker's collective has not been to the collective server, so it asks for
                # the notice.
                is_last = bool(notice[0] if notice else draining.ask("report"))
                if is_elected:
                    with steps.saving(), self._releasing():
                        self._report_checkpoint(index, metrics, shard, name, is_last)
                elif shard and self.storage:
                    shard.discard(self.storage)
            elif is_elected and self.hooks.has("after_report"):
                self._report_to_hooks(index, metrics)
        self.progress.add_time("report_s", started)
        self.progress.end_report()
        if is_last:
            self.progress.send()
            draining.end()

    def store_recovered(self, recovered: recovery.Recovered) -> None:
        """On rank 0, for all ranks. The checkpoint that was resumed from stays as it is."""
        index = self._checkpoint_index = recovered.report.index
        shard = Shard(
            checkpoint=Checkpoint(recovered.directory),
            mode=CheckpointUploadMode.ASYNC,
            delete_local=True,
            function=None,
            validation=False,
            expected=recovered.files,
        )
        self.uploader.submit(functools.partial(self._upload_behind, index, shard))

    def drop_holds_when_settled(self, index: int) -> None:
        if self.holds:
            self.holds.drop_settled(index, lambda: self.ask_committer("latest_hold", index))

    def _is_elected(self, has_files: bool) -> bool:
        if self.leadership is None:
            return True
        with _telling_the_others():
            is_elected = bool(self.committer) and self.leadership.acquire(has_files)
        # A takeover may have raised the count.
        is_elected, self.count = _broadcast((is_elected, self.count))
        return bool(is_elected)

    @contextlib.contextmanager
    def _releasing(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.leadership and self.committer:
                self.leadership.release()

    def _report_to_hooks(self, index: int, metrics: Mapping[Any, Any]) -> None:
        offers = _gather(self._offer(metrics, None), self.committer)
        if self.committer:
            # Waiting keeps slow hooks from piling reports up, but must not wait for an upload.
            report = Report(index=index, metrics=_metrics(offers), awaited=self.committer.is_idle)
            self.committer.add(report)
            if report.awaited:
                self.committer.wait(index + 1)
                if report.error:
                    raise report.error

    def _report_checkpoint(
        self,
        index: int,
        metrics: Mapping[Any, Any],
        shard: Shard | None,
        name: str | None,
        is_last: bool,
    ) -> None:
        assert self.storage
        with contextlib.ExitStack() as unless_submitted:
            if shard and not is_last:
                shard = shard.set_aside(self.storage, self.uploader, self.holds, index)
                unless_submitted.callback(shard.remove_copy)
            offers = _gather(self._offer(metrics, shard), self.committer)
            with _telling_the_others():
                report = self._begin(index, offers, name, is_last) if self.committer else None
            upload, is_synchronous = _broadcast(report and (report.upload, report.awaited))
            if is_synchronous:
                self._upload_and_wait(index, shard, upload, report)
                return
            if shard:
                shard.hand_over(self.storage)
                if self.holds and shard.copy and shard.is_held:
                    self.holds.describe(index, shard.copy)
                self.uploader.submit(functools.partial(self._upload_behind, index, shard))
                unless_submitted.pop_all()
        self.drop_holds_when_settled(index)
        # Ranks may share a directory, so none writes there again before all have emptied theirs.
        _let_go()

    def _upload_and_wait(
        self, index: int, shard: Shard | None, upload: Upload | None, report: Report | None
    ) -> None:
        stored = committed = None
        try:
            with _then(lambda: self._await_commit(report, stored)), self.uploader.turn():
                committed = self.checkpoint, self._checkpoint_index
                if shard:
                    with shard.holding(self.holds, index):
                        self._upload(index, shard, upload)
                    stored = shard
        except BaseException:
            if committed:
                self.checkpoint, self._checkpoint_index = committed
            self.drop_holds_when_settled(index)
            raise
        if (holds := self.holds) and holds.names():
            holds.drop_settled(index, lambda: holds.name(index))

    def _upload_behind(self, index: int, shard: Shard) -> None:
        def clean_up() -> None:
            assert self.storage
            shard.remove_copy(unless_held=True)
            shard.after_background_upload(self.storage)

        try:
            self._upload(index, shard, None, clean_up)
        except Exception:
            shard.remove_copy(unless_held=True)
            raise

    def _offer(self, metrics: Mapping[Any, Any], shard: Shard | None) -> _Offer:
        wanted = self.committer or self.hooks.has("after_report")
        return _Offer(
            json_safe(metrics) if wanted else None,
            shard.mode if shard else None,
            shard.validation if shard else False,
            bool(shard and shard.is_held),
        )

    def _begin(self, index: int, offers: list[_Offer], name: str | None, is_last: bool) -> Report:
        assert self.committer
        assert self.committer.run
        modes = {offer.mode for offer in offers if offer.mode}
        awaited = is_last or modes != {CheckpointUploadMode.ASYNC}
        with storage_faults.while_training():
            needs_directory = awaited and modes != {CheckpointUploadMode.NO_UPLOAD}
            upload = self.committer.run.begin(name) if needs_directory else None
        report = Report(
            index=index,
            metrics=_metrics(offers),
            name=name or layout.default_name(),
            hold=self.holds.name(index) if self.holds else "",
            upload=upload,
            serial=self.committer.run.take_serial(),
            validation=next((offer.validation for offer in offers if offer.validation), False),
            awaited=awaited,
            uploading={rank for rank, offer in enumerate(offers) if offer.mode},
        )
        if self.holds and not awaited and all(offer.is_held for offer in offers if offer.mode):
            recovery.note(self.holds, report, name)
        self.committer.add(report)
        return report

    def _upload(
        self,
        index: int,
        shard: Shard,
        upload: Upload | None,
        clean_up: Callable[[], None] = lambda: None,
    ) -> None:
        assert self.storage
        try:
            if shard.mode is CheckpointUploadMode.NO_UPLOAD:
                stored = shard.store(self.storage, upload, self.uploader.check_overtaken)
            else:
                upload = upload or self.ask_committer("reserve", index)
                with self.hooks.around("on_checkpoint_transfer"):
                    started = time.perf_counter()
                    stored = shard.store(self.storage, upload, self.uploader.check_overtaken)
                    self.progress.add_time("checkpoint_transfer_s", started)
        except Exception as error:
            with contextlib.suppress(errors.CollectiveError):
                self.ask_committer("uploaded", index, self.rank, None, failures.headline(error))
            raise
        clean_up()
        directory, files = stored
        if index > self._checkpoint_index:
            self.checkpoint, self._checkpoint_index = self.storage.checkpoint(directory), index
        self.ask_committer("uploaded", index, self.rank, directory, None, files)

    def _await_commit(self, report: Report | None, stored: Shard | None) -> None:
        # The committer could wait by itself, but the collective server notices a rank that is late
        # or gone.
        _collective(Pattern.BARRIER)
        if stored and self.storage:
            stored.discard(self.storage)  # only now: another rank may have the same directory
        problem = None
        if self.committer and report:
            self.committer.wait(report.index + 1)
            with _telling_the_others():
                if report.error:
                    raise report.error
            problem = report.upload_problem
        _raise_if(_let_go(problem))


def _metrics(offers: list[_Offer]) -> list[dict[str, Any]]:
    return [offer.metrics for offer in offers if offer.metrics is not None]


def _collective(pattern: Pattern, payload: bytes = b"") -> list[bytes]:
    return channel.collective("report", pattern, payload)


def _gather(own: _Offer, committer: Committer | None) -> list[_Offer]:
    """Every rank's offer on rank 0, and nothing of use elsewhere."""
    parts = _collective(Pattern.GATHER, b"" if committer else pickle.dumps(own))
    return [own, *map(pickle.loads, parts[1:])]


def _broadcast(value: object) -> Any:
    """Rank 0's `value`, unless it lets the others go with a problem instead."""
    [sent] = _collective(Pattern.BROADCAST, pickle.dumps((value, None)))
    value, problem = pickle.loads(sent)
    _raise_if(problem)
    return value


def _let_go(problem: str | None = None) -> str | None:
    """Ends the other ranks' wait. Returns rank 0's `problem`, on every rank."""
    [sent] = _collective(Pattern.BROADCAST, pickle.dumps((None, problem)))
    told: str | None = pickle.loads(sent)[1]
    return told


def _raise_if(problem: str | None) -> None:
    if problem:
        raise errors.PeerLostError(f"report() cannot complete: {problem}")


@contextlib.contextmanager
def _then(meet: Callable[[], None]) -> Iterator[None]:
    """Meets after an error too, which keeps the ranks in step if the program goes on."""
    try:
        yield
    except Exception:
        with contextlib.suppress(Exception):
            meet()
        raise
    meet()


@contextlib.contextmanager
def _telling_the_others() -> Iterator[None]:
    """An error on rank 0 takes the place of the broadcast that they wait for.

    It is raised first, so that it is on record if the others' errors stop this worker.
    """
    try:
        yield
    except BaseException as error:
        _let_go(f"rank 0 raised {failures.headline(error)}")
        raise
