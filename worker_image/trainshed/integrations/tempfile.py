"""Has `tempfile` note what it makes, so that the agent can remove it after a kill."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from trainshed.runtime import import_hooks, temporary


def install() -> None:
    import_hooks.after_import({"tempfile": _patch})


def _patch(tempfile: Any) -> None:
    def noting(make: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(make)
        def make_and_note(*args: Any, **kwargs: Any) -> Any:
            made = make(*args, **kwargs)
            path = os.path.abspath(os.fsdecode(made[1] if isinstance(made, tuple) else made))
            # Elsewhere, as in `mkdtemp(dir="runs")`, the program may only want a new name.
            with contextlib.suppress(FileNotFoundError):  # there is no usable temp directory
                if os.path.dirname(path) == os.path.abspath(tempfile.gettempdir()):
                    temporary.note(path)
            return made

        return make_and_note

    tempfile.mkdtemp = noting(tempfile.mkdtemp)
    tempfile._mkstemp_inner = noting(tempfile._mkstemp_inner)  # behind every named file
