"""Hooks in the Trainer's loop: a drain stops it between two steps, and a resume goes on from there.

A checkpoint is made in one of three phases: after a step, after an epoch's end, or at the call's.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from trainshed.integrations.transformers import data, loading, rescue
from trainshed.integrations.transformers.checkpoints import Checkpoints
from trainshed.integrations.transformers.scope import Scope
from trainshed.ipc import draining, sigterm, steps
from trainshed.resuming import buckets
from trainshed.resuming.generators import Generators
from trainshed.resuming.rescue.history import STEPPED

Proceed = Callable[..., Any]


class Loop:
    def __init__(self, module: Any, trainer: Any, checkpoints: Checkpoints, path: Any) -> None:
        self._module, self._trainer, self._checkpoints = module, trainer, checkpoints
        self._path = path if isinstance(path, str) else None
        self._saved = (self._path and checkpoints.read_state(self._path)) or {}
        self._has_begun = False

    def hook(self, scope: Scope) -> None:
        def run(proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
            with Scope() as inner:  # `auto_find_batch_size` runs the loop again and again
                self._enter(inner)
                self._ignore_keys = kwargs.get("ignore_keys_for_eval")
                return proceed(*args, **kwargs)

        scope.wrap(self._trainer, _inner_training_loop=run)
        if self._path:
            named = self._checkpoints.named
            is_asked = bool(named and os.path.realpath(named) == os.path.realpath(self._path))
            is_own = bool(self._saved) or not named
            loading.hook(self._trainer, scope, is_own=is_own, is_asked=is_asked)

    def _enter(self, scope: Scope) -> None:
        self._scope, self._position = scope, data.Position()
        self._phase = "step"  # or "epoch", or "left" once the program has stopped for a drain
        self._left_at: dict[str, Any] | None = None
        self._is_mid_step = self._is_exhausted = self._was_judged = self._skips_itself = False
        self._is_resuming = bool(self._path)  # until the random state is the checkpoint's
        self._skipping: data.Skipping | None = None
        self._loss: Any = 0.0  # since the last log
        self._earlier_loss: float = self._saved.get("loss", 0.0)
        self._order: list[int] | None = None
        self._saved_stop: bool = self._saved.get("stops", False)
        self._is_final = self._saved_stop or None  # a stop that the program has asked for
        self._began = time.time() - self._saved.get("seconds", 0.0)
        self._owed: dict[str, Any] | None = self._saved.get("owes")
        self._is_catching_up = False
        self._rescue = rescue.Rescue(
            *(self._module, self._trainer, self._checkpoints),
            describe=self._state_alone,
            own=self._own_state,
            holders=lambda: [self, self._position, *self._stateful_callbacks()],
        )
        self._rescue.loss = self._earlier_loss
        scope.wrap(
            self._trainer,
            set_initial_training_values=self._plan,
            _load_callback_state=self._place,
            get_batch_samples=self._fetch,
            _load_rng_state=self._load_random_state,
            _maybe_log_save_evaluate=self._between_steps,
            _save_checkpoint=self._save_checkpoint,
        )
        scope.wrap(
            self._trainer.callback_handler,
            on_train_begin=self._on_train_begin,
            on_epoch_begin=self._on_epoch_begin,
            on_step_end=self._on_step_end,
            on_evaluate=self._on_evaluate,
            on_save=self._on_save,
            on_epoch_end=self._on_epoch_end,
        )
        scope.wrap(self._module, skip_first_batches=self._skip, speed_metrics=self._speed)

    # Resuming

    def _plan(self, proceed: Proceed, args: Any, loader: Any, *rest: Any, **kwargs: Any) -> Any:
        """With another batch per step, the call goes on from the same sample of the same epoch."""
        epochs, per_epoch, *others, total = proceed(args, loader, *rest, **kwargs)
        self._per_epoch = per_epoch if epochs < sys.maxsize else None  # the data has no length
        ranks = 1 if args.accelerator_config.split_batches else args.world_size
        self._batch = [self._trainer._train_batch_size * ranks, _accumulation(args)]
        self._shift = self._saved.get("shift", 0)  # steps beyond those that the position implies
        if self._saved.get("phase") == "end":
            total = self._saved["total"]
        elif self._saved:
            position = self._position = data.Position(**self._saved["position"])
            if self._saved["batch"] != self._batch:
                done = position.batches * self._saved["batch"][0] // math.prod(self._batch)
                position.batches, position.last_fetch = done * _accumulation(args), 0
                self._shift = self._saved["step"] - position.epoch * per_epoch - done
            if self._per_epoch and args.max_steps > 0:
                epochs = math.ceil((total - self._shift) / per_epoch)
            elif self._per_epoch:
                total += self._shift
        self._total = total
        return epochs, per_epoch, *others, total

    def _place(self, proceed: Proceed) -> None:
        """The loop is about to divide the step by an epoch's steps."""
        proceed()
        state, saved = self._trainer.state, self._saved
        step = _Step(state.global_step)
        if saved["phase"] == "end" if saved else step >= self._total:
            state.global_step, step.epoch = step, sys.maxsize
        elif self._trainer.args.ignore_data_skip:
            self._position = data.Position()
        elif saved:
            state.global_step, step.epoch = step, self._position.epoch
            step.offset = min(self._steps_in_epoch(), self._per_epoch or int(step))

    def _on_train_begin(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        trainer = self._trainer
        trainer.state.global_step = int(trainer.state.global_step)
        self._first_step = self._saved.get("first_step", trainer.state.global_step)
        control = proceed(*args, **kwargs)
        self._generators = Generators(trainer.callback_handler.train_dataloader)
        if self._path:
            self._checkpoints.note_resumed(self._path)
        if self._saved:
            self._restore(control)
        if not self._has_begun:
            self._has_begun = True
            self._checkpoints.call.begin()
        self._rescue.begin(self._scope)
        return control

    def _restore(self, control: Any) -> None:
        trainer, saved = self._trainer, self._saved
        control.should_log = control.should_evaluate = control.should_save = False
        trainer._initial_global_step = self._first_step
        trainer._total_loss_scalar, trainer._globalstep_last_logged = saved["logged"]
        stored = json.loads(saved["callbacks"])
        for callback in self._stateful_callbacks():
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
            trainer._total_loss_scalar += self._earlier_loss
            self._hide_best()
            self._finish_resuming()
        elif self._position.epoch or self._has_nothing_left():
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
        position = self._position
        if self._is_resuming and self._saved.get("phase") == "epoch":
            self._finish_resuming()
        elif self._is_resuming and position.at_epoch:
            self._generators.restore(position.at_epoch)
        position.at_epoch, self._is_exhausted = self._generators.capture(), False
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
            self._position.batches = num_batches
        if not self._has_nothing_left():
            self._skipping = data.Skipping(dataloader, self._position, self._generators)
        return dataloader

    def _load_random_state(self, proceed: Proceed, *args: Any, **kwargs: Any) -> None:
        """The saved state comes back in its own time, but a subclass may load more than that."""
        before = self._generators.capture()
        proceed(*args, **kwargs)
        if self._saved and not self._skips_itself:
            self._generators.restore(before)
        elif not self._position.batches:
            self._position.at_epoch = self._generators.capture()

    def _fetch(self, proceed: Proceed, batches: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        position, is_first = self._position, self._is_resuming or not self._position.batches
        if self._is_resuming and self._has_nothing_left():
            return [], None
        if self._skipping:
            self._skipping.finish(batches)
        elif self._is_resuming and position.batches:
            self._is_resuming, self._skips_itself = False, True
            steps.warn("the Trainer skips batches in its own way, so its resume may not be exact")
        self._finish_resuming()
        control = self._trainer.control
        if self._catch_up() and (control.should_training_stop or control.should_epoch_stop):
            return [], None
        if self._is_exhausted:  # the loop asks once for every step that is left
            return proceed(batches, *args, **kwargs)
        before, fetched = self._generators.capture(), proceed(batches, *args, **kwargs)
        if count := len(fetched[0]):
            position.batches += count
            position.last_fetch, position.at_fetch, self._is_mid_step = count, before, True
        self._is_exhausted = not count
        if is_first:
            self._generators.find()
        return fetched

    def _finish_resuming(self) -> None:
        if self._is_resuming and self._saved:
            self._generators.restore(self._saved["random"])
        self._is_resuming, self._skipping = False, None

    def _catch_up(self) -> bool:
        """Whether a rescued step had something left to do."""
        owed, self._owed = self._owed, None
        if owed:
            self._is_catching_up = True
            place = self._position.epoch, self._ignore_keys, self._began
            self._earlier_loss = float(rescue.catch_up(self._trainer, owed, *place))
            self._is_catching_up, self._loss = False, 0.0
        return bool(owed)

    def _has_nothing_left(self) -> bool:
        """Whether the checkpoint's step was its epoch's last, whose end is still to come."""
        if self._saved.get("phase") != "step":
            return False
        is_full = self._per_epoch and self._steps_in_epoch() >= self._per_epoch
        return bool(is_full or self._saved["stops"] or self._saved["leaves_epoch"])

    def _steps_in_epoch(self) -> int:
        return math.ceil(self._position.batches / _accumulation(self._trainer.args))

    def _speed(self, proceed: Proceed, split: str, start_time: float, **kwargs: Any) -> Any:
        """The result of a call counts the steps of all its attempts, and so their time too."""
        is_result = split == "train" and "num_steps" in kwargs and self._saved
        return proceed(split, self._began if is_result else start_time, **kwargs)

    # Saving

    def _on_step_end(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        self._phase, self._is_mid_step = "step", False
        if not self._is_catching_up:
            self._order = self._order or buckets.order(self._trainer.model_wrapped)
            self._rescue.mark(STEPPED)
        return proceed(*args, **kwargs)

    def _on_evaluate(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        stopped = self._trainer.control.should_training_stop
        control = proceed(*args, **kwargs)
        self._was_judged |= control.should_training_stop and not stopped
        return control

    def _on_save(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        """It comes after the save, and may draw random numbers, as for samples of the model."""
        before, control = self._generators.capture(), proceed(*args, **kwargs)
        after = self._generators.capture()
        texts = {json.dumps(one, default=lambda tensor: tensor.tolist()) for one in (before, after)}
        if len(texts) > 1 and self._phase != "left":
            self._checkpoints.update_random_state(after)
        return control

    def _on_epoch_end(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        self._finish_resuming()
        self._catch_up()
        control = self._trainer.control
        if control.should_training_stop and not self._stops():
            # Where the program has left off for a drain is not where its epoch ends.
            self._left_at = self._state()
            if not self._checkpoints.has_this_step():
                self._checkpoints.save_own(self._left_at, "step")
            self._phase = "left"
        else:
            self._phase = "epoch"
        return proceed(*args, **kwargs)

    def _between_steps(self, proceed: Proceed, loss: Any, *args: Any, **kwargs: Any) -> Any:
        """Logs, evaluates and saves: after each step, and once more after each epoch."""
        call = self._checkpoints.call
        if self._earlier_loss:
            loss += self._earlier_loss
        self._loss, self._earlier_loss = loss, 0.0
        self._position.epoch = kwargs["epoch"] if "epoch" in kwargs else args[3]
        is_step = self._phase == "step" and not self._is_mid_step
        has_duties = rescue.has_duties(self._trainer.control)
        if is_step:
            self._rescue.note_log(args[0] if args else None, kwargs.get("learning_rate"))
            self._rescue.loss = loss.clone()
            self._rescue.mark(rescue.HEARD)
        result = proceed(loss, *args, **kwargs)
        if has_duties:
            self._rescue.loss = loss.clone()
        if is_step and has_duties:
            self._rescue.mark(rescue.FOLLOWED_UP)
        if self._phase == "epoch" and self._stops():
            self._end()
        elif not self._is_mid_step and self._phase != "left" and call.must_stop():
            if not self._has_saved():
                self._checkpoints.save_own(self._state(), self._phase)
            self._rescue.close()
            call.stop()
        if self._phase == "epoch" and not self._stops():
            self._rescue.mark(rescue.EPOCH_ENDED)
            self._position = data.Position(epoch=self._position.epoch + 1)
        return result

    def _end(self) -> None:
        """Saves, so that a restart in whatever follows the call repeats none of it."""
        args, has_best = self._trainer.args, self._trainer.state.best_model_checkpoint
        if has_best and args.load_best_model_at_end:
            self._scope.wrap(self._trainer, _load_best_model=self._load_and_save(self._state()))
        elif (has_best and args.save_total_limit == 1) or self._wants_last_save():
            self._checkpoints.save_own(self._state(), "end")

    def _load_and_save(self, state: dict[str, Any] | None) -> Proceed:
        """A later call may overwrite the best checkpoint, so its weights are the ones to keep."""
        history = list(self._trainer.state.log_history)  # without the call's result

        def load(proceed: Proceed) -> None:
            proceed()
            with Scope() as scope:
                scope.set(self._trainer.state, log_history=history)
                self._checkpoints.save_own(state, "end")

        return load

    def _save_checkpoint(self, _: Proceed, *args: Any, **kwargs: Any) -> None:
        self._checkpoints.save(self._state(), self._phase, *args, **kwargs)

    def _has_saved(self) -> bool:
        return self._checkpoints.has_this_step() and self._saved_stop == self._stops()

    def _wants_last_save(self) -> bool:
        call, step = self._checkpoints.call, self._trainer.state.global_step
        # A save of this step may have lost files, or not know that it is the last.
        return call.wants_last_save(step) or (call.has_saved(step) and not self._has_saved())

    def _stops(self) -> bool:
        """Whether the call is at its end for good. It is not if it stops because of a drain."""
        state = self._trainer.state
        is_last = self._phase == "epoch" and self._position.epoch + 1 >= state.num_train_epochs
        if is_last or state.global_step >= state.max_steps:
            return True
        if not self._trainer.control.should_training_stop:
            return False
        if self._is_final is None:
            is_signalled = draining.is_under_way() and sigterm.handler_owner() == "program"
            is_told = (draining.was_told() or is_signalled) and not self._was_judged
            self._is_final = self._checkpoints.call.world.all(not is_told)
        return self._is_final

    def _state(self) -> dict[str, Any] | None:
        """What Transformers' own checkpoint lacks."""
        if self._phase == "left":
            return self._left_at
        if self._is_mid_step and self._phase == "step":
            return None
        trainer, position, random = self._trainer, self._position, self._generators.capture()
        stops = self._saved_stop = self._stops()
        if self._phase == "epoch":
            position = data.Position(epoch=position.epoch + 1)
        self._order = self._order or buckets.order(trainer.model_wrapped)
        callbacks: dict[str, list[Any]] = {}
        for callback in self._stateful_callbacks():
            attributes = callback.state().get("attributes", {})
            callbacks.setdefault(type(callback).__name__, []).append(attributes)
        return {
            "phase": "end" if stops and self._phase == "epoch" else self._phase,
            "stops": stops,
            "leaves_epoch": bool(trainer.control.should_epoch_stop),
            "step": trainer.state.global_step,
            "total": self._total,
            "first_step": self._first_step,
            "position": vars(position),
            "batch": self._batch,
            "shift": self._shift,
            "random": random,
            "order": self._order,
            "callbacks": json.dumps(callbacks),
            "evaluated": list(getattr(trainer, "_eval_dataloaders", ())),
            "loss": float(self._loss) + self._earlier_loss,
            "logged": [trainer._total_loss_scalar, trainer._globalstep_last_logged],
            "seconds": time.time() - self._began,
        }

    def _state_alone(self) -> dict[str, Any]:
        if self._is_final is None:  # the other ranks cannot be asked
            self._is_final = not draining.is_under_way()
        return self._state() or {}

    def _own_state(self) -> dict[str, Any]:
        position, random = self._position, self._generators.capture()
        return {"random": random, "at_epoch": position.at_epoch, "at_fetch": position.at_fetch}

    def _stateful_callbacks(self) -> list[Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return [one for one in callbacks if isinstance(one, self._module.ExportableState)]


class _Step(int):
    """The loop derives its place in the data from the step. This one says where it really was."""

    epoch = offset = 0

    def __floordiv__(self, _: int) -> int:
        return self.epoch

    def __mod__(self, _: int) -> int:
        return self.offset


def _accumulation(args: Any) -> int:
    return int(args.gradient_accumulation_steps)
