"""The adapter to Lightning's Trainer, under both of its names."""

import functools
import importlib
from typing import Any

from trainshed.integrations.lightning import worlds
from trainshed.resuming import hooks
from trainshed.runtime import import_hooks


def install() -> None:
    worlds.install()
    names = ("lightning.pytorch", "pytorch_lightning")
    import_hooks.after_import(dict.fromkeys(names, _patch))


def _patch(module: Any) -> None:
    lost = "trainshed neither saves nor resumes its training"
    modules = ("trainer.trainer", "trainer.connectors.accelerator_connector")
    hooks.fit("Lightning", module, *modules, otherwise="a Trainer may train alone in each worker")
    if not hooks.fit("Lightning", module, "Trainer._run(model)", otherwise=lost):
        return
    run = module.Trainer._run  # unlike `fit`, it also runs in the processes that Lightning spawns

    @functools.wraps(run)
    def _run(trainer: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        proceed = functools.partial(run, trainer, model, *args, **kwargs)
        if not hooks.adapters_are_on():
            return proceed()
        patches = importlib.import_module(f"{__name__}.patches")  # it imports torch
        return patches.run(module, trainer, model, proceed)

    module.Trainer._run = _run
