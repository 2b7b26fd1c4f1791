"""Which checkpoint a `fit()` resumes from, and whether it can go on from the very same place."""

import contextlib
import inspect
import os
import pickle
from collections.abc import Callable
from typing import Any

from trainshed.integrations.lightning import files, identity, memory, places, reported
from trainshed.integrations.lightning.data import Data
from trainshed.integrations.lightning.model_checkpoint import ModelCheckpoints
from trainshed.integrations.lightning.reentry import Reentry
from trainshed.ipc import steps
from trainshed.resuming.call import Call
from trainshed.resuming.world import World

KEY = "trainshed"  # what a checkpoint gains
FORMAT_VERSION = 1

Proceed = Callable[..., Any]


class Loading:
    def __init__(
        self, pl: Any, trainer: Any, model: Any, data: Data, checkpoints: ModelCheckpoints
    ) -> None:
        self.call: Call | None = None  # if it can be resumed
        self.reentry: Reentry | None = None  # until its state is restored
        self.resumed_from: str | None = None
        self._pl, self._trainer, self._data, self._checkpoints = pl, trainer, data, checkpoints
        self._shape = identity.shape(trainer, model)
        self._details = identity.more(trainer, model)
        self._name = self._settings = ""
        self._own_choice: Any = None
        self._is_loading = False
        self._has_own_state = False  # the checkpoint is one of this very call
        self._is_trusted = False  # this run wrote the checkpoint

    def load(self, proceed: Proceed, own: Any = None, weights_only: bool | None = None) -> None:
        self._own_choice = path = own
        if identity.is_the_jobs_training(self._trainer):
            path = self._choose(own)
        choice: contextlib.AbstractContextManager[Any] = contextlib.nullcontext(path)
        if self.call and not own:
            choice = reported.if_later(self._trainer, self.call.world, self._name, path)
        with choice as path:
            self.resumed_from = path and str(path)
            # Hyperparameters may be of any class, and the program never asked to load them.
            self._is_trusted = weights_only is False or (weights_only is None and path is not own)
            is_asked = "weights_only" in inspect.signature(proceed).parameters
            self._is_loading = True
            proceed(path, *[False if self._is_trusted else weights_only] * is_asked)

    def take_state(self, proceed: Proceed) -> None:
        checkpoint = self._trainer._checkpoint_connector._loaded_checkpoint
        is_loading, self._is_loading = self._is_loading, False
        if is_loading and self.call and checkpoint.get(KEY, {}).get("call") == self._name:
            self._checkpoints.keep_directories(checkpoint.get("callbacks", {}))
            self._plan_reentry(self.call.world, checkpoint)
        proceed()

    def restore_for_tuner(self, proceed: Proceed, *args: Any, **kwargs: Any) -> None:
        """A finder would have Lightning forget the checkpoint that it has loaded only half of."""
        connector = self._trainer._checkpoint_connector
        loaded = {"_loaded_checkpoint": connector._loaded_checkpoint} if self.reentry else {}
        with places.replaced(connector, **loaded):
            proceed(*args, **kwargs)

    def may_remove(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        """Lightning spares the file that a call resumed from, so each restart leaves one."""
        connector = self._trainer._checkpoint_connector
        spared = None if self._has_own_state else connector._ckpt_path
        with places.replaced(connector, _ckpt_path=spared):
            return proceed(*args, **kwargs)

    def addition(self, states: list[bytes]) -> dict[str, Any]:
        """What a checkpoint gains, by which a later attempt knows it for this call's."""
        addition = {"version": FORMAT_VERSION, "call": self._name, "settings": self._settings}
        return {KEY: addition | {"ranks": list(map(memory.as_tensor, states))}}

    def close(self) -> None:
        if self.call:
            self._trainer._checkpoint_connector._ckpt_path = self._own_choice

    def _choose(self, own: Any) -> Any:
        trainer = self._trainer
        leads_pod = trainer.local_rank == 0
        world = World(rank=trainer.global_rank, size=trainer.world_size, leads_pod=leads_pod)
        output = self._checkpoints.named_directory or trainer.default_root_dir
        call = Call(world, output, self._shape, self._details)
        chosen = call.choose(own and os.fspath(own), files.step_if_whole)
        if not call.is_kept:
            return own
        self.call = call
        self._name = world.ask_rank_zero(lambda: identity.name(call, self._shape))
        self._settings = identity.settings(trainer, trainer.lightning_module)
        is_own = chosen and own and os.path.realpath(chosen) == os.path.realpath(own)
        is_stale = world.ask_rank_zero(
            lambda: (
                chosen and not is_own and identity.is_another_trial(call, chosen, self._settings)
            )
        )
        return own if is_own or is_stale else chosen

    def _plan_reentry(self, world: World, checkpoint: dict[str, Any]) -> None:
        self._has_own_state = True
        trainer, state = self._trainer, None
        ranks = checkpoint[KEY]["ranks"] if checkpoint[KEY]["version"] == FORMAT_VERSION else []
        try:
            if ranks:
                packed = ranks[world.rank % len(ranks)]
                state = memory.unpack(packed, trainer.strategy.root_device, not self._is_trusted)
        except pickle.UnpicklingError:  # a loader's own state holds more than tensors
            pass
        if not (world.all(state is not None) and state):
            steps.warn("it resumed as Lightning does by itself, which repeats or skips batches")
            return
        if len(ranks) != world.size:
            state["memory"]["gradients"] = []
        elif not (state["has_stepped"] or state["memory"]["gradients"]):
            steps.warn("it resumed from between two steps, without the gradients of that one")
        self._data.is_asleep = True
        self.reentry = Reentry(
            pl=self._pl,
            trainer=trainer,
            data=self._data,
            checkpoints=self._checkpoints,
            checkpoint=checkpoint,
            state=state,
            old_size=len(ranks),
        )
