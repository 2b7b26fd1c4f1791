"""The most that any pod of a job takes, beyond what the largest took at first."""

import collections
import contextlib
import os
import re
import threading
from pathlib import Path

from trainshed.protocol.job import SCRATCH_DIR

_WRITABLE = (SCRATCH_DIR, "/tmp", "/dev/shm")
_INTERVAL_S = 0.2


class Usage:
    """Bytes of the agent's and the workers' own memory, and of files on disk or in memory."""

    def __init__(self, folder: Path) -> None:
        self._variable = f"RUN_DIR={folder}".encode()
        self._first = self._look()
        self.extra_memory = self.extra_files = 0
        self._over, self._thread = threading.Event(), threading.Thread(target=self._follow)

    def __enter__(self) -> "Usage":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        self._note()

    def _follow(self) -> None:
        while not self._over.wait(_INTERVAL_S):
            self._note()

    def _note(self) -> None:
        memory, files = self._look()
        self.extra_memory = max(self.extra_memory, memory - self._first[0])
        self.extra_files = max(self.extra_files, files - self._first[1])

    def _look(self) -> tuple[int, int]:
        memory, files = collections.Counter[int](), {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self._variable in (process / "environ").read_bytes().split(b"\0"):
                    pod, status = (process / "ns/pid").stat().st_ino, process / "status"
                    sizes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status.read_text())
                    memory[pod] += 1024 * sum(map(int, sizes))
                    if pod not in files:
                        files[pod] = _file_bytes(process / "root")
        return max(memory.values(), default=0), max(files.values(), default=0)


def _file_bytes(root: Path) -> int:
    """A file with several names counts once."""
    sizes = {}
    for top in _WRITABLE:
        for directory, _, names in os.walk(f"{root}{top}"):
            for name in names:
                with contextlib.suppress(OSError):
                    found = os.lstat(os.path.join(directory, name))
                    sizes[found.st_dev, found.st_ino] = 512 * found.st_blocks
    return sum(sizes.values())
