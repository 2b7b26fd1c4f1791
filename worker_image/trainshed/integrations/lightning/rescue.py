"""The Trainer's side of `resuming.rescue`: its marks, and a checkpoint as if saved at one."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch

from trainshed.integrations.lightning import memory, places
from trainshed.integrations.lightning.data import Data
from trainshed.integrations.lightning.places import Place
from trainshed.resuming.call import Call
from trainshed.resuming.rescue import guard
from trainshed.resuming.rescue.history import BACKWARD, STEPPED

HEARD, VALIDATED, EPOCH_ENDED = range(STEPPED + 1, STEPPED + 4)

_PLACES = {
    STEPPED: places.BATCH_END,
    HEARD: places.BEFORE_VALIDATION,
    VALIDATED: places.BETWEEN_BATCHES,
    EPOCH_ENDED: places.BETWEEN_EPOCHS,
}

Describe = Callable[[Place, str], dict[str, Any]]  # this rank's state, for a checkpoint's path
Addition = Callable[[list[bytes]], dict[str, Any]]  # what a checkpoint gains, from every rank's


class Rescue:
    def __init__(
        self,
        pl: Any,
        trainer: Any,
        data: Data,
        gathered: memory.Memory,
        describe: Describe,
        addition: Addition,
    ) -> None:
        self._pl, self._trainer, self._data, self._memory = pl, trainer, data, gathered
        self._describe, self._addition = describe, addition
        self._guard: guard.Guard | None = None
        self._outputs: Any = None
        self._holders = _holders(pl, trainer)
        self._updating_hooks = _updating_hooks(pl, trainer)
        is_manual = not trainer.lightning_module.automatic_optimization
        self._logs_late = is_manual or places.program_hears(pl, trainer, places.BATCH_END)

    def begin(self, call: Call, stack: contextlib.ExitStack) -> None:
        model, optimizers = self._trainer.model, self._trainer.optimizers
        if optimizers and guard.is_possible(call, model, optimizers):
            self._guard = stack.enter_context(guard.Guard(call, model, optimizers, self))

    def mark(self, stage: int) -> None:
        if self._guard:
            self._guard.mark(stage)

    def mark_step(self, outputs: Any) -> None:
        if self._guard:
            self._outputs = memory.portable([outputs], memory.IN_EACH_STEP)
            self._guard.mark(STEPPED)
            if not self._outputs:  # so the batch's hooks cannot be called again
                self._guard.spoil()

    def before_hook(self, hook: str) -> None:
        if self._guard and hook in self._updating_hooks:
            self._guard.spoil()

    def own_state(self, stage: int) -> dict[str, Any]:
        parts: dict[str, Any] = {"random": self._data.generators()}
        if stage <= STEPPED:
            parts["outputs"] = self._outputs if stage == STEPPED else None
        if stage not in (STEPPED, HEARD):
            parts |= self._data.parts()
        if stage == BACKWARD or stage > HEARD or (stage == HEARD and self._logs_late):
            parts["memory"] = self._memory.own(memory.IN_EACH_STEP)
        return parts

    def holders(self) -> Iterable[object]:
        return self._holders

    def write(self, directory: str, stage: int, ranks: list[dict[str, Any]]) -> tuple[str, int]:
        trainer = self._trainer
        path = os.path.join(directory, f"step={trainer.global_step}.ckpt")
        shared, states = self._describe(Place(_PLACES[stage]), path), []
        for own in ranks:
            state = shared | {
                "called": 0,
                "outputs": (own["outputs"] or ranks[trainer.global_rank]["outputs"] or [None])[0],
                "random": own["random"][0]["global"],
                "memory": memory.with_own(shared["memory"], own["memory"]),
                "data": Data.from_parts(own, own["random"]),
            }
            states.append(memory.pack(state))
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(False) | self._addition(states)
        plugin = trainer.strategy.checkpoint_io
        plugin = getattr(plugin, "checkpoint_io", None) or plugin  # not in the background
        if type(plugin) is self._pl.plugins.io.TorchCheckpointIO:
            torch.save(checkpoint, path)  # that one would first make a copy in memory
        else:
            plugin.save_checkpoint(checkpoint, path)
        return path, trainer.global_step


def _holders(pl: Any, trainer: Any) -> list[object]:
    batches = trainer.fit_loop.epoch_loop
    optimizer = batches.automatic_optimization.optim_progress.optimizer
    progresses = [
        *(trainer.fit_loop.epoch_progress, batches.batch_progress, batches.scheduler_progress),
        *(optimizer.step, optimizer.zero_grad, batches.manual_optimization.optim_step_progress),
        batches.val_loop.batch_progress,
    ]
    return [
        *(trainer, batches, batches.batch_progress, batches.val_loop.batch_progress),
        *(tracker for one in progresses for tracker in (one.total, one.current)),
        *(config.scheduler for config in trainer.lr_scheduler_configs),
        *(one for one in trainer.callbacks if type(one).state_dict is not pl.Callback.state_dict),
        *filter(None, [trainer.datamodule]),
        *[trainer.lightning_module] * _adds_to_checkpoints(pl, trainer.lightning_module),
    ]


def _updating_hooks(pl: Any, trainer: Any) -> set[str]:
    """Those that may update saved tensors in place, as for an average of the weights."""
    known = (pl.callbacks.ModelCheckpoint, pl.callbacks.EarlyStopping, pl.callbacks.Timer)
    callbacks = [one for one in trainer.callbacks if not isinstance(one, known)]
    return {
        name
        for owner in (*callbacks, trainer.lightning_module)
        if _adds_to_checkpoints(pl, owner)
        for name in vars(pl.Callback)
        if name.startswith("on_") and _overrides(pl, owner, name)
    }


def _adds_to_checkpoints(pl: Any, owner: Any) -> bool:
    has_state = isinstance(owner, pl.Callback) and _overrides(pl, owner, "state_dict")
    return has_state or _overrides(pl, owner, "on_save_checkpoint")


def _overrides(pl: Any, owner: Any, name: str) -> bool:
    base = pl.Callback if isinstance(owner, pl.Callback) else pl.LightningModule
    return getattr(type(owner), name, None) is not getattr(base, name, None)
