"""Writes the job's `files` into the working directory. The program's changes to them stand."""

import hashlib
import os
import pathlib
import uuid
from collections.abc import Mapping

from trainshed import errors


def digests(files: Mapping[str, str]) -> dict[str, str]:
    return {os.path.normpath(name): _digest(_encoded(text)) for name, text in files.items()}


def write_missing(root: pathlib.Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        if not _path(root, name).is_file():
            _write(root, name, _encoded(text))


def update(root: pathlib.Path, files: Mapping[str, str], before: Mapping[str, str]) -> None:
    """Replace the files whose `digests` were `before`. What no job has named is not touched."""
    now = digests(files)
    for name in before.keys() - now.keys():
        path = _path(root, name)
        if path.is_file() and _digest(path.read_bytes()) == before[name]:
            path.unlink(missing_ok=True)
    for name, text in files.items():
        path, key = _path(root, name), os.path.normpath(name)
        if before.get(key) != now[key] and path.is_file() and path.read_bytes() != _encoded(text):
            _write(root, name, _encoded(text))
    write_missing(root, files)


def _path(root: pathlib.Path, name: str) -> pathlib.Path:
    relative = pathlib.PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts or "\0" in name:
        raise _bad_file(name, "it must be a relative path with no '..' in it")
    return root / relative


def _write(root: pathlib.Path, name: str, content: bytes) -> None:
    """By a rename, since other pods may be reading or writing the same file."""
    path = _path(root, name)
    partial = path.with_name(f".trainshed-{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            if content.startswith(b"#!"):
                partial.chmod(0o755)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise _bad_file(name, "one path cannot be both a file and a directory") from None


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _bad_file(name: str, why: str) -> errors.PermanentError:
    return errors.PermanentError("InvalidFiles", f"cannot write {name!r} of `files`: {why}")
