"""Hooks in the Trainer's loop: its saves get what a resume needs, and a drain stops it at a step.

A checkpoint is made in one of three phases: after a step, after an epoch's end, or at the call's.
"""

import json
import os
import time
from typing import Any

from trainshed.integrations.transformers import data, loading, reentry, rescue
from trainshed.integrations.transformers.checkpoints import Checkpoints
from trainshed.integrations.transformers.reentry import Proceed
from trainshed.integrations.transformers.scope import Scope
from trainshed.ipc import draining, sigterm
from trainshed.resuming import buckets
from trainshed.resuming.rescue.history import STEPPED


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
        self._scope = scope
        self._reentry = reentry.Reentry(
            self._module, self._trainer, self._saved, bool(self._path), self._catch_up
        )
        self._phase = "step"  # or "epoch", or "left" once the program has stopped for a drain
        self._left_at: dict[str, Any] | None = None
        self._was_judged = False
        self._loss: Any = 0.0  # since the last log
        self._earlier_loss: float = self._saved.get("loss", 0.0)
        self._order: list[int] | None = None
        self._saved_stop: bool = self._saved.get("stops", False)
        self._is_final = self._saved_stop or None  # a stop that the program has asked for
        self._owed: dict[str, Any] | None = self._saved.get("owes")
        self._is_catching_up = False
        self._rescue = rescue.Rescue(
            *(self._module, self._trainer, self._checkpoints),
            describe=self._state_alone,
            own=self._own_state,
            holders=self._holders,
        )
        self._rescue.loss = self._earlier_loss
        self._reentry.hook(scope)
        scope.wrap(
            self._trainer,
            _maybe_log_save_evaluate=self._between_steps,
            _save_checkpoint=self._save_checkpoint,
        )
        scope.wrap(
            self._trainer.callback_handler,
            on_train_begin=self._on_train_begin,
            on_step_end=self._on_step_end,
            on_evaluate=self._on_evaluate,
            on_save=self._on_save,
            on_epoch_end=self._on_epoch_end,
        )

    def _on_train_begin(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        def note_resumed() -> None:
            if self._path:
                self._checkpoints.note_resumed(self._path)

        control = self._reentry.begin(lambda: proceed(*args, **kwargs), note_resumed)
        if not self._has_begun:
            self._has_begun = True
            self._checkpoints.call.begin()
        self._rescue.begin(self._scope)
        return control

    def _catch_up(self) -> bool:
        """Whether a rescued step had something left to do."""
        owed, self._owed = self._owed, None
        if owed:
            self._is_catching_up = True
            place = self._reentry.position.epoch, self._ignore_keys, self._reentry.began
            self._earlier_loss = float(rescue.catch_up(self._trainer, owed, *place))
            self._is_catching_up, self._loss = False, 0.0
        return bool(owed)

    def _on_step_end(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        self._phase, self._reentry.is_mid_step = "step", False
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
        before, control = self._reentry.generators.capture(), proceed(*args, **kwargs)
        after = self._reentry.generators.capture()
        texts = {json.dumps(one, default=lambda tensor: tensor.tolist()) for one in (before, after)}
        if len(texts) > 1 and self._phase != "left":
            self._checkpoints.update_random_state(after)
        return control

    def _on_epoch_end(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        self._reentry.finish_resuming()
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
        self._reentry.position.epoch = kwargs["epoch"] if "epoch" in kwargs else args[3]
        is_step = self._phase == "step" and not self._reentry.is_mid_step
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
        elif not self._reentry.is_mid_step and self._phase != "left" and call.must_stop():
            if not self._has_saved():
                self._checkpoints.save_own(self._state(), self._phase)
            self._rescue.close()
            call.stop()
        if self._phase == "epoch" and not self._stops():
            self._rescue.mark(rescue.EPOCH_ENDED)
            self._reentry.position = data.Position(epoch=self._reentry.position.epoch + 1)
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
        state, epoch = self._trainer.state, self._reentry.position.epoch
        is_last = self._phase == "epoch" and epoch + 1 >= state.num_train_epochs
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
        if self._reentry.is_mid_step and self._phase == "step":
            return None
        trainer, position = self._trainer, self._reentry.position
        random = self._reentry.generators.capture()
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
            "total": self._reentry.total,
            "first_step": self._reentry.first_step,
            "position": vars(position),
            "batch": self._reentry.batch,
            "shift": self._reentry.shift,
            "random": random,
            "order": self._order,
            "callbacks": json.dumps(callbacks),
            "evaluated": list(getattr(trainer, "_eval_dataloaders", ())),
            "loss": float(self._loss) + self._earlier_loss,
            "logged": [trainer._total_loss_scalar, trainer._globalstep_last_logged],
            "seconds": time.time() - self._reentry.began,
        }

    def _state_alone(self) -> dict[str, Any]:
        if self._is_final is None:  # the other ranks cannot be asked
            self._is_final = not draining.is_under_way()
        return self._state() or {}

    def _own_state(self) -> dict[str, Any]:
        position, random = self._reentry.position, self._reentry.generators.capture()
        return {"random": random, "at_epoch": position.at_epoch, "at_fetch": position.at_fetch}

    def _holders(self) -> list[object]:
        return [self, self._reentry, self._reentry.position, *self._stateful_callbacks()]

    def _stateful_callbacks(self) -> list[Any]:
        return reentry.stateful_callbacks(self._module, self._trainer)
