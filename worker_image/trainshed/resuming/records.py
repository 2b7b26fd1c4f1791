"""What is stored about each training call of a run: see docs/reference/run-directory.md."""

import dataclasses
import json
import os
import pathlib

from trainshed import errors
from trainshed.protocol.job import ALTERED_NS

FORMAT_VERSION = 1

_FILE = "call.json"


@dataclasses.dataclass(kw_only=True)
class Save:
    path: str  # relative, if it is within the directory that holds the records
    step: int
    files: dict[str, int] | None = None  # every rank's, with their sizes, once all have finished


@dataclasses.dataclass(kw_only=True)
class Record:
    name: str  # of its directory, which also holds the checkpoint that the adapter has made
    identity: str  # a hash of the command line, the output directory and `shape`
    shape: str  # a hash of the model, the data and the settings
    output: str
    details: str = ""  # a hash of more that may tell it from others, and may not be stable
    job_uid: str = ""  # these two made the call last
    attempt: int = 0
    has_returned: bool = False  # so a restart of the program may skip it
    first_choice: str | None = None  # the checkpoint that the program named at its first start
    saves: list[Save] = dataclasses.field(default_factory=list)  # oldest first


def read_all(directory: pathlib.Path) -> list[Record]:
    """In the order in which the calls were first made."""
    found = [_read(file) for file in directory.glob(f"*/{_FILE}")]
    return sorted(found, key=lambda record: int(record.name))


def write(directory: pathlib.Path, record: Record) -> None:
    file = directory / record.name / _FILE
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(".partial")
    with partial.open("w") as output:
        json.dump({"version": FORMAT_VERSION, **dataclasses.asdict(record)}, output)
        output.flush()
        os.fsync(output.fileno())  # an empty record would end the run
    partial.replace(file)


def claim(known: list[Record], call: Record) -> Record | None:
    """The record that an earlier attempt left of `call`, if any."""
    now = call.job_uid, call.attempt
    unclaimed = [record for record in known if (record.job_uid, record.attempt) != now]
    if same := [record for record in unclaimed if record.identity == call.identity]:
        # A restart may skip the calls that have returned, so then their order proves nothing.
        alike = [record for record in same if record.details == call.details]
        return alike[0] if alike else None if same[0].has_returned else same[0]
    # A job's only, unfinished call is the same under another name, such as one with the time.
    alike = [one for one in known if (one.job_uid, one.shape) == (call.job_uid, call.shape)]
    is_sure = len(alike) == 1 and alike[0] in unclaimed and not alike[0].has_returned
    return alike[0] if is_sure else None


def list_files(path: str) -> dict[str, int]:
    """A checkpoint that is one file has the name `""`."""
    if os.path.isfile(path):
        return {"": os.path.getsize(path)}
    files = (file for file in pathlib.Path(path).rglob("*") if file.is_file())
    return {str(file.relative_to(path)): file.stat().st_size for file in files}


def has_files(path: str, files: dict[str, int]) -> bool:
    try:
        sizes = all(pathlib.Path(path, name).stat().st_size == size for name, size in files.items())
        return sizes and not is_altered(path)
    except (FileNotFoundError, NotADirectoryError):
        return False


def is_altered(path: str) -> bool:
    """Whether storage has given back a file that is not the one that was saved."""
    files = (pathlib.Path(path, name) for name in list_files(path))
    return any(file.stat().st_mtime_ns == ALTERED_NS for file in files)


def _read(file: pathlib.Path) -> Record:
    try:
        document = json.loads(file.read_bytes())
        if (version := document.pop("version")) != FORMAT_VERSION:
            raise ValueError(f"its version is {version}, and this release reads {FORMAT_VERSION}")
        return Record(**document | {"saves": [Save(**save) for save in document["saves"]]})
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        summary = f"cannot read {file}, which says what to resume from ({error})"
        raise errors.PermanentError("RunDamaged", summary) from None
