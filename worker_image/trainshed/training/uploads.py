"""One rank's files for one checkpoint, and the thread that uploads them in the background."""

import dataclasses
import logging
import queue
from collections.abc import Callable
from typing import Any

from trainshed import checkpoints
from trainshed.training import storage_faults
from trainshed.training.options import CheckpointUploadMode, UploadFunction, ValidationTaskConfig
from trainshed.worker import background

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard:
    checkpoint: Any  # as the program gave it, which is how `function` gets it back
    mode: CheckpointUploadMode
    delete_local: bool
    function: UploadFunction | None
    validation: bool | ValidationTaskConfig

    def store(self, storage: checkpoints.Storage, upload: checkpoints.Upload | None) -> str:
        """Make the files durable in the run, and return their directory."""
        source = as_checkpoint(self.checkpoint, "checkpoint")
        with storage_faults.while_training():
            if self.mode is CheckpointUploadMode.NO_UPLOAD:
                return storage.adopt(source)
            assert upload
            if self.function:
                stored = self.function(self.checkpoint, upload.directory)
                directory = storage.adopt(as_checkpoint(stored, "checkpoint_upload_fn's result"))
            else:
                storage.upload(source, upload)
                directory = upload.directory
        self.discard(storage)
        return directory

    def discard(self, storage: checkpoints.Storage) -> None:
        """Delete the local files, if the program has left that to us."""
        if self.delete_local and self.mode is not CheckpointUploadMode.NO_UPLOAD:
            source = as_checkpoint(self.checkpoint, "checkpoint")
            try:
                storage.delete_source(source)
            except (checkpoints.StorageError, OSError) as error:
                logger.warning("Could not delete %s after its upload: %s", source, error)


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


class Uploader:
    """Does one thing at a time, in order."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._queue: queue.Queue[Callable[[], None]] = queue.Queue()
        self._started = False

    def submit(self, upload: Callable[[], None]) -> None:
        self._queue.put(upload)
        if not self._started:
            self._started = True
            background.start(self._work)

    def wait(self) -> None:
        self._queue.join()

    def _work(self) -> None:
        while True:
            try:
                self._queue.get()()
            except BaseException as error:
                self._on_error(error)
            self._queue.task_done()
