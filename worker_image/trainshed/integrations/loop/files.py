"""One checkpoint of a `State`: see docs/reference/training-api.md."""

import contextlib
import dataclasses
import errno
import io
import json
import os
import pathlib
from typing import IO, Any

import torch

from trainshed import errors
from trainshed.resuming import records

FORMAT_VERSION = 1
MOST_SMALL_BYTES = 1 << 20  # of a rank's own state, for it to be sent to another rank

SHARDED = "sharded"
_MANIFEST = "checkpoint.json"
_OWN = "each-rank.pt"


@dataclasses.dataclass(kw_only=True)
class Place:
    step: int = 0
    epoch: int = 0
    part: int | None = None  # which of the epoch's loops over a loader it is within
    has_left: bool = False  # by a `break`


@dataclasses.dataclass(kw_only=True)
class Manifest:
    place: Place
    world_size: int
    layout: dict[str, str]  # "alike", "by rank" or "sharded", for what is not a rank's own
    files: dict[str, int]


def commit(directory: str, manifest: Manifest, is_synced: bool = False) -> None:
    partial = pathlib.Path(directory, f"{_MANIFEST}.partial")
    partial.write_text(json.dumps({"version": FORMAT_VERSION, **dataclasses.asdict(manifest)}))
    if is_synced:
        _sync(partial)
    partial.replace(partial.with_name(_MANIFEST))
    for one in partial.absolute().parents[:3] if is_synced else ():
        _sync(one)


def sync(directory: str) -> None:
    """Before `commit`, or a power cut may leave a file that has its size and not its contents."""
    for one in pathlib.Path(directory).rglob("*"):
        _sync(one)


def _sync(path: pathlib.Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # not every file system can
            raise
    finally:
        os.close(descriptor)


def read_manifest(directory: str) -> Manifest | None:
    try:
        document = json.loads(pathlib.Path(directory, _MANIFEST).read_bytes())
        if (version := document.pop("version")) != FORMAT_VERSION:
            summary = f"cannot read {directory}: its version is {version}"
            raise errors.PermanentError("RunDamaged", f"{summary}, and not {FORMAT_VERSION}")
        return Manifest(**document | {"place": Place(**document["place"])})
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


def step_if_whole(directory: str) -> int | None:
    manifest = read_manifest(directory)
    return (
        manifest.place.step if manifest and records.has_files(directory, manifest.files) else None
    )


def write_item(directory: str, name: str, rank: int, state: Any) -> None:
    torch.save(state, _item(directory, name, rank))


def read_item(directory: str, name: str, rank: int) -> Any:
    return torch.load(_item(directory, name, rank), map_location="cpu", weights_only=False)


def pack_own(directory: str, rank: int, own: dict[str, Any]) -> bytes | None:
    """For `write_own`. Large state is written here and now, by its rank."""
    with contextlib.closing(_Spill(_item(directory, "own-state", rank))) as output:
        torch.save(own, output, pickle_protocol=5)
        return output.file.getvalue() if isinstance(output.file, io.BytesIO) else None


class _Spill:
    """In memory while it is small. Only packing shows how large an arbitrary object is."""

    def __init__(self, path: str) -> None:
        self.file: IO[bytes] = io.BytesIO()
        self._path = path

    def write(self, data: bytes) -> int:
        if isinstance(held := self.file, io.BytesIO) and held.tell() + len(data) > MOST_SMALL_BYTES:
            self.file = open(self._path, "wb")  # noqa: SIM115
            self.file.write(held.getvalue())
        return self.file.write(data)

    def flush(self) -> None:
        self.file.flush()

    def close(self) -> None:
        self.file.close()


def write_own(directory: str, ranks: list[bytes | None]) -> None:
    """As tensors, which torch neither escapes nor reads for the other ranks."""
    raw = [one and torch.frombuffer(bytearray(one), dtype=torch.uint8) for one in ranks]
    torch.save(raw, os.path.join(directory, _OWN))


def read_own(directory: str, rank: int) -> dict[str, Any]:
    raw = torch.load(os.path.join(directory, _OWN), mmap=True, weights_only=True)[rank]
    source = _item(directory, "own-state", rank) if raw is None else io.BytesIO(bytes(raw.tolist()))
    return torch.load(source, map_location=_on_own_device, weights_only=False)  # type: ignore[no-any-return]


def _item(directory: str, name: str, rank: int) -> str:
    return os.path.join(directory, f"{name}.rank-{rank}.pt" if rank else f"{name}.pt")


def _on_own_device(storage: Any, location: str) -> Any:
    return storage.cuda() if location.startswith("cuda") and torch.cuda.is_available() else storage
