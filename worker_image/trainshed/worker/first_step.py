"""Tells the agent whether a job that took over another's run has trained at all.

Its files say nothing: a program that resumes at its last step still writes its model again.
"""

import functools
import os
import pathlib
from typing import Any

from trainshed.worker import briefing, import_hooks

_ASKED, _MADE, _STEPPED = "watch-steps", "optimizer-made", "optimizer-stepped"


def watch(briefing_file: pathlib.Path, is_wanted: bool) -> None:
    """The agent's call, before each attempt."""
    for name in (_ASKED, _MADE, _STEPPED):
        briefing_file.with_name(name).unlink(missing_ok=True)
    if is_wanted:
        briefing_file.with_name(_ASKED).touch()


def was_taken(briefing_file: pathlib.Path) -> bool | None:
    """None if no worker of the pod has made a torch optimizer."""
    if not briefing_file.with_name(_MADE).exists():
        return None
    return briefing_file.with_name(_STEPPED).exists()


def install() -> None:
    import_hooks.after_import({"torch.optim.optimizer": _patch})


def _patch(module: Any) -> None:
    initialize = module.Optimizer.__init__

    @functools.wraps(initialize)
    def watched(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        initialize(optimizer, *args, **kwargs)
        beside = pathlib.Path(os.environ.get(briefing.FILE_VARIABLE, "."))
        if beside.name and beside.with_name(_ASKED).exists():
            beside.with_name(_MADE).touch()
            mark = functools.cache(beside.with_name(_STEPPED).touch)
            optimizer.register_step_post_hook(lambda *_: mark())

    if hasattr(module.Optimizer, "register_step_post_hook"):  # since torch 2.0
        module.Optimizer.__init__ = watched
