"""Tells the agent whether a job that took over another's run has trained at all.

Its files say nothing: a program that resumes at its last step still writes its model again. Nor
does a single step, which Transformers takes before it looks at `max_steps`.
"""

import functools
import os
import pathlib
from typing import Any

from trainshed.worker import briefing, import_hooks

_ASKED, _MADE = "watch-steps", "optimizer-made"
_STEPS = ("first-step", "second-step")


def watch(briefing_file: pathlib.Path, is_wanted: bool) -> None:
    """The agent's call, before each attempt."""
    for name in (_ASKED, _MADE, *_STEPS):
        briefing_file.with_name(name).unlink(missing_ok=True)
    if is_wanted:
        briefing_file.with_name(_ASKED).touch()


def count(briefing_file: pathlib.Path) -> int | None:
    """The steps taken, up to two. None if no worker of the pod has made a torch optimizer."""
    if not briefing_file.with_name(_MADE).exists():
        return None
    return sum(briefing_file.with_name(name).exists() for name in _STEPS)


def install() -> None:
    import_hooks.after_import({"torch.optim.optimizer": _patch})


def _patch(module: Any) -> None:
    initialize, unmarked = module.Optimizer.__init__, list(_STEPS)

    def mark_step(beside: pathlib.Path) -> None:
        if unmarked:
            beside.with_name(unmarked.pop(0)).touch()

    @functools.wraps(initialize)
    def watched(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        initialize(optimizer, *args, **kwargs)
        beside = pathlib.Path(os.environ.get(briefing.FILE_VARIABLE, "."))
        if beside.name and beside.with_name(_ASKED).exists():
            beside.with_name(_MADE).touch()
            optimizer.register_step_post_hook(lambda *_: mark_step(beside))

    if hasattr(module.Optimizer, "register_step_post_hook"):  # since torch 2.0
        module.Optimizer.__init__ = watched
