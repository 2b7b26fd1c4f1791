"""Counts the first steps of torch's optimizers, where the agent asks for that."""

import functools
from typing import Any

from trainshed.runtime import first_step, import_hooks


def install() -> None:
    import_hooks.after_import({"torch.optim.optimizer": _patch})


def _patch(module: Any) -> None:
    initialize = module.Optimizer.__init__

    @functools.wraps(initialize)
    def watched(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        initialize(optimizer, *args, **kwargs)
        if note_step := first_step.note_optimizer():
            optimizer.register_step_post_hook(note_step)

    if hasattr(module.Optimizer, "register_step_post_hook"):  # since torch 2.0
        module.Optimizer.__init__ = watched
