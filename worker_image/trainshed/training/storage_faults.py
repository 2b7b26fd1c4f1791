"""Which faults of storage another attempt cannot mend, and which storage dies with its pod."""

import contextlib
import os
import pathlib
from collections.abc import Container, Iterator

from trainshed import checkpoints, errors
from trainshed.checkpoints import local, mounts
from trainshed.checkpoints.errors import REASONS
from trainshed.runtime import attempt_config, local_run


def not_configured(action: str) -> errors.PermanentError:
    return errors.PermanentError(
        "StorageNotConfigured",
        f"{action}, but the job has no storage: set runConfig.storagePath to pvc://CLAIM, "
        "a path on a shared volume or a URI such as s3://BUCKET",
    )


@contextlib.contextmanager
def while_locating() -> Iterator[None]:
    try:
        yield
    except checkpoints.StorageUnreachableError:
        raise
    except (checkpoints.StorageError, ValueError) as error:
        raise _permanent(error) from None


@contextlib.contextmanager
def while_opening() -> Iterator[None]:
    """Opening has already removed what earlier attempts left, so even a full volume stays full."""
    try:
        yield
    except tuple(REASONS) as error:
        raise _permanent(error) from None


@contextlib.contextmanager
def while_training() -> Iterator[None]:
    """Storage that has worked may work again. If not, the next attempt's opening says so."""
    try:
        yield
    except (checkpoints.SupersededError, checkpoints.ScoreError) as error:
        raise _permanent(error) from None


def _permanent(error: Exception) -> Exception:
    if isinstance(error, checkpoints.SupersededError) and attempt_config.replica():
        return error  # another group may have been given the run while the lighthouse moved
    reason = REASONS.get(type(error), "StorageInvalid")
    return errors.PermanentError(reason, f"cannot keep checkpoints: {error}")


def ephemeral_warning(storage: checkpoints.Storage) -> str | None:
    if local_run.is_on() or not isinstance(storage.files, local.LocalFilesystem):
        return None
    place = ephemeral_place(os.path.realpath(storage.path), mounts.table())
    return place and (
        f"{storage.url()} is on {place}, so its checkpoints are lost with the pod: "
        "set runConfig.storagePath to a persistent volume or an object store"
    )


def can_keep(directory: str, pod_local_mounts: list[str] | None) -> bool:
    """Whether this process can write in `directory`, and that outlives its pod, if it has one."""
    path = pathlib.Path(directory).resolve()
    existing = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not os.access(existing, os.W_OK):
        return False
    return pod_local_mounts is None or not ephemeral_place(
        str(path), mounts.table(), pod_local_mounts
    )


def ephemeral_place(
    path: str, table: list[mounts.Mount], pod_local_mounts: Container[str] = ()
) -> str | None:
    """What `path` is on, if that does not outlive a pod."""
    if not (mount := mounts.holding(path, table)):
        return None
    if mount.point == "/":
        return "the container's own filesystem"
    if "kubernetes.io~empty-dir" in mount.source:
        return "an emptyDir"
    if mount.point in pod_local_mounts:
        return "a volume of the pod's own"
    return "a volume in memory" if (mount.kind, mount.source) == ("tmpfs", "/") else None
