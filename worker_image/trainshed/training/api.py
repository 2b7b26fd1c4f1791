"""The functions that training code calls, with Ray Train's signatures.

Wherever one takes a checkpoint, a mode or a validation task, Ray's will do as well as ours.
"""

import math
from collections.abc import Mapping
from typing import Any

from trainshed import errors
from trainshed.checkpoints import Checkpoint, layout
from trainshed.ipc import channel, draining, pace
from trainshed.runtime import background
from trainshed.training import session, storage_faults, worker_session
from trainshed.training.options import (
    CheckpointConsistencyMode,
    CheckpointUploadMode,
    ReportedCheckpoint,
    StorageContext,
    UploadFunction,
    ValidationFunction,
    ValidationTaskConfig,
)
from trainshed.training.upload import shards


def report(
    metrics: Mapping[str, Any],
    checkpoint: Checkpoint | None = None,
    checkpoint_dir_name: str | None = None,
    checkpoint_upload_mode: CheckpointUploadMode = CheckpointUploadMode.SYNC,
    delete_local_checkpoint_after_upload: bool | None = None,
    checkpoint_upload_fn: UploadFunction | None = None,
    validation: bool | ValidationTaskConfig = False,
) -> None:
    """Report metrics, and perhaps this rank's files of a checkpoint. Every rank must call it.

    Unless its upload is `ASYNC`, the checkpoint is committed when this returns on any rank.
    """
    active = _in_worker("report")
    if active.finished or background.is_current():
        raise errors.CollectiveError(
            "report() can only be called by the training code itself: not after it has ended, "
            "and not by a callback, an upload function or a validation function"
        )
    active.lifecycle.check()
    if active.storage and checkpoint is not None:
        draining.promise_checkpoints()
    if not isinstance(metrics, Mapping):
        raise TypeError(f"metrics must be a dict, not {type(metrics).__name__}")
    name = layout.checked_new(checkpoint_dir_name) if checkpoint_dir_name else None
    if validation and checkpoint is None:
        raise ValueError("A validation needs a checkpoint")
    if validation and not active.settings.validation_fn:
        raise ValueError(
            "A validation needs a function: call trainshed.configure_validation() first, "
            "or give the trainer a validation_config"
        )
    shard = None
    if checkpoint is not None:
        shards.as_checkpoint(checkpoint, "checkpoint")
        mode = CheckpointUploadMode(_value(checkpoint_upload_mode))
        delete = delete_local_checkpoint_after_upload
        shard = shards.Shard(
            checkpoint=checkpoint,
            mode=mode,
            delete_local=mode is CheckpointUploadMode.ASYNC if delete is None else delete,
            function=checkpoint_upload_fn,
            validation=_task(validation) if hasattr(validation, "fn_kwargs") else bool(validation),
        )
    with channel.reporting, active.lifecycle.making_permanent_errors_final():
        if shard and active.storage is None:
            raise storage_faults.not_configured("reported a checkpoint")
        active.reporter.report(metrics, shard, name)


def get_checkpoint() -> Checkpoint | None:
    """The latest whole checkpoint when the attempt began, and then this rank's own latest."""
    active = worker_session.current()
    if active.storage and not active.is_inherited:
        draining.promise_checkpoints()
        pace.note_resuming()
    return active.reporter.checkpoint


def get_all_reported_checkpoints(
    consistency_mode: CheckpointConsistencyMode = CheckpointConsistencyMode.VALIDATED,
    timeout_s: float | None = None,
) -> list[ReportedCheckpoint]:
    """The kept checkpoints, worst first, once the reports so far are committed or validated.

    After `timeout_s` it returns what there is. Any rank may call it, without the others.
    """
    mode = CheckpointConsistencyMode(_value(consistency_mode))
    if timeout_s is not None and timeout_s < 0:
        raise ValueError(f"timeout_s cannot be negative, as {timeout_s} is")
    if timeout_s == math.inf:
        timeout_s = None  # a lock cannot be told to wait that long
    active = _in_worker("get_all_reported_checkpoints")
    if active.storage is None:
        return []
    # A hook or a validation would be waiting for itself.
    count = 0 if background.is_current() else active.reporter.count
    entries = active.ask("entries", count, mode is CheckpointConsistencyMode.VALIDATED, timeout_s)
    active.lifecycle.check()
    return [active.reported(entry) for entry in entries]


def configure_validation(
    fn: ValidationFunction, task_config: ValidationTaskConfig | None = None
) -> None:
    """Have `fn(checkpoint, **fn_kwargs) -> metrics` serve `report(validation=...)`.

    Every rank calls this, and rank 0 runs `fn`: first on what an earlier attempt left pending.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function, not {type(fn).__name__}")
    active = _in_worker("configure_validation")
    active.settings.validation_fn = fn
    active.settings.validation_defaults = _task(task_config or ValidationTaskConfig())
    active.start_validating()


def get_storage() -> StorageContext:
    active = worker_session.current()
    if active.storage is None:
        raise storage_faults.not_configured("called get_storage()")
    name = layout.checked(active.settings.name)
    return StorageContext(
        storage_filesystem=active.storage.filesystem,
        storage_fs_path=active.storage.path.removesuffix(f"/{name}"),
        experiment_dir_name=name,
        experiment_fs_path=active.storage.path,
    )


def _in_worker(function: str) -> session.Session:
    active = worker_session.current()
    if active.is_inherited:
        raise errors.CollectiveError(
            f"{function}() can only be called by a worker itself, not by a process that it started"
        )
    return active


def _value(member: object) -> object:
    return getattr(member, "value", member)


def _task(given: Any) -> ValidationTaskConfig:
    return ValidationTaskConfig(dict(given.fn_kwargs or {}), given.timeout_s)
