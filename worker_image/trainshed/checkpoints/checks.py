"""Checks a storage path from inside a pod, as a job would, but with no run.

For two pods, one calls `look`, then the other `show`, and then the first `expect`. Every failure
is a `StorageError` that names its remedy.
"""

import contextlib
import secrets

from trainshed.checkpoints import epochs, errors
from trainshed.checkpoints.storage import Storage

_DIRECTORY = ".trainshed-check-{}"
_SHOWN = "shown"


def check_path(storage_path: str) -> None:
    storage = _storage(storage_path, secrets.token_hex(16))
    try:
        storage.probe(epochs.claim(storage.files, storage.path).epoch)
    finally:
        with contextlib.suppress(errors.StorageError, FileNotFoundError):
            storage.files.remove(storage.path)


def look(storage_path: str, name: str) -> None:
    """A mount that caches listings now has one that lacks the file."""
    storage = _storage(storage_path, name)
    storage.files.list(storage.path)


def show(storage_path: str, name: str) -> None:
    storage = _storage(storage_path, name)
    storage.files.write(f"{storage.path}/{_SHOWN}", b"")


def expect(storage_path: str, name: str) -> None:
    storage = _storage(storage_path, name)
    if _SHOWN not in storage.files.list(storage.path):
        raise epochs.unshared(storage.files, storage.path)
    forget(storage_path, name)


def forget(storage_path: str, name: str) -> None:
    storage = _storage(storage_path, name)
    storage.files.remove(storage.path)


def _storage(storage_path: str, name: str) -> Storage:
    return Storage.at(storage_path, _DIRECTORY.format(name))
