"""Removes the shared-memory files of an attempt, which would otherwise fill the pod's memory.

A file does not say who made it. In a directory that is the container's own, whatever appeared
during the attempt goes. /dev/shm may otherwise be a sidecar's or the host's too, so there a file
must also have a name that a training library gives, and be in use by the attempt as it is stopped.
"""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable

from trainshed.agent.process import processes

_LIBRARY_FILE = re.compile(r"torch_|nccl-|cuda\.shm\.|psm_|sem\.(mp|loky)-|__KMP_REGISTERED_LIB_")

_Identity = tuple[int, int]  # device and inode


class Leftovers:
    """Make it before the attempt starts."""

    def __init__(self, private_directory: str | None, shared_directory: str = "/dev/shm") -> None:
        self._private = bool(private_directory)
        self._directory = private_directory or shared_directory
        self._before = self._list()
        self._used: set[_Identity] = set()

    def note_use(self, pids: Callable[[], Iterable[int]]) -> None:
        """Call while the attempt's processes are still alive."""
        if not self._private and self._candidates():
            self._used = _in_use(pids())

    async def remove(self) -> None:
        """Call when they are gone."""
        ours = {
            name: identity
            for name, identity in self._candidates().items()
            if self._private or identity in self._used
        }
        if ours:
            await asyncio.to_thread(self._remove_unused, ours)

    def _remove_unused(self, files: dict[str, _Identity]) -> None:
        still_used = _in_use(processes.visible_pids())
        for name, identity in files.items():
            if identity not in still_used:
                path = os.path.join(self._directory, name)
                shutil.rmtree(path, ignore_errors=True)
                with contextlib.suppress(OSError):
                    os.unlink(path)

    def _candidates(self) -> dict[str, _Identity]:
        return {
            name: identity
            for name, identity in self._list().items()
            if name not in self._before and (self._private or _LIBRARY_FILE.match(name))
        }

    def _list(self) -> dict[str, _Identity]:
        files = {}
        for name in _names(self._directory):
            with contextlib.suppress(OSError):
                found = os.lstat(os.path.join(self._directory, name))
                if found.st_uid == os.geteuid():
                    files[name] = found.st_dev, found.st_ino
        return files


def _in_use(pids: Iterable[int]) -> set[_Identity]:
    used = set()
    for pid in pids:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            for _, mode, _, device, inode, *_ in map(bytes.split, maps):
                if mode.endswith(b"s"):
                    major, minor = (int(number, 16) for number in device.split(b":"))
                    used.add((os.makedev(major, minor), int(inode)))
        for descriptor in _names(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                link = f"/proc/{pid}/fd/{descriptor}"
                # Only there: looking at a file on a dead network mount would hang.
                if "/shm/" in os.readlink(link):
                    found = os.stat(link)
                    used.add((found.st_dev, found.st_ino))
    return used


def _names(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
