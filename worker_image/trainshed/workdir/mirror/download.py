"""Fetches a file from storage, and checks it."""

import contextlib
import os
import zlib
from collections.abc import Callable, Collection

from trainshed.checkpoints.filesystem import chunks
from trainshed.protocol.job import ALTERED_NS
from trainshed.workdir.store import Store
from trainshed.workdir.tree import Entry

_TRIES = 2


def fetch(
    store: Store,
    root: str,
    path: str,
    entry: Entry,
    checksums: Collection[int],
    check_cancelled: Callable[[], None],
) -> bool:
    """False if it is not as it was stored. It is delivered even so: a user may have replaced it."""
    target = os.path.join(root, path)
    for _ in range(_TRIES):
        try:
            source = store.run.files.open(store.path(path))
        except FileNotFoundError:
            store.fence.check()
            return True  # it was removed since the index was written
        checksum = 0
        with contextlib.closing(source), open(target, "wb") as file:
            for chunk in chunks(source):
                check_cancelled()
                checksum = zlib.crc32(chunk, checksum)
                file.write(chunk)
        if is_sound := not checksums or checksum in checksums:
            break
    time_ns = entry.mtime_ns if is_sound else ALTERED_NS
    os.chmod(target, entry.mode)
    os.utime(target, ns=(time_ns, time_ns))
    return is_sound
