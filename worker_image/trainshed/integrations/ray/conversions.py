"""Turns what the training API returns into Ray's own types. Imported after `ray.train`."""

import dataclasses
import functools
import uuid
from collections.abc import Callable
from typing import Any

import ray.train
from ray.train.v2._internal.execution import storage
from ray.train.v2.api import context as ray_context
from ray.train.v2.api import reported_checkpoint

from trainshed import checkpoints, context
from trainshed.checkpoints.nearest.resumed import Resumed
from trainshed.training import api, options, session


class TrainContext(ray_context.TrainContext):  # type: ignore[misc]
    def get_experiment_name(self) -> str:
        return context.get_context().get_experiment_name()

    def get_world_size(self) -> int:
        return context.get_context().get_world_size()

    def get_world_rank(self) -> int:
        return context.get_context().get_world_rank()

    def get_local_world_size(self) -> int:
        return context.get_context().get_local_world_size()

    def get_local_rank(self) -> int:
        return context.get_context().get_local_rank()

    def get_node_rank(self) -> int:
        return context.get_context().get_node_rank()

    def get_storage(self) -> Any:
        return _storage_context()


class Checkpoint(ray.train.Checkpoint):  # type: ignore[misc]
    """Ray's, read as ours is: from the pod's own copy, and perhaps before storage has it."""

    def __init__(self, path: Any, filesystem: Any = None) -> None:
        self._ours = path if isinstance(path, Resumed) else checkpoints.Checkpoint(path, filesystem)
        self.filesystem = self._ours.filesystem
        self._uuid = uuid.uuid4()

    @property
    def path(self) -> str:
        return self._ours.path

    def as_directory(self) -> Any:
        return self._ours.as_directory()

    def to_directory(self, path: Any = None) -> str:
        return self._ours.to_directory(path)

    def get_metadata(self) -> dict[str, Any]:
        return self._ours.get_metadata()

    def __repr__(self) -> str:
        return repr(self._ours)

    def __reduce__(self) -> tuple[Any, ...]:
        return ray.train.Checkpoint, (self.path, self.filesystem), {"_uuid": self._uuid}


def checkpoint(ours: checkpoints.Checkpoint | None) -> Any:
    if isinstance(ours, Resumed):
        return Checkpoint(ours)
    return ours and ray.train.Checkpoint(ours.path, ours.filesystem)


def reported(ours: options.ReportedCheckpoint) -> Any:
    statuses = getattr(reported_checkpoint, "ReportedCheckpointStatus", None)
    return known_fields(
        reported_checkpoint.ReportedCheckpoint,
        checkpoint=checkpoint(ours.checkpoint),
        metrics=ours.metrics,
        status=statuses and statuses[ours.status.name],
    )


def result(outcome: session.Outcome) -> Any:
    import pandas

    latest = outcome.latest
    best = [(checkpoint(kept.checkpoint), kept.metrics) for kept in outcome.best]
    made = known_fields(
        ray.train.Result,
        metrics=latest and latest.metrics,
        checkpoint=latest and checkpoint(latest.checkpoint),
        error=None,
        path=outcome.path,
        best_checkpoints=best,
        metrics_dataframe=pandas.DataFrame([metrics for _, metrics in best]) if best else None,
        _storage_filesystem=outcome.filesystem,
    )
    made.return_value = outcome.return_value
    return made


def validation_function(theirs: Callable[..., dict[str, Any]]) -> options.ValidationFunction:
    return lambda ours, /, **arguments: theirs(checkpoint(ours), **arguments)


def known_fields(kind: Any, **values: Any) -> Any:
    """An instance of one of Ray's dataclasses, whose fields differ between its versions."""
    names = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in values.items() if name in names})


@functools.cache
def _storage_context() -> Any:
    ours = api.get_storage()
    return storage.StorageContext(
        ours.storage_fs_path, ours.experiment_dir_name, ours.storage_filesystem
    )
