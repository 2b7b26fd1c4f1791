"""Tells the agent whether a job that took over another's run has trained at all.

Its files say nothing: a program that resumes at its last step still writes its model again. Nor
does a single step, which Transformers takes before it looks at `max_steps`.
"""

import os
import pathlib
from collections.abc import Callable

from trainshed.runtime import attempt_config

_ASKED, _MADE = "watch-steps", "optimizer-made"
_STEPS = ("first-step", "second-step")

_unmarked = list(_STEPS)


def watch(config_file: pathlib.Path, is_wanted: bool) -> None:
    """The agent's call, before each attempt."""
    for name in (_ASKED, _MADE, *_STEPS):
        config_file.with_name(name).unlink(missing_ok=True)
    if is_wanted:
        config_file.with_name(_ASKED).touch()


def count(config_file: pathlib.Path) -> int | None:
    """The steps taken, up to two. None if no worker of the pod has made a torch optimizer."""
    if not config_file.with_name(_MADE).exists():
        return None
    return sum(config_file.with_name(name).exists() for name in _STEPS)


def note_optimizer() -> Callable[..., None] | None:
    """A worker's call. If steps are counted, it returns what to call after each."""
    beside = pathlib.Path(os.environ.get(attempt_config.FILE_VARIABLE, "."))
    if not (beside.name and beside.with_name(_ASKED).exists()):
        return None
    beside.with_name(_MADE).touch()

    def note_step(*_: object) -> None:
        if _unmarked:
            beside.with_name(_unmarked.pop(0)).touch()

    return note_step
