"""One rank's files for one checkpoint."""

import collections
import contextlib
import dataclasses
import io
import logging
import os
from collections.abc import Callable
from typing import Any

from trainshed import checkpoints
from trainshed.checkpoints import local, retries
from trainshed.checkpoints.checkpoint import checkpoint_at, files_of
from trainshed.checkpoints.filesystem import Reader
from trainshed.training import storage_faults
from trainshed.training.options import CheckpointUploadMode, UploadFunction, ValidationTaskConfig
from trainshed.training.upload import copies
from trainshed.training.upload.uploader import Uploader

logger = logging.getLogger(__name__)

# How often each directory has been set aside, for as long as it has not been removed.
_emptied: collections.Counter[str] = collections.Counter()
_had_files: set[str] = set()  # those of them that were not empty anyway


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard:
    checkpoint: Any  # as the program gave it, of the type that `function` gets back
    mode: CheckpointUploadMode
    delete_local: bool
    function: UploadFunction | None
    validation: bool | ValidationTaskConfig
    copy: str | None = None  # the directory to upload in its place

    @property
    def _source(self) -> checkpoints.Checkpoint:
        return as_checkpoint(self.checkpoint, "checkpoint")

    @property
    def _is_spent(self) -> bool:
        """Whether it is reported again with nothing new, after its files were deleted."""
        return (
            not self.copy and self._source.path in _had_files and not _has_files(self._source.path)
        )

    def set_aside(self, storage: checkpoints.Storage, uploader: Uploader) -> "Shard":
        """Makes an `ASYNC` shard safe from what the program does next, or else makes it `SYNC`."""
        if self.mode is not CheckpointUploadMode.ASYNC:
            return self
        if self._is_spent:
            return dataclasses.replace(self, mode=CheckpointUploadMode.SYNC)
        source = self._source
        is_local = isinstance(files_of(source), local.LocalFilesystem)
        is_in_run = bool(storage.directory_of(source))
        try:
            if self.function and (is_in_run or not (is_local and _has_files(source.path))):
                # Such a function waits for a save that is under way, like torch's `async_save`.
                if uploader.make_room(lambda: True):
                    return self
            elif is_local and not storage.lies_in(source):
                listing = copies.Listing.of(source.path)
                if uploader.make_room(listing.fits):
                    originals_go = self.delete_local and storage.may_delete(source)
                    copy = copies.take(listing, originals_go=originals_go)
                    return dataclasses.replace(self, copy=copy)
        except OSError as error:  # if the fault is the source's, the upload raises it
            logger.warning("Cannot copy %s aside, so report() waits for it: %s", source, error)
        return dataclasses.replace(self, mode=CheckpointUploadMode.SYNC)

    def store(
        self,
        storage: checkpoints.Storage,
        upload: checkpoints.Upload | None,
        check_overtaken: Callable[[], None],
    ) -> str:
        """Make the files durable in the run, and return their directory."""
        with storage_faults.while_training():
            if self.mode is CheckpointUploadMode.NO_UPLOAD:
                return storage.adopt(self._source)
            assert upload
            if self._is_spent:
                raise FileNotFoundError(
                    f"Cannot upload {self._source}: its files were deleted after an earlier "
                    "report. Write them again, or pass delete_local_checkpoint_after_upload=False."
                )
            if function := self.function:
                given = type(self.checkpoint)(self.copy) if self.copy else self.checkpoint
                stored = retries.through_outages(
                    lambda: function(given, upload.directory), is_ours=False
                )
                return storage.adopt(as_checkpoint(stored, "checkpoint_upload_fn's result"))
            source = self._source
            if self.copy:
                source = checkpoint_at(_Interruptible(check_overtaken=check_overtaken), self.copy)
            storage.upload(source, upload)
            return upload.directory

    def discard(self, storage: checkpoints.Storage) -> None:
        """Delete the local files, if the program has left that to us."""
        if self.delete_local and self.mode is not CheckpointUploadMode.NO_UPLOAD:
            self._delete(storage, keep_directory=False)

    def hand_over(self, storage: checkpoints.Storage) -> None:
        """Before `report` returns: later, the files there might be the next checkpoint's.

        The directory stays for now, since the program may write there again or remove it.
        """
        if self.copy and self.delete_local:
            _emptied[self._source.path] += 1
            if _has_files(self.copy):
                _had_files.add(self._source.path)
            self._delete(storage, keep_directory=not os.path.islink(self._source.path))

    def after_background_upload(self, storage: checkpoints.Storage) -> None:
        path = self._source.path
        if not self.copy:
            self.discard(storage)
        elif _emptied[path] == 1 and storage.may_delete(self._source):  # else it is in use again
            with contextlib.suppress(OSError):
                os.rmdir(path)
            if not os.path.exists(path):
                del _emptied[path]
                _had_files.discard(path)

    def remove_copy(self) -> None:
        if self.copy:
            copies.remove(self.copy)

    def _delete(self, storage: checkpoints.Storage, *, keep_directory: bool) -> None:
        try:
            storage.delete_source(self._source, keep_directory=keep_directory)
        except (checkpoints.StorageError, OSError) as error:
            logger.warning("Could not delete %s: %s", self._source, error)


def as_checkpoint(given: Any, what: str) -> checkpoints.Checkpoint:
    """Ray's checkpoints will do too."""
    if isinstance(given, checkpoints.Checkpoint):
        return given
    if not (hasattr(given, "path") and hasattr(given, "filesystem")):
        raise TypeError(
            f"{what} must be a Checkpoint, not {type(given).__name__}: "
            "use Checkpoint.from_directory(path)"
        )
    return checkpoints.Checkpoint(given.path, given.filesystem)


def _has_files(directory: str) -> bool:
    return os.path.isdir(directory) and bool(os.listdir(directory))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Interruptible(local.LocalFilesystem):
    """Calls `check_overtaken` before each chunk that is read."""

    check_overtaken: Callable[[], None]

    def open(self, path: str) -> Reader:
        check_overtaken = self.check_overtaken

        class File(io.FileIO):
            def read(self, size: int | None = -1, /) -> bytes:
                check_overtaken()
                return super().read(size)

        check_overtaken()
        return File(path)
