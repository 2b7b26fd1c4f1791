"""Whether a process is writing a file that would be of no use if it were cut short."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterable

# What programs keep open all along, and what no one reads after them.
_NOT_SAVES = re.compile(
    r"^/(dev|proc|sys|memfd:)|\(deleted\)$"
    r"|(tfevents[^/]*|(?<![a-z])logs?(?![a-z])[^/]*|lock|\.(txt|[ct]sv|jsonl|out|err|wandb))$"
    r"|\.(db|sqlite3?)(-\w+)?$"
)


def is_writing(pids: Iterable[int], within_s: float) -> bool:
    """It may block, on a mount that is stuck."""
    for pid in pids:
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if int(number) > 2 and _is_save(f"/proc/{pid}/fd/{number}", within_s):
                        return True
    return False


def _is_save(link: str, within_s: float) -> bool:
    path = os.readlink(link)
    if not path.startswith("/") or _NOT_SAVES.search(path):
        return False
    with open(link.replace("/fd/", "/fdinfo/"), "rb") as info:
        flags = int(info.read().partition(b"flags:")[2].split()[0], 8)
    if flags & os.O_ACCMODE == os.O_RDONLY or flags & os.O_APPEND:
        return False
    found = os.stat(link)
    return stat.S_ISREG(found.st_mode) and time.time() - found.st_mtime < within_s
