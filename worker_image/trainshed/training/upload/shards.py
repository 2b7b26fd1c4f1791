"""One rank's files for one checkpoint."""

import collections
import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

from trainshed import checkpoints
from trainshed.checkpoints import local, parallel, retries
from trainshed.checkpoints.checkpoint import checkpoint_at, files_of
from trainshed.checkpoints.filesystem import Reader
from trainshed.checkpoints.nearest import sums
from trainshed.training import storage_faults
from trainshed.training.options import CheckpointUploadMode, UploadFunction, ValidationTaskConfig
from trainshed.training.upload import copies
from trainshed.training.upload.holds import Holds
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
    copy: copies.Copy | None = None  # to upload in its place
    is_held: bool = False  # so that the next attempt can store it, if this one does not
    expected: sums.Sums | None = None  # for files that an earlier attempt has held

    @property
    def _source(self) -> checkpoints.Checkpoint:
        return as_checkpoint(self.checkpoint, "checkpoint")

    @property
    def _is_spent(self) -> bool:
        """Whether it is reported again with nothing new, after its files were deleted."""
        return (
            not self.copy and self._source.path in _had_files and not _has_files(self._source.path)
        )

    def set_aside(
        self, storage: checkpoints.Storage, uploader: Uploader, holds: Holds | None, index: int
    ) -> "Shard":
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
                originals_go = self.delete_local and storage.may_delete(source)
                held = None if self.function else holds  # the function dies with this process

                def can_hold() -> bool:
                    return bool(held and held.has_room(listing))

                if uploader.make_room(lambda: can_hold() or listing.fits()):
                    if held and can_hold():
                        copy = held.take(index, listing, originals_go=originals_go)
                        return dataclasses.replace(self, copy=copy, is_held=True)
                    copy = copies.Copy(listing, originals_go=originals_go)
                    return dataclasses.replace(self, copy=copy)
        except OSError as error:  # if the fault is the source's, the upload raises it
            logger.warning("Cannot copy %s aside, so report() waits for it: %s", source, error)
        return dataclasses.replace(self, mode=CheckpointUploadMode.SYNC)

    @contextlib.contextmanager
    def holding(self, holds: Holds | None, index: int) -> Iterator[None]:
        """Holds a synchronous upload's files while it lasts. That may fail without harm."""

        def hold() -> None:
            assert holds
            if holds.has_room(listing := copies.Listing.of(self._source.path)):
                holds.take(index, listing, originals_go=self.delete_local).wait()

        is_ours = self.mode is CheckpointUploadMode.SYNC and not self.function
        is_local = isinstance(files_of(self._source), local.LocalFilesystem)
        pays = holds and holds.keeps_committed and is_ours and is_local
        task = parallel.Task(hold) if pays else None
        yield
        if task:
            task.wait()

    def store(
        self,
        storage: checkpoints.Storage,
        upload: checkpoints.Upload | None,
        check_overtaken: Callable[[], None],
    ) -> tuple[str, sums.Sums | None]:
        """Make the files durable in the run. Returns their directory, and their sums if known."""
        with storage_faults.while_training():
            if self.mode is CheckpointUploadMode.NO_UPLOAD:
                return storage.adopt(self._source), None
            assert upload
            if self._is_spent:
                raise FileNotFoundError(
                    f"Cannot upload {self._source}: its files were deleted after an earlier "
                    "report. Write them again, or pass delete_local_checkpoint_after_upload=False."
                )
            copy = self.copy.wait() if self.copy else None
            if function := self.function:
                given = type(self.checkpoint)(copy) if copy else self.checkpoint
                stored = retries.through_outages(
                    lambda: function(given, upload.directory), is_ours=False
                )
                return storage.adopt(as_checkpoint(stored, "checkpoint_upload_fn's result")), None
            source = checkpoints.Checkpoint(copy) if copy else self._source
            root, seen = source.path, {}

            def note(path: str, found: sums.Sum) -> None:
                name = path[len(root) + 1 :]
                if not sums.matches(found, (self.expected or {}).get(name, found)):
                    raise checkpoints.StorageError(
                        f"Cannot store the checkpoint that was resumed from: its {name} has "
                        "changed. To edit its files, use to_directory(), not as_directory()."
                    )
                seen[name] = found

            # A mounted checkpoint is read in place, where nothing would check its sums.
            is_mounted = isinstance(storage.files, local.LocalFilesystem)
            is_local = isinstance(files_of(source), local.LocalFilesystem)
            is_summed = is_local and (not is_mounted or self.expected is not None)
            if copy or is_summed:
                watched = _Watched(
                    check_overtaken=check_overtaken, on_end=note if is_summed else None
                )
                source = checkpoint_at(watched, root)
            storage.upload(source, upload)
            return upload.directory, seen if is_summed and not is_mounted else None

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
            if not self.copy.is_empty:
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

    def remove_copy(self, *, unless_held: bool = False) -> None:
        if self.copy and not (unless_held and self.is_held):
            self.copy.remove()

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
class _Watched(local.LocalFilesystem):
    """Calls `check_overtaken` before each chunk that is read, and `on_end` with each file's sum."""

    check_overtaken: Callable[[], None]
    on_end: Callable[[str, sums.Sum], None] | None

    def open(self, path: str) -> Reader:
        if self.on_end:
            return sums.Summing(dataclasses.replace(self, on_end=None), self.on_end).open(path)
        self.check_overtaken()
        return _Interruptible(super().open(path), self.check_overtaken)


class _Interruptible:
    def __init__(self, reader: Reader, check_overtaken: Callable[[], None]) -> None:
        self._reader = reader
        self._check_overtaken = check_overtaken

    def read(self, size: int, /) -> bytes:
        self._check_overtaken()
        return self._reader.read(size)

    def seek(self, offset: int, /) -> object:
        return self._reader.seek(offset)

    def close(self) -> None:
        self._reader.close()
