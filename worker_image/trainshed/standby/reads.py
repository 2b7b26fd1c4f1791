"""Sees which variables an import reads in Python, and whether it reads `sys.argv`."""

import collections
import contextlib
import os
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from trainshed.launchers import world
from trainshed.runtime import import_hooks
from trainshed.standby import setting


class _Value(str):
    """Unlike a `str`, it can be seen to outlive its use."""


class Reads:
    """`on_read` gets a name, or None when all are gone through."""

    def __init__(self, on_read: Callable[[str | None], None]) -> None:
        self._on_read = on_read
        self._coming: collections.deque[object] = collections.deque()
        self._handed_out: list[tuple[str, weakref.ref[_Value]]] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        kind: Any = type(os.environ)
        get, go_through, arguments = kind.__getitem__, kind.__iter__, sys.argv
        coming = self._coming

        def going_through(environment: object) -> object:
            self._on_read(None)
            coming.clear()
            coming.extend(go_through(environment))
            return go_through(environment)

        def noting(environment: object, key: Any) -> object:
            name = os.fsdecode(key)
            if not (coming and coming[0] == key):  # as in `dict(os.environ)`
                if not (name.startswith("TRAINSHED_") and _is_in_our_hook(sys._getframe())):
                    self._on_read(name)
                return get(environment, key)
            coming.popleft()
            if isinstance(value := get(environment, key), str) and world.varies(name):
                self._handed_out.append((name, weakref.ref(value := _Value(value))))
            return value

        def reading(method: str) -> Callable[..., object]:
            def read(*args: object) -> object:
                self._on_read(setting.ARGUMENTS)
                return getattr(list, method)(*args)

            return read

        methods = ("__getitem__", "__iter__", "__contains__", "__len__", "copy", "index")
        sys.argv = type("list", (list,), {name: reading(name) for name in methods})(arguments)
        kind.__getitem__, kind.__iter__ = noting, going_through
        try:
            yield
        finally:
            kind.__getitem__, kind.__iter__, sys.argv = get, go_through, list.copy(sys.argv)

    def kept(self) -> set[str]:
        """Those that a restart may change, and that a copy made since the last call still holds."""
        handed_out, self._handed_out = self._handed_out, []
        self._coming.clear()
        return {name for name, value in handed_out if value() is not None}


def _is_in_our_hook(frame: types.FrameType | None) -> bool:
    """Our patches look at the job, which no attempt changes."""
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_code.co_filename == import_hooks.__file__:
            return True
        frame = frame.f_back
    return False
