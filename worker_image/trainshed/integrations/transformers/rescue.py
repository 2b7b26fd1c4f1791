"""The Trainer's side of `resuming.rescue`: its marks, and what a resume from one still owes."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch

from trainshed.integrations.transformers.checkpoints import Checkpoints
from trainshed.integrations.transformers.scope import Scope
from trainshed.resuming.rescue import guard
from trainshed.resuming.rescue.history import STEPPED

# After `on_step_end`, after the step's log, evaluation and save, and after those of the epoch.
HEARD, FOLLOWED_UP, EPOCH_ENDED = range(STEPPED + 1, STEPPED + 4)

_DUTIES = ("should_log", "should_evaluate", "should_save")


class Rescue:
    """`describe` gives the state that a checkpoint gains, and `own` this rank's part of that."""

    def __init__(
        self,
        module: Any,
        trainer: Any,
        checkpoints: Checkpoints,
        describe: Callable[[], dict[str, Any]],
        own: Callable[[], dict[str, Any]],
        holders: Callable[[], list[object]],
    ) -> None:
        self.loss: Any = 0.0  # since the last log, with that of a backward pass under way
        self._trainer, self._checkpoints = trainer, checkpoints
        self._describe, self._own, self._holders = describe, own, holders
        self._guard: guard.Guard | None = None
        self._logged: dict[int, dict[str, Any]] = {}  # what the latest step's log is given
        # A subclass may save what its callbacks change, and they must not do so twice.
        self._can_repeat_hooks = type(trainer)._save_checkpoint is module.Trainer._save_checkpoint

    def begin(self, scope: Scope) -> None:
        trainer, call = self._trainer, self._checkpoints.call
        optimizers = [getattr(trainer.optimizer, "optimizer", trainer.optimizer)]
        if guard.is_possible(call, trainer.model_wrapped, optimizers):
            scope.wrap(trainer.accelerator, backward=self._note_loss)
            made = guard.Guard(call, trainer.model_wrapped, optimizers, self)
            self._guard = scope.enter_context(made)

    def close(self) -> None:
        if self._guard:
            self._guard.close()

    def mark(self, stage: int) -> None:
        if self._guard:
            self._guard.mark(stage)
            if stage == STEPPED and not self._can_repeat_hooks:
                self._guard.spoil()

    def note_log(self, grad_norm: Any, learning_rate: Any) -> None:
        values = {"grad_norm": grad_norm, "learning_rate": learning_rate}
        self._logged = {self._trainer.state.global_step: values}

    def own_state(self, stage: int) -> dict[str, Any]:
        return self._own() | {"loss": self.loss}

    def holders(self) -> Iterable[object]:
        trainer = self._trainer
        scheduler = getattr(trainer.lr_scheduler, "scheduler", trainer.lr_scheduler)
        return [trainer, trainer.state, trainer.control, scheduler, *self._holders()]

    def write(self, directory: str, stage: int, ranks: list[dict[str, Any]]) -> tuple[str, int]:
        trainer, shared = self._trainer, self._describe()
        if stage == STEPPED or (stage == HEARD and has_duties(trainer.control)):
            logged = self._logged.get(trainer.state.global_step, {})
            shared["owes"] = {
                "hooks": stage == STEPPED,
                "duties": {name: bool(getattr(trainer.control, name)) for name in _DUTIES},
                "logged": {name: float(one) for name, one in logged.items() if one is not None},
            }
        states = []
        for own in ranks:
            places = {} if stage == EPOCH_ENDED else {n: own[n] for n in ("at_epoch", "at_fetch")}
            loss, position = float(torch.as_tensor(own["loss"]).mean()), shared["position"] | places
            states.append(shared | {"random": own["random"], "loss": loss, "position": position})
        with Scope() as scope:
            as_rank_zero = copy.copy(trainer.args.distributed_state)
            as_rank_zero.process_index = as_rank_zero.local_process_index = 0
            scope.set(trainer.args, distributed_state=as_rank_zero)
            scope.set(trainer, store_flos=lambda: None)
            trainer.state.total_flos += trainer.current_flos * len(ranks)
            return self._checkpoints.write_alone(directory, states), trainer.state.global_step

    def _note_loss(self, proceed: Callable[..., Any], loss: Any, *args: Any, **kwargs: Any) -> Any:
        self.loss = self.loss + loss.detach()
        return proceed(loss, *args, **kwargs)


def has_duties(control: Any) -> bool:
    return bool(control.should_log or control.should_evaluate or control.should_save)


def catch_up(trainer: Any, owed: dict[str, Any], epoch: int, ignore_keys: Any, began: float) -> Any:
    """Do what was left of the rescued step. Returns the loss that has not been logged."""
    args, loss, logged = trainer.args, torch.tensor(0.0, device=trainer.args.device), owed["logged"]
    vars(trainer.control).update(owed["duties"])
    if owed["hooks"]:
        trainer.control = trainer.callback_handler.on_step_end(args, trainer.state, trainer.control)
    trainer._maybe_log_save_evaluate(
        *(loss, logged.get("grad_norm"), trainer.model_wrapped, None, epoch, ignore_keys, began),
        learning_rate=logged.get("learning_rate"),
    )
    return loss
