"""Follows a call's place in its data and its random state, and puts a resumed one back there."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from trainshed.integrations.transformers import data
from trainshed.integrations.transformers.scope import Scope
from trainshed.ipc import steps
from trainshed.resuming import buckets
from trainshed.resuming.generators import Generators

Proceed = Callable[..., Any]


class Reentry:
    def __init__(
        self,
        module: Any,
        trainer: Any,
        saved: dict[str, Any],
        is_resuming: bool,
        catch_up: Callable[[], bool],
    ) -> None:
        """`saved` is what the adapter has added to the checkpoint. `catch_up` does what a rescued
        step has left undone, and says whether there was any."""
        self.position = data.Position()
        self.is_mid_step = False
        self.began: float = time.time() - saved.get("seconds", 0.0)
        self._module, self._trainer, self._saved, self._catch_up = module, trainer, saved, catch_up
        self._is_resuming = is_resuming  # until the random state is the checkpoint's
        self._is_exhausted = self._skips_itself = False
        self._skipping: data.Skipping | None = None

    def hook(self, scope: Scope) -> None:
        self._scope = scope
        scope.wrap(
            self._trainer,
            set_initial_training_values=self._plan,
            _load_callback_state=self._place,
            get_batch_samples=self._fetch,
            _load_rng_state=self._load_random_state,
        )
        scope.wrap(self._trainer.callback_handler, on_epoch_begin=self._on_epoch_begin)
        scope.wrap(self._module, skip_first_batches=self._skip, speed_metrics=self._speed)

    def begin(self, on_train_begin: Callable[[], Any], note_resumed: Callable[[], None]) -> Any:
        trainer = self._trainer
        trainer.state.global_step = int(trainer.state.global_step)
        self.first_step = self._saved.get("first_step", trainer.state.global_step)
        control = on_train_begin()
        self.generators = Generators(trainer.callback_handler.train_dataloader)
        note_resumed()
        if self._saved:
            self._restore(control)
        return control

    def _plan(self, proceed: Proceed, args: Any, loader: Any, *rest: Any, **kwargs: Any) -> Any:
        """With another batch per step, the call goes on from the same sample of the same epoch."""
        epochs, per_epoch, *others, total = proceed(args, loader, *rest, **kwargs)
        self._per_epoch = per_epoch if epochs < sys.maxsize else None  # the data has no length
        ranks = 1 if args.accelerator_config.split_batches else args.world_size
        self.batch = [self._trainer._train_batch_size * ranks, _accumulation(args)]
        self.shift = self._saved.get("shift", 0)  # steps beyond those that the position implies
        if self._saved.get("phase") == "end":
            total = self._saved["total"]
        elif self._saved:
            position = self.position = data.Position(**self._saved["position"])
            if self._saved["batch"] != self.batch:
                done = position.batches * self._saved["batch"][0] // math.prod(self.batch)
                position.batches, position.last_fetch = done * _accumulation(args), 0
                self.shift = self._saved["step"] - position.epoch * per_epoch - done
            if self._per_epoch and args.max_steps > 0:
                epochs = math.ceil((total - self.shift) / per_epoch)
            elif self._per_epoch:
                total += self.shift
        self.total = total
        return epochs, per_epoch, *others, total

    def _place(self, proceed: Proceed) -> None:
        """The loop is about to divide the step by an epoch's steps."""
        proceed()
        state, saved = self._trainer.state, self._saved
        step = _Step(state.global_step)
        if saved["phase"] == "end" if saved else step >= self.total:
            state.global_step, step.epoch = step, sys.maxsize
        elif self._trainer.args.ignore_data_skip:
            self.position = data.Position()
        elif saved:
            state.global_step, step.epoch = step, self.position.epoch
            step.offset = min(self._steps_in_epoch(), self._per_epoch or int(step))

    def _restore(self, control: Any) -> None:
        trainer, saved = self._trainer, self._saved
        control.should_log = control.should_evaluate = control.should_save = False
        trainer._initial_global_step = self.first_step
        trainer._total_loss_scalar, trainer._globalstep_last_logged = saved["logged"]
        stored = json.loads(saved["callbacks"])
        for callback in stateful_callbacks(self._module, trainer):
            for name, value in (stored.get(type(callback).__name__) or [{}]).pop(0).items():
                setattr(callback, name, value)
        if trainer.args.eval_on_start:

            def evaluate_later(*_: Any, **__: Any) -> None:
                once.close()

            once = self._scope.enter_context(Scope())
            once.set(trainer, _evaluate=evaluate_later)
        for key in saved["evaluated"] if trainer.eval_dataset is not None else ():
            data.start_persistent_workers(
                trainer.get_eval_dataloader(None if key == "eval" else key)
            )
        buckets.restore(trainer.model_wrapped, saved["order"])
        if saved["phase"] == "end":
            trainer._total_loss_scalar += saved.get("loss", 0.0)
            self._hide_best()
            self.finish_resuming()
        elif self.position.epoch or self._has_nothing_left():
            data.start_persistent_workers(trainer.callback_handler.train_dataloader)

    def _hide_best(self) -> None:
        """The checkpoint has the weights that the call ended with. What the Trainer would now load
        or remove in the output directory may be a later call's."""
        hidden = self._scope.enter_context(Scope())
        hidden.set(self._trainer.state, best_model_checkpoint=None)

        def on_train_end(proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
            hidden.close()
            return proceed(*args, **kwargs)

        self._scope.wrap(self._trainer.callback_handler, on_train_end=on_train_end)

    def _on_epoch_begin(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        position = self.position
        if self._is_resuming and self._saved.get("phase") == "epoch":
            self.finish_resuming()
        elif self._is_resuming and position.at_epoch:
            self.generators.restore(position.at_epoch)
        position.at_epoch, self._is_exhausted = self.generators.capture(), False
        control = proceed(*args, **kwargs)
        if self._is_resuming and self._saved:
            control.should_training_stop |= self._saved["stops"]
            control.should_epoch_stop |= self._saved["leaves_epoch"]
        return control

    def _skip(self, proceed: Proceed, dataloader: Any, num_batches: int = 0) -> Any:
        if (
            not self._is_resuming
            or dataloader is not self._trainer.callback_handler.train_dataloader
        ):
            return proceed(dataloader, num_batches)
        if not self._saved:
            self.position.batches = num_batches
        if not self._has_nothing_left():
            self._skipping = data.Skipping(dataloader, self.position, self.generators)
        return dataloader

    def _load_random_state(self, proceed: Proceed, *args: Any, **kwargs: Any) -> None:
        """The saved state comes back in its own time, but a subclass may load more than that."""
        before = self.generators.capture()
        proceed(*args, **kwargs)
        if self._saved and not self._skips_itself:
            self.generators.restore(before)
        elif not self.position.batches:
            self.position.at_epoch = self.generators.capture()

    def _fetch(self, proceed: Proceed, batches: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        position, is_first = self.position, self._is_resuming or not self.position.batches
        if self._is_resuming and self._has_nothing_left():
            return [], None
        if self._skipping:
            self._skipping.finish(batches)
        elif self._is_resuming and position.batches:
            self._is_resuming, self._skips_itself = False, True
            steps.warn("the Trainer skips batches in its own way, so its resume may not be exact")
        self.finish_resuming()
        control = self._trainer.control
        if self._catch_up() and (control.should_training_stop or control.should_epoch_stop):
            return [], None
        if self._is_exhausted:  # the loop asks once for every step that is left
            return proceed(batches, *args, **kwargs)
        before, fetched = self.generators.capture(), proceed(batches, *args, **kwargs)
        if count := len(fetched[0]):
            position.batches += count
            position.last_fetch, position.at_fetch, self.is_mid_step = count, before, True
        self._is_exhausted = not count
        if is_first:
            self.generators.find()
        return fetched

    def finish_resuming(self) -> None:
        if self._is_resuming and self._saved:
            self.generators.restore(self._saved["random"])
        self._is_resuming, self._skipping = False, None

    def _has_nothing_left(self) -> bool:
        """Whether the checkpoint's step was its epoch's last, whose end is still to come."""
        if self._saved.get("phase") != "step":
            return False
        is_full = self._per_epoch and self._steps_in_epoch() >= self._per_epoch
        return bool(is_full or self._saved["stops"] or self._saved["leaves_epoch"])

    def _steps_in_epoch(self) -> int:
        return math.ceil(self.position.batches / _accumulation(self._trainer.args))

    def _speed(self, proceed: Proceed, split: str, start_time: float, **kwargs: Any) -> Any:
        """The result of a call counts the steps of all its attempts, and so their time too."""
        is_result = split == "train" and "num_steps" in kwargs and self._saved
        return proceed(split, self.began if is_result else start_time, **kwargs)


class _Step(int):
    """The loop derives its place in the data from the step. This one says where it really was."""

    epoch = offset = 0

    def __floordiv__(self, _: int) -> int:
        return self.epoch

    def __mod__(self, _: int) -> int:
        return self.offset


def _accumulation(args: Any) -> int:
    return int(args.gradient_accumulation_steps)


def stateful_callbacks(module: Any, trainer: Any) -> list[Any]:
    callbacks = trainer.callback_handler.callbacks
    return [one for one in callbacks if isinstance(one, module.ExportableState)]
