"""Sees which of the files that an attempt found its program reads, and so whether it resumes.

inotify sees every process of the pod, and the reads of native code too.
"""

import os
import struct
import threading
from collections.abc import Collection

from trainshed.workdir import tree

MOST_WATCHED = 1000  # a node's watches are few, and shared by its pods

_READ = 0x1 | 0x10  # IN_ACCESS; IN_CLOSE_NOWRITE, which is all that a mapped file shows
_CHANGED = 0x2 | 0x4 | 0x800  # IN_MODIFY, IN_ATTRIB, IN_MOVE_SELF: it is this attempt's own now
_IN_ONESHOT = 0x80000000
_EVENT = struct.Struct("iIII")


class Reads:
    def __init__(self, root: str | os.PathLike[str], files: tree.Tree) -> None:
        self._files = tree.of_program(files)
        self._paths: dict[int, str] = {}  # by watch
        self._descriptor: int | None = None
        self._newest: str | None = None
        self._doubtful: set[str] = set()
        if 0 < len(self._files) <= MOST_WATCHED:
            try:
                self._watch(root)
                self._newest = ""
            except (ImportError, AttributeError, OSError):  # no ctypes, or no watch to be had
                self.close()

    def newest(self, opened: Collection[str] = ()) -> str | None:
        """The latest-written of those that were read. Empty if none was, None if we cannot see.

        Of a file that the agent has `opened` too, we cannot see who has read it.
        """
        read = set()
        while events := self._take_events():
            read |= {self._paths[w] for w, mask, _, _ in _EVENT.iter_unpack(events) if mask & _READ}
        self._doubtful |= read.intersection(opened)
        read = read - self._doubtful | ({self._newest} if self._newest else set())
        self._newest = max(read, key=self._written_at, default=self._newest)
        if any(
            not self._newest or self._written_at(p) > self._written_at(self._newest)
            for p in self._doubtful
        ):
            return None
        return self._newest and tree.printable(self._newest)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:  # the kernel takes milliseconds over it, and a restart waits
            threading.Thread(target=os.close, args=[descriptor], daemon=True).start()

    def _written_at(self, path: str) -> int:
        return self._files[path].mtime_ns

    def _watch(self, root: str | os.PathLike[str]) -> None:
        import ctypes  # some minimal builds lack it

        library = ctypes.CDLL(None)
        self._descriptor = _checked(library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        mask = ctypes.c_uint32(_READ | _CHANGED | _IN_ONESHOT)
        for path in self._files:
            name = os.fsencode(os.path.join(root, path))
            self._paths[_checked(library.inotify_add_watch(self._descriptor, name, mask))] = path

    def _take_events(self) -> bytes:
        try:
            return b"" if self._descriptor is None else os.read(self._descriptor, 4096)
        except BlockingIOError:
            return b""


def _checked(result: int) -> int:
    if result < 0:
        raise OSError("inotify has refused")
    return result
