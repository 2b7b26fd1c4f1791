"""Proof that an earlier operator is dead, so that its Lease need not be waited out.

Each process locks a file of its own for as long as it lives, paused or not. Whoever finds that file
unlocked has the proof: the next process on the same machine, or the next container in the same pod,
whose /tmp outlives it. No file is no proof.
"""

import contextlib
import fcntl
import hashlib
import os
import pathlib
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def held(identity: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            lock = stack.enter_context(_path(identity).open("x"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:  # our successor will have to wait
            discard(identity)
        stack.callback(discard, identity)
        yield


def is_dead(identity: str) -> bool:
    try:
        path = _path(identity)
        if path.lstat().st_uid != os.geteuid():  # anyone may write in /tmp
            return False
        with path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def discard(identity: str) -> None:
    with contextlib.suppress(OSError):
        _path(identity).unlink()


def _path(identity: str) -> pathlib.Path:
    digest = hashlib.sha256(identity.encode()).hexdigest()[:32]
    return pathlib.Path(tempfile.gettempdir(), f"trainshed-operator-{digest}.lock")
