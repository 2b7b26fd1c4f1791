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
_SAVES = re.compile(r"ckpt|checkpoint|model|weights|state|config|save|te?mp|part|\.(pth?|bin)$")
_BINARY = re.compile(rb"[\0-\x08\x0e-\x1a]")
_TAIL_BYTES = 4096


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
    if not stat.S_ISREG(found.st_mode) or time.time() - found.st_mtime >= within_s:
        return False
    return bool(_SAVES.search(os.path.basename(path))) or not _holds_lines(link, found.st_size)


def _holds_lines(link: str, size: int) -> bool:
    """Whether it ends as a log does, whatever its name."""
    with contextlib.suppress(PermissionError), open(link, "rb") as file:
        file.seek(max(size - _TAIL_BYTES, 0))
        tail = file.read(_TAIL_BYTES)
        return b"\n" in tail and not _BINARY.search(tail)
    return False
