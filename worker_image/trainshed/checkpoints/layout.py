"""The names of things in a run directory. Pure."""

import re
import time

from trainshed.protocol.job import RECORD_DIR, WORK_DIR

MARKER = ".validate_storage_marker"
SNAPSHOT = "checkpoint_manager_snapshot.json"
# What Ray calls a run that has been given no name.
RAYS_OWN_RUN_NAME = re.compile(r"ray_train_run-\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")
PRIVATE = ".trainshed"
CLAIMS = f"{PRIVATE}/claims"
RECORDS = f"{PRIVATE}/records"
SCRATCH = f"{PRIVATE}/scratch"
PROBES = f"{PRIVATE}/probes"

_RESERVED = {MARKER, SNAPSHOT, PRIVATE, RECORD_DIR, "ray_data_checkpoints"}
_ASIDE = re.compile(r"again-\d+-[0-9a-f]+-\d+")
_MAX_PART_BYTES = 255


def default_name() -> str:
    seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
    return time.strftime(f"checkpoint_%Y-%m-%d_%H-%M-%S.{micros:06}", time.localtime(seconds))


def checked(name: object, what: str = "checkpoint_dir_name") -> str:
    """Returns the plain spelling of a relative directory name, or raises `ValueError`."""
    if not isinstance(name, str):
        raise ValueError(f"{what} must be a string, not {type(name).__name__}")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if not parts or name.startswith("/") or ".." in parts or "://" in name:
        problem = "must be a relative path that names a subdirectory, without '..'"
    elif not name.isprintable():
        problem = "holds an unprintable character"
    elif parts[0] in _RESERVED:
        problem = "is reserved for the run's own records"
    elif any(len(part.encode()) > _MAX_PART_BYTES for part in parts):
        problem = f"is longer than {_MAX_PART_BYTES} bytes"
    else:
        return "/".join(parts)
    raise ValueError(f"{what} {name!r} {problem}")


def checked_new(name: object, what: str = "checkpoint_dir_name") -> str:
    """As `checked`, for a new checkpoint. Stored ones may lie where the working directory does."""
    directory = checked(name, what)
    if is_workdir(directory):
        raise ValueError(
            f"{what} {name!r} begins with {WORK_DIR!r}, which is reserved for the job's "
            "working directory: choose another name"
        )
    return directory


def is_workdir(directory: str) -> bool:
    """Whether `directory` holds the program's own files, which the run never moves or removes."""
    return directory.startswith(WORK_DIR)


def aside(name: str, epoch: str, number: int) -> str:
    """A directory that nobody else will ever use, for when `name` is taken.

    It ends in `name`, since programs parse their step out of a checkpoint's base name.
    """
    return f"again-{epoch.lstrip('0')}-{number}/{name}"


def extent(directory: str) -> str:
    """What to remove in order to remove `directory`."""
    top = directory.partition("/")[0]
    return top if _ASIDE.fullmatch(top) else directory


def parents(directory: str) -> list[str]:
    return [directory[:index] for index, letter in enumerate(directory) if letter == "/"]


def contains(outer: str, inner: str) -> bool:
    return f"{inner}/".startswith(outer.rstrip("/") + "/")


def overlap(one: str, other: str) -> bool:
    return contains(one, other) or contains(other, one)
