"""The committer of a run directory: the one process that commits checkpoints and deletes them.

A checkpoint takes two records. `begin` reserves its directory, so that a successor knows what to
clean up; `commit` lists it and evicts others. Then the snapshot is rewritten, and only then are
the evicted directories removed, so that the snapshot never lists what is gone.
"""

import contextlib
import dataclasses
import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trainshed.checkpoints import epochs, errors, layout
from trainshed.checkpoints.commit import snapshot, takeover
from trainshed.checkpoints.commit.state import Change, Contents, Loose
from trainshed.checkpoints.filesystem import copy_tree
from trainshed.checkpoints.metrics import json_safe
from trainshed.checkpoints.nearest.sums import Sums
from trainshed.checkpoints.retention import MISSING, Entry, Retention, Status, ValidationSpec
from trainshed.checkpoints.storage import Storage, Upload

logger = logging.getLogger(__name__)


class Run:
    """Opening takes the run over from any earlier committer. Every method is thread-safe.

    Methods that change the run raise `SupersededError` once it has been opened again.
    """

    def __init__(
        self,
        storage: Storage,
        retention: Retention,
        claimant: epochs.Claimant | None = None,
        is_being_read: Callable[[], bool] = lambda: False,
    ) -> None:
        """While the run `is_being_read` by others, evicted checkpoints wait for a later commit."""
        self.storage = storage
        self._is_being_read = is_being_read
        # The first lock is held while directories are removed; `begin` and readers do not wait.
        self._committing = threading.RLock()
        self._lock = threading.RLock()
        self._removed: list[str] = []  # garbage that the next record forgets
        self._asides = itertools.count(1)
        self._closed = False
        self._warned_of_name = False
        self._fence = epochs.claim(storage.files, storage.path, claimant)
        with self._fence.blamed():
            self._run_state, self._journal = takeover.take_over(self._fence, retention)
            self._serials = itertools.count(self._run_state.next_serial)
            self._record(Change())
            self._fence.files.write(self._fence.path(layout.MARKER), b"")
            self._tidy(thoroughly=True)

    @property
    def epoch(self) -> str:
        return self._fence.epoch

    @property
    def report_count(self) -> int:
        """The index of the first report after a resume: one more than the last one committed."""
        with self._lock:
            return self._run_state.report_count

    @property
    def latest(self) -> Entry | None:
        with self._lock:
            return self._run_state.latest

    @property
    def contents(self) -> Contents | None:
        """Of the latest, if its commit gave them."""
        return self._run_state.contents

    @property
    def best(self) -> Entry | None:
        with self._lock:
            return self._run_state.ranked[-1] if self._run_state.ranked else None

    def entries(self) -> list[Entry]:
        """Every kept checkpoint, worst first."""
        with self._lock:
            return self._run_state.ranked.copy()

    def best_entries(self) -> list[Entry]:
        """The best `num_to_keep`, worst first. The latest need not be among them."""
        return self.entries()[-(self._run_state.retention.num_to_keep or 0) :]

    def pending_validations(self) -> list[Entry]:
        """Oldest first."""
        with self._lock:
            return sorted(self._run_state.pending.values(), key=lambda entry: entry.serial)

    def begin(self, name: str | None = None) -> Upload:
        """Reserves an unused directory: `name` if that is free, else `again-<id>/<name>`."""
        name = layout.default_name() if name is None else name
        name = layout.checked_new(name)
        with self._lock:
            if self._is_free(name):
                return self._reserve(name, name)
            upload = self._reserve(name, self._aside(name))
            if not self._warned_of_name:
                self._warned_of_name = True
                logger.warning(
                    "The directory %r is taken, so this checkpoint goes to %r. Reusing a name "
                    "overwrites nothing; set num_to_keep to limit how many are kept.",
                    name,
                    upload.directory,
                )
            return upload

    def take_serial(self) -> int:
        """A place in the order of checkpoints, for one that may be committed after a newer one."""
        return next(self._serials)  # without a lock, which is held while storage is slow

    def commit(
        self,
        upload: Upload | None,
        metrics: Mapping[Any, Any],
        report_index: int,
        *,
        directory: str | None = None,
        validation: ValidationSpec = False,
        serial: int | None = None,
        files: Sums | None = None,
        hold: str = "",
    ) -> Entry:
        """Adds a checkpoint that every rank has finished writing: as the latest, or at `serial`.

        `directory` is what `Storage.adopt` returned, if user code did the writing; `upload` is
        None if nothing was begun. When this returns, the checkpoint survives any crash or
        takeover. When it raises a `StorageError`, the checkpoint is whole or absent. Its `files`
        and `hold` are remembered for as long as it is the latest.
        """
        if directory is None:
            if upload is None:
                raise ValueError("A commit needs an upload or a directory")
            directory = upload.directory
        directory = layout.checked_new(directory, "The checkpoint directory")
        plain_metrics = _plain(metrics)
        with self._committing:
            if self._fence.files.kind(self._fence.path(directory)) != "directory":
                self._fence.check()
                raise errors.StorageError(
                    f"Cannot commit {self.storage.url(directory)}: there is no such directory"
                )
            with self._lock:
                entry = Entry(
                    serial=self.take_serial() if serial is None else serial,
                    name=upload.name if upload and upload.directory == directory else directory,
                    directory=directory,
                    report_index=report_index,
                    metrics=plain_metrics,
                    status=Status.PENDING_VALIDATION if validation else Status.COMMITTED,
                    validation=json_safe(validation),
                )
                change = self._run_state.putting(entry)
                if files and entry.serial >= self._run_state.next_serial:
                    contents = Contents(entry.serial, hold, files)
                    change = dataclasses.replace(change, contents=contents)
                if upload:
                    self._check_in_progress(upload)
                    change.loose.setdefault(upload.directory, Loose.GARBAGE)
                self._record(change)
            self._tidy_if_possible()
        self._check_score(entry)
        return entry

    def abandon(self, upload: Upload) -> None:
        """Gives up an upload while the run goes on. Closing and opening do this for all others."""
        with self._committing:
            with self._lock:
                self._check_in_progress(upload)
                self._record(Change(loose={upload.directory: Loose.ABANDONED}))
            takeover.remove_loose(self._fence, self._run_state, upload.directory)

    def finish_validation(
        self, serial: int, status: Status, metrics: Mapping[Any, Any] | None = None
    ) -> None:
        """Records how an entry's validation ended, merges its metrics in and ranks it again."""
        if status in (Status.COMMITTED, Status.PENDING_VALIDATION):
            raise ValueError(f"A validation cannot end as {status.value}")
        extra = _plain(metrics) if metrics is not None and status is Status.VALIDATED else {}
        with self._committing:
            with self._lock:
                if (entry := self._run_state.pending.get(serial)) is None:
                    logger.warning("Ignoring the validation of a checkpoint that is not pending")
                    return
                entry = dataclasses.replace(
                    entry, metrics=entry.metrics | extra, status=status, validation=False
                )
                self._record(self._run_state.putting(entry))
            self._tidy_if_possible()
        self._check_score(entry)

    def close(self, *, finished: bool = False) -> None:
        """Removes uncommitted uploads and writes the whole snapshot. Skipping it loses nothing.

        If the run has `finished`, the newest checkpoint of each name also moves to the directory
        of that name, so read entries afterwards. They stay readable.
        """
        with self._committing, self._lock:
            if self._closed:
                return
            try:
                with self._fence.blamed():
                    unfinished = self._run_state.loose_as(Loose.UPLOADING)
                    self._record(Change(loose=dict.fromkeys(unfinished, Loose.ABANDONED)))
                    if finished:
                        with _only_warning("Could not move a checkpoint to its own name"):
                            self._restore_names()
                        self._record(Change())  # settles a failed record before anything goes
                    self._tidy(thoroughly=True)
                    if self._removed:
                        self._record(Change())
            finally:
                self._closed = True

    def _record(self, change: Change) -> None:
        with self._lock:
            if self._closed:
                raise ValueError(f"The run at {self.storage.url()} has been closed")
            change = dataclasses.replace(change, loose=dict.fromkeys(self._removed) | change.loose)
            self._journal.append(change, self._run_state)
            self._run_state.apply(change)
            self._removed.clear()
            # The record counts already, so nothing may be raised from here on.
            with contextlib.suppress(errors.StorageError, FileNotFoundError):
                self._journal.prune()

    def _aside(self, name: str) -> str:
        return layout.aside(name, self.epoch, next(self._asides))

    def _is_free(self, directory: str) -> bool:
        return (
            layout.extent(directory) == directory
            and self._run_state.is_free(directory, ignoring=self._removed)
            and self._fence.files.kind(self._fence.path(directory)) is None
        )

    def _reserve(self, name: str, directory: str) -> Upload:
        self._record(Change(loose={directory: Loose.UPLOADING}))
        return Upload(name, directory, self.epoch)

    def _check_in_progress(self, upload: Upload) -> None:
        state = self._run_state.loose.get(upload.directory)
        if upload.epoch != self.epoch or state is not Loose.UPLOADING:
            raise ValueError(f"The upload to {upload.directory!r} is not in progress in this run")

    def _check_score(self, entry: Entry) -> None:
        retention = self._run_state.retention
        score = retention.score(entry)
        about = f"The score {retention.score_attribute!r} of {self.storage.url(entry.directory)}"
        if score is not MISSING and not isinstance(score, int | float):
            raise errors.ScoreError(
                f"{about} must be a number, not {score!r:.100}. The checkpoint was committed."
            )
        expected = entry.status in (Status.COMMITTED, Status.VALIDATED)
        if score is MISSING and retention.score_attribute and expected:
            logger.error("%s is missing; its metrics are %.500s", about, list(entry.metrics))

    def _tidy_if_possible(self) -> None:
        """What has been recorded stands, so a failure here is for the next commit to make good."""
        with (
            contextlib.suppress(errors.SupersededError),
            _only_warning("Could not tidy the run directory"),
            self._fence.blamed(),
        ):
            self._tidy(thoroughly=False)

    def _tidy(self, *, thoroughly: bool) -> None:
        self._write_snapshot(whole=thoroughly)
        with self._lock:
            garbage = [d for d in self._run_state.loose_as(Loose.GARBAGE) if d not in self._removed]
        if garbage and not thoroughly and self._is_being_read():
            return
        for directory in garbage:
            if takeover.remove_loose(self._fence, self._run_state, directory):
                with self._lock:
                    self._removed.append(directory)
        if thoroughly:
            for directory in self._run_state.loose_as(Loose.ABANDONED):
                takeover.remove_loose(self._fence, self._run_state, directory)
            self._journal.prune(everything=True)

    def _write_snapshot(self, *, whole: bool) -> None:
        with self._lock:
            data = snapshot.encode(self._run_state, whole=whole)
        # The records can rebuild it, so a commit need not wait for the disk a second time.
        self._fence.files.write(self._fence.path(layout.SNAPSHOT), data, durable=whole)
        try:
            self._fence.check()
        except errors.SupersededError:
            if not self._fence.files.fences:
                takeover.mend_snapshot(self._fence, self._run_state.retention)
            raise

    def _restore_names(self) -> None:
        newest = {entry.name: entry for entry in self._run_state.entries.values()}
        for name, entry in newest.items():
            if entry.directory == name or layout.is_workdir(name):
                continue
            if older := self._run_state.by_directory.get(name):
                self._move(older, self._aside(name))
            if self._is_free(name):
                self._move(entry, name)

    def _move(self, entry: Entry, directory: str) -> None:
        """Copies, then switches by a record: at each instant one whole copy is committed."""
        fence = self._fence
        self._record(Change(loose={directory: Loose.GARBAGE}))
        copy_tree(fence.files, fence.path(entry.directory), fence.files, fence.path(directory))
        moved = dataclasses.replace(entry, directory=directory)
        self._record(Change(put=[moved], loose={directory: None, entry.directory: Loose.GARBAGE}))
        self._tidy(thoroughly=False)


def _plain(metrics: Mapping[Any, Any]) -> dict[str, Any]:
    plain = json_safe(metrics)
    if not isinstance(plain, dict):
        raise TypeError(f"Metrics must be a dict, not {type(metrics).__name__}")
    return plain


@contextlib.contextmanager
def _only_warning(what: str) -> Iterator[None]:
    try:
        yield
    except errors.SupersededError:
        raise
    except (errors.StorageError, FileNotFoundError) as error:
        logger.warning("%s: %s", what, error)
