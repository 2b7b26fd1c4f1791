"""Takes a call up again at the very place at which its checkpoint was saved.

Lightning guesses that place from its counters. It drops what was left of the batch, the validation
or the epoch, begins the loader anew, and may add a step. Here its loops never learn of a restart.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from trainshed.integrations.lightning import places
from trainshed.integrations.lightning.data import Data
from trainshed.integrations.lightning.memory import Memory
from trainshed.integrations.lightning.model_checkpoint import ModelCheckpoints
from trainshed.ipc import steps
from trainshed.resuming import buckets, random_state

_EPOCH_START = "on_train_epoch_start"
_BEFORE_EPOCH_END = (
    places.BATCH_END,
    places.BEFORE_VALIDATION,
    places.VALIDATION_END,
    places.BETWEEN_BATCHES,
)


@dataclasses.dataclass(kw_only=True)
class Reentry:
    pl: Any
    trainer: Any
    data: Data
    checkpoints: ModelCheckpoints
    checkpoint: dict[str, Any]  # Lightning's
    state: dict[str, Any]  # this rank's
    old_size: int
    _batch: Any = None

    @property
    def place(self) -> str:
        return str(self.state["place"])

    def prepare(self) -> None:
        loop = self.trainer.fit_loop
        for one in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
            one.on_iteration_done()  # it forgets the restart
        if self.place == places.EPOCH_END:  # `on_advance_end` will count it again
            loop.epoch_progress.total.processed -= 1
            loop.epoch_progress.current.processed -= 1
        self.trainer.accumulate_grad_batches = self.state["memory"]["accumulate_grad_batches"]
        self.data.prepare(self.state["data"], self.old_size)

    def restore(self, start: Callable[[], None], memory: Memory) -> None:
        """`start` calls `on_train_start`."""
        state, trainer, batches = self.state, self.trainer, self.trainer.fit_loop.epoch_loop
        if self.place != places.END:
            self._start_again(start)
            buckets.restore(trainer.model, state["buckets"])
        self.checkpoint = {}
        has_more = self.place in _BEFORE_EPOCH_END and not batches._num_ready_batches_reached()
        wants_batch = self.place == places.BATCH_END and self._program_is_owed_the_hook()
        batch = self.data.go_back(state["data"], has_more or wants_batch)
        if wants_batch and batch is not None:
            batch = trainer.precision_plugin.convert_input(batch)
            batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
            self._batch = trainer.strategy.batch_to_device(batch, dataloader_idx=0)
        memory.restore(state.pop("memory"))
        self.checkpoints.restore(state["checkpoints"])
        self.data.restore_generators(state["data"])
        random_state.restore(state["random"])

    def finish_epoch(self) -> None:
        trainer, loop = self.trainer, self.trainer.fit_loop
        if self.place == places.EPOCH_END:
            with self._rest_of_hook():
                loop.on_advance_end()
        elif self.place in _BEFORE_EPOCH_END:
            batches = loop.epoch_loop
            if self.place == places.VALIDATION_END:
                self._finish_validation()
            trainer._logger_connector._first_loop_iter = batches.batch_progress.current.ready == 1
            if self.place == places.BATCH_END:
                self._finish_batch()
            if self.place != places.BETWEEN_BATCHES:
                batches.on_advance_end(loop._data_fetcher)
            with contextlib.suppress(StopIteration):
                while not batches.done:
                    batches.advance(loop._data_fetcher)
                    batches.on_advance_end(loop._data_fetcher)
            loop.on_advance_end()

    def _start_again(self, start: Callable[[], None]) -> None:
        """The new process needs what the start hooks set up, but must not train by them twice."""
        trainer = self.trainer
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        settings = [{name: v for name, v in group.items() if name != "params"} for group in groups]
        start()
        hooks = ["on_train_start"]
        self.data.set_epoch()
        if self.place in _BEFORE_EPOCH_END or self._program_is_owed_the_hook():
            hooks.append(_EPOCH_START)
            self._call(_EPOCH_START)
        for group, its_settings in zip(groups, settings, strict=True):
            group.update(its_settings)
        if any(places.program_hears(self.pl, trainer, hook) for hook in hooks):
            trainer.strategy.load_model_state_dict(self.checkpoint, strict=False)
            states = self.checkpoint["lr_schedulers"]
            for config, state in zip(trainer.lr_scheduler_configs, states, strict=False):
                config.scheduler.load_state_dict(state)

    def _finish_batch(self) -> None:
        batches, logged = self.trainer.fit_loop.epoch_loop, self.trainer._logger_connector
        with self._rest_of_hook():
            self._call(places.BATCH_END, self.state["outputs"], self._batch, batches.batch_idx)
        self._batch = None
        logged.on_batch_end()
        batches.batch_progress.increment_completed()
        logged.update_train_step_metrics()

    def _finish_validation(self) -> None:
        batches = self.trainer.fit_loop.epoch_loop
        self.trainer.validating = True
        with torch.no_grad(), self._rest_of_hook():
            batches.val_loop._on_evaluation_model_eval()
            batches.val_loop._on_evaluation_end()
            batches.val_loop._on_evaluation_model_train()
        self.trainer.training = True
        batches._skip_next_val = True

    def _call(self, hook: str, *args: Any) -> None:
        self.pl.trainer.call._call_callback_hooks(self.trainer, hook, *args)
        self.pl.trainer.call._call_lightning_module_hook(self.trainer, hook, *args)

    def _program_is_owed_the_hook(self) -> bool:
        return self.place in places.HOOKS and places.program_hears(
            self.pl, self.trainer, self.place, self.state["called"]
        )

    @contextlib.contextmanager
    def _rest_of_hook(self) -> Iterator[None]:
        """When Lightning next calls the hook, only those who had not had it get it."""
        hook, called = self.place, self.state["called"]

        def once(number: int, receiver: Any, undo: Callable[[], None], *args: Any) -> None:
            undo()
            if number == called:
                self.checkpoints.finish(receiver, self.state["checkpoints"])
            elif number > called:
                try:
                    getattr(receiver, hook)(*args)
                except (AttributeError, LookupError, TypeError) as error:
                    # It misses something of the old process, and would at every restart.
                    name = f"{type(receiver).__name__}.{hook}"
                    steps.warn(f"{name} was left unfinished at a resume, since it raised {error!r}")

        with contextlib.ExitStack() as stack:
            for number, receiver in enumerate(places.receivers(self.pl, self.trainer, hook), 1):
                its_own = stack.enter_context(contextlib.ExitStack())
                stand_in = functools.partial(once, number, receiver, its_own.close)
                its_own.enter_context(places.replaced(receiver, **{hook: stand_in}))
            yield
