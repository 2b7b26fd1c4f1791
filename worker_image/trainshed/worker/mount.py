"""Whether the job's mounted storage is away. A program that fails meanwhile is not at fault."""

import os
import queue

from trainshed.worker import background, briefing

_ANSWER_WAIT_S = 1.0


def is_away() -> bool:
    """Not if it only hangs: that makes no call of the program's fail."""
    brief = briefing.current()
    path = (brief.job.storage_path or "").removeprefix("file://") if brief else ""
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
    if error is None:
        return False
    from trainshed.checkpoints import outages

    return outages.is_outage(error)
