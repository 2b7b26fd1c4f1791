"""What any rank may do with a run directory. Stateless, so safe in any thread and picklable."""

import dataclasses
import logging
import os
import secrets
import time
from collections.abc import Callable
from typing import Any

from trainshed.checkpoints import arrow, epochs, errors, layout, local
from trainshed.checkpoints.checkpoint import Checkpoint, checkpoint_at, files_of
from trainshed.checkpoints.filesystem import Filesystem, copy_tree
from trainshed.protocol.job import WORK_DIR

logger = logging.getLogger(__name__)

_PROBE_BYTES = 4096
_PROBE_INTERVAL_S = 0.2


@dataclasses.dataclass(frozen=True)
class Upload:
    """Leave to write one checkpoint: made by `Run.begin` and sent to every rank."""

    name: str  # the directory that was asked for
    directory: str  # where to write, relative to the run directory
    epoch: str


@dataclasses.dataclass(frozen=True)
class Storage:
    files: Filesystem
    path: str  # of the run directory, on `files`

    @classmethod
    def at(
        cls, storage_path: str | os.PathLike[str], run_name: str, filesystem: Any = None
    ) -> "Storage":
        """The run directory `<storage_path>/<run_name>`. Creates nothing."""
        if not os.fspath(storage_path):
            raise ValueError("The storage path cannot be empty")
        name = layout.checked(run_name, "The run name")
        files, path = arrow.locate_storage(storage_path, filesystem)
        return cls(files, f"{path.rstrip('/')}/{name}")

    @property
    def filesystem(self) -> Any:
        """The pyarrow filesystem that `path` is on; None if pyarrow is not installed."""
        return self.files.arrow

    def url(self, directory: str = "") -> str:
        """The run directory, or one in it, for showing to users: it holds no credentials."""
        return self.files.url(f"{self.path}/{directory}".rstrip("/"))

    def checkpoint(self, directory: str) -> Checkpoint:
        return checkpoint_at(self.files, f"{self.path}/{directory}")

    def probe(self, epoch: str, timeout_s: float = 10.0) -> None:
        """Raises unless this process sees the run that was opened as `epoch`, and can write to it.

        Waits up to `timeout_s` to see it, as a network filesystem may cache a directory.
        """
        fence = epochs.Fence.of(self.files, self.path, epoch)
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                fence.check()
                break
            except errors.StorageUnsharedError:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_PROBE_INTERVAL_S)
        path = fence.path(f"{layout.PROBES}/{secrets.token_hex(16)}")
        with fence.blamed():
            fence.files.write(path, bytes(_PROBE_BYTES))
            if local.is_mounted_bucket(self.files):  # some make files, but replace none
                fence.files.write(path, bytes(_PROBE_BYTES))
            fence.files.remove(path)

    def show(self, epoch: str, name: str) -> None:
        """For another pod's `check_sight`."""
        fence = epochs.Fence.of(self.files, self.path, epoch)
        fence.files.write(fence.path(f"{layout.PROBES}/{name}"), b"")

    def check_sight(self, epoch: str, have_shown: Callable[[str], object]) -> None:
        """Raises unless this process at once lists a file that it has had another `show`."""
        fence, name = epochs.Fence.of(self.files, self.path, epoch), secrets.token_hex(16)
        probes = fence.path(layout.PROBES)
        self.files.list(probes)  # a mount that caches listings now has one that lacks the file
        have_shown(name)
        if name not in self.files.list(probes):
            fence.check()
            raise epochs.unshared(self.files, self.path)
        fence.files.remove(f"{probes}/{name}")

    def upload(self, checkpoint: Checkpoint, upload: Upload) -> Checkpoint:
        """Merges this rank's files into the upload's directory, durably, and returns that."""
        source = files_of(checkpoint)
        if source.kind(checkpoint.path) != "directory":
            raise FileNotFoundError(f"Cannot upload {checkpoint}: it is not a directory")
        if self.lies_in(checkpoint):
            raise ValueError(f"Cannot upload {checkpoint}: it contains the run directory")
        fence = epochs.Fence.of(self.files, self.path, upload.epoch)
        fence.check()
        with fence.blamed():
            copy_tree(source, checkpoint.path, fence.files, fence.path(upload.directory))
        return self.checkpoint(upload.directory)

    def adopt(self, checkpoint: Checkpoint) -> str:
        """Makes durable a checkpoint that user code wrote into the run; returns its directory."""
        if not (directory := self.directory_of(checkpoint)):
            raise ValueError(
                f"{checkpoint} must be a subdirectory of the run directory {self.url()}, and "
                f"not in its {WORK_DIR}, since it is not uploaded for you"
            )
        directory = layout.checked_new(directory, "The checkpoint directory")
        path = f"{self._resolved()}/{directory}"
        if self.files.kind(path) != "directory":
            raise FileNotFoundError(f"{checkpoint} is not a directory")
        self.files.flush(path)
        return directory

    def delete_source(self, checkpoint: Checkpoint, *, keep_directory: bool = False) -> None:
        """Deletes what was uploaded, unless that could take any of the run with it."""
        source = files_of(checkpoint)
        if not self.may_delete(checkpoint):
            logger.warning("Not deleting %s: it overlaps the run directory", checkpoint)
        elif keep_directory:
            for name in source.list(checkpoint.path):
                source.remove(f"{checkpoint.path}/{name}")
        else:
            source.remove(checkpoint.path)

    def may_delete(self, checkpoint: Checkpoint) -> bool:
        return not (self.directory_of(checkpoint) or self.lies_in(checkpoint))

    def lies_in(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint's directory is the run's, or contains it."""
        path = self._path_of(checkpoint)
        return path is not None and layout.contains(path, self._resolved())

    def directory_of(self, checkpoint: Checkpoint) -> str | None:
        """Where in the run it is. What lies in the working directory is the program's instead."""
        path, root = self._path_of(checkpoint), self._resolved()
        if path is None or not layout.contains(root, path):
            return None
        directory = path[len(root) + 1 :]
        return None if layout.is_workdir(directory) and "/" in directory else directory or None

    def _resolved(self) -> str:
        return self.files.resolve(self.path)

    def _path_of(self, checkpoint: Checkpoint) -> str | None:
        """The checkpoint's path on this filesystem; None if it is on another kind."""
        theirs = files_of(checkpoint)
        if type(theirs) is not type(self.files) or theirs.url("") != self.files.url(""):
            return None
        return self.files.resolve(checkpoint.path)
