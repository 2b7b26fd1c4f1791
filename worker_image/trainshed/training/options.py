"""What the training API takes and returns. Names and values are Ray Train's."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

from trainshed.checkpoints import Checkpoint
from trainshed.checkpoints import Status as ReportedCheckpointStatus

__all__ = [
    "CheckpointConsistencyMode",
    "CheckpointUploadMode",
    "ReportedCheckpoint",
    "ReportedCheckpointStatus",
    "RunContext",
    "StorageContext",
    "TrainingReport",
    "UploadFunction",
    "ValidationFunction",
    "ValidationTaskConfig",
]

UploadFunction = Callable[[Any, str], Any]  # (checkpoint, directory name) -> checkpoint
ValidationFunction = Callable[..., dict[str, Any]]  # (checkpoint, **fn_kwargs) -> metrics


class CheckpointUploadMode(enum.Enum):
    SYNC = "SYNC"
    ASYNC = "ASYNC"
    NO_UPLOAD = "NO_UPLOAD"


class CheckpointConsistencyMode(enum.Enum):
    COMMITTED = "COMMITTED"
    VALIDATED = "VALIDATED"


@dataclasses.dataclass
class ValidationTaskConfig:
    fn_kwargs: dict[str, Any] | None = None
    timeout_s: float | None = None

    def __post_init__(self) -> None:
        self.fn_kwargs = self.fn_kwargs or {}
        if self.timeout_s is not None and not self.timeout_s > 0:
            raise ValueError(f"timeout_s must be None or above zero, not {self.timeout_s!r}")


@dataclasses.dataclass
class ReportedCheckpoint:
    checkpoint: Checkpoint
    metrics: dict[str, Any]
    status: ReportedCheckpointStatus


@dataclasses.dataclass(frozen=True, kw_only=True)
class StorageContext:
    """Where the run directory is, for code that writes there itself."""

    storage_filesystem: Any  # pyarrow's; None for a mounted path if pyarrow is not installed
    storage_fs_path: str
    experiment_dir_name: str
    experiment_fs_path: str

    def build_checkpoint_path_from_name(self, checkpoint_name: str) -> str:
        return f"{self.experiment_fs_path}/{checkpoint_name}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunContext:
    name: str  # of the run
    run_id: str  # the job's UID
    attempt: int
    train_loop_config: dict[str, Any] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingReport:
    checkpoint: Checkpoint | None  # committed
    metrics: dict[str, Any]  # rank 0's
    validation: bool | ValidationTaskConfig
