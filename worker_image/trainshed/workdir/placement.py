"""Where a pod's workers run, and how what they write there is kept."""

import dataclasses
import enum
import os
import pathlib
import urllib.parse
from collections.abc import Callable

from trainshed.checkpoints import mounts
from trainshed.protocol.job import WORK_DIR, Job
from trainshed.runtime import local_run

RUN_VARIABLE = "TRAINSHED_RUN_DIR"


class Mode(enum.Enum):
    SHARED = enum.auto()
    MIRROR = enum.auto()
    EPHEMERAL = enum.auto()
    UNMANAGED = enum.auto()  # it outlives the pod where it is, or the job asks to keep none of it


@dataclasses.dataclass(frozen=True)
class Placement:
    path: pathlib.Path
    mode: Mode
    foreign: frozenset[str] = frozenset()  # volumes and storage: not the pod's to keep


def place(job: Job, own: pathlib.Path, find_mounts: Callable[[], list[str]]) -> Placement:
    """`own` is the pod's own directory: its scratch one if the job has code, else the image's."""
    if job.keep_paths == []:
        return Placement(own, Mode.UNMANAGED)
    if job.pod_local_mounts is None:
        # Under `trainshed run`, only the directory that is made for `files` ends with the pod.
        is_kept = local_run.is_on() and job.has_code and job.storage_path
        return _in_storage(job, own, frozenset()) if is_kept else Placement(own, Mode.UNMANAGED)
    points = {"/", *find_mounts()}
    pod_local = {"/", *map(os.path.realpath, job.pod_local_mounts)}

    def ends_with_pod(path: str | os.PathLike[str]) -> bool:
        real = pathlib.Path(os.path.realpath(path))
        return next(str(p) for p in (real, *real.parents) if str(p) in points) in pod_local

    if not (job.has_code or ends_with_pod(own)):
        return Placement(own, Mode.UNMANAGED)
    foreign = frozenset(points) - pod_local
    mounted = _mounted_path(job)
    if job.storage_path is None or (mounted and ends_with_pod(mounted)):
        return Placement(own, Mode.EPHEMERAL, foreign)
    return _in_storage(job, own, foreign)


def _in_storage(job: Job, own: pathlib.Path, foreign: frozenset[str]) -> Placement:
    mounted = _mounted_path(job)
    # If it is there already, a volume or an init container has put something beside the files.
    is_whole = job.has_code and job.keep_paths is None and not own.is_dir()
    # Programs rename directories, append and set modes, which a bucket does badly or not at all.
    if mounted and is_whole and not mounts.is_bucket(mounted):
        return Placement(pathlib.Path(mounted, job.run, WORK_DIR), Mode.SHARED, foreign)
    return Placement(own, Mode.MIRROR, foreign)


def mount_points() -> list[str]:
    return [mount.point for mount in mounts.table()]


def run_directory(job: Job) -> str | None:
    """A path, or a URI that pyarrow opens."""
    if mounted := _mounted_path(job):
        return os.path.join(mounted, job.run)
    if job.storage_path is None:
        return None
    path, mark, options = job.storage_path.partition("?")
    return f"{path.rstrip('/')}/{urllib.parse.quote(job.run)}{mark}{options}"


def _mounted_path(job: Job) -> str | None:
    path = job.storage_path or ""
    if path.startswith("file:///"):
        return urllib.parse.unquote(path.removeprefix("file://"))
    return path if path.startswith("/") else None
