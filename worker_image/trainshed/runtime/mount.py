"""Whether the job's mounted storage is away. A program that fails meanwhile is not at fault."""

import errno
import os
import queue

from trainshed.runtime import attempt_config, background

_ANSWER_WAIT_S = 1.0
_OUTAGE_ERRNOS = {
    errno.EIO,
    errno.ESTALE,
    errno.ETIMEDOUT,
    errno.ENOTCONN,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENETRESET,
    errno.EAGAIN,
    errno.ESHUTDOWN,
}


def is_outage(error: OSError) -> bool:
    """Whether a system call has failed in a way that may pass."""
    return isinstance(error, ConnectionError | TimeoutError) or error.errno in _OUTAGE_ERRNOS


def is_away() -> bool:
    """Not if it only hangs: that makes no call of the program's fail."""
    config = attempt_config.current()
    path = (config.job.storage_path or "").removeprefix("file://") if config else ""
    if not path.startswith("/"):
        return False
    answer: queue.SimpleQueue[OSError | None] = queue.SimpleQueue()

    def probe() -> None:
        try:
            os.statvfs(path)  # unlike a listing, no cache answers it
            answer.put(None)
        except OSError as error:
            answer.put(error)

    try:
        background.start(probe)
        error = answer.get(timeout=_ANSWER_WAIT_S)
    except (queue.Empty, RuntimeError):  # no thread starts while the interpreter ends
        return False
    return error is not None and is_outage(error)
