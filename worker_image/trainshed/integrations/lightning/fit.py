"""One call of `Trainer.fit`. Each handler takes, as `proceed`, the method that it stands in for."""

import contextlib
import os
import time
from typing import Any

from trainshed.integrations.lightning import figures, files, memory, places, reported, rescue
from trainshed.integrations.lightning.data import Data
from trainshed.integrations.lightning.loading import KEY, Loading, Proceed
from trainshed.integrations.lightning.model_checkpoint import ModelCheckpoints
from trainshed.integrations.lightning.places import Place
from trainshed.integrations.lightning.reentry import Reentry
from trainshed.ipc import steps
from trainshed.resuming import buckets, random_state
from trainshed.resuming.call import Call
from trainshed.resuming.world import World
from trainshed.runtime import attempt_config

_METRICS_INTERVAL_S = 1.0


class Fit:
    def __init__(self, pl: Any, trainer: Any, model: Any) -> None:
        self.trainer = trainer
        self._pl = pl
        self._checkpoints = ModelCheckpoints(pl, trainer)
        self._data = Data(pl, trainer)
        self.loading = Loading(pl, trainer, model, self._data, self._checkpoints)
        self._depth = 0  # of fit loops: the Tuner's callbacks run their own
        self._is_ready = False  # for the real one
        self._step_before_batch = 0
        self._metrics_due = 0.0
        self._before_validation: dict[str, Any] = {}
        self._addition: dict[str, Any] | None = None  # to the checkpoint that is being saved
        self._is_saved = False  # a resume would repeat nothing that the program could notice
        self._has_ever_stepped = False
        self._buckets: list[int] | None = None
        self._owes_save = False
        self._is_draining = self._is_in_batch = False
        self._rescue: rescue.Rescue | None = None
        self._until_the_end = contextlib.ExitStack()

    def check_sanity(self, proceed: Proceed) -> None:
        self._is_ready = True
        if not self.loading.reentry:
            proceed()

    def run_loop(self, proceed: Proceed) -> None:
        self._depth += 1
        try:
            if self._is_training:
                self._train(proceed)
            else:
                with places.replaced(self._data, is_asleep=False):
                    proceed()
        finally:
            self._depth -= 1

    def set_up_data(self, proceed: Proceed) -> None:
        self._data.set_up(proceed)

    def iterate(self, proceed: Proceed) -> Any:
        return self._data.iterate(proceed) if self._call else proceed()

    def start_loop(self, proceed: Proceed) -> None:
        if self._is_training and (reentry := self.loading.reentry):
            self._restore(reentry, proceed)
            self._guard()
            reentry.finish_epoch()
        else:
            proceed()
            self._guard()

    def before_hook(self, hook: str, args: tuple[Any, ...]) -> None:
        if not (self._rescue and self._is_training):
            return
        if hook == places.BATCH_END and self._is_in_batch and self._has_stepped:
            self._buckets = self._buckets or buckets.order(self.trainer.model)
            self._rescue.mark_step(args[0])
        self._rescue.before_hook(hook)

    def run_batch(self, proceed: Proceed, *args: Any) -> None:
        if not self._is_training:
            return proceed(*args)  # type: ignore[no-any-return]
        self._step_before_batch, self._is_saved = self.trainer.global_step, False
        self._is_in_batch = True
        proceed(*args)
        self._is_in_batch = False
        if self._has_stepped:
            self._has_ever_stepped = True
            steps.note_step(self.trainer.global_step)
        if time.monotonic() >= self._metrics_due:
            self._note_metrics()
        return None

    def end_batch(self, proceed: Proceed, *args: Any) -> None:
        self._mark(rescue.HEARD)
        before = self._before_validation
        proceed(*args)
        if self._before_validation is not before:
            self._mark(rescue.VALIDATED)
        if self._is_training and self._call and self._has_stepped:
            self._is_draining |= self._call.must_stop()
            # An epoch's end comes first, since it may need what only this process holds.
            if (self._is_draining or self._owes_save) and not self.trainer.fit_loop.epoch_loop.done:
                self._pause(self._call, places.BETWEEN_BATCHES)

    def validate(self, proceed: Proceed) -> Any:
        if not self._is_training:
            return proceed()
        self._is_saved = False
        self._note_validation()
        results = proceed()
        self._note_metrics()
        return results

    def end_epoch(self, proceed: Proceed) -> None:
        self._is_saved = False
        proceed()
        if self._is_training:
            self._mark(rescue.EPOCH_ENDED)
            self._note_metrics()
            if self._call and (self._is_draining or (self._owes_save and self._has_stepped)):
                self._pause(self._call, places.BETWEEN_EPOCHS)

    @steps.saving()
    def save_for_program(self, proceed: Proceed, filepath: Any, *args: Any, **kwargs: Any) -> None:
        def save() -> None:
            proceed(filepath, *args, **kwargs)

        weights_only = args[0] if args else kwargs.get("weights_only")
        trainer, call = self.trainer, self._call
        self._is_saved = False
        if weights_only or not (call and self._is_training) or self.loading.reentry:
            return save()
        place = places.find(self._pl, trainer)
        if not places.all_ranks_save(trainer, place):
            return save()
        path = call.world.ask_rank_zero(lambda: os.fspath(filepath))
        is_reported = reported.is_reporter(place.saver)  # `report()` keeps that one
        is_exact = place.name != places.ELSEWHERE and (
            self._has_stepped or self._memory.can_hold_gradients()
        )
        self._owes_save = not is_exact
        with places.replaced(self, _addition=self._gather(call.world, place, path)):
            if not is_reported:
                call.note_saving(path, trainer.global_step)
            save()
        self._checkpoints.note_kept()
        if writer := files.background_writer(trainer):  # only a rank that writes has one
            writer.submit(lambda: steps.note_checkpoint(path) if os.path.exists(path) else None)
        if call.world.all(not writer) and not is_reported:
            call.note_saved(path)
            steps.note_checkpoint(path)
            called = places.count_called(self._pl, trainer, place)
            is_last = place.name in places.HOOKS and not places.program_hears(
                self._pl, trainer, place.name, called
            )
            self._is_saved = is_exact and is_last
        return None

    def add_state(self, proceed: Proceed, *args: Any, **kwargs: Any) -> Any:
        checkpoint = proceed(*args, **kwargs)
        if self._addition:
            checkpoint[KEY] = self._addition
        return checkpoint

    def close(self) -> None:
        self._data.close()
        self.loading.close()

    @property
    def _call(self) -> Call | None:
        return self.loading.call

    @property
    def _is_training(self) -> bool:
        return self._is_ready and self._depth == 1

    @property
    def _has_stepped(self) -> bool:
        """If not, gradients are waiting for a step."""
        return bool(self.trainer.global_step != self._step_before_batch)

    def _train(self, proceed: Proceed) -> None:
        trainer, call, reentry = self.trainer, self._call, self.loading.reentry
        self._memory = memory.Memory(self._pl, trainer)
        if reentry:
            reentry.prepare()
        trainer.fit_loop.setup_data()
        first_step = trainer.global_step
        self._step_before_batch = first_step - (reentry.state["has_stepped"] if reentry else 1)
        self._checkpoints.note_kept()
        steps.begin(first_step, figures.total_steps(trainer), self.loading.resumed_from)
        try:
            if reentry and reentry.place == places.END:
                return self._restore(reentry, proceed)
            if call and not self._drains_by_report():
                call.begin()
            with self._until_the_end:
                proceed()
                if call and (reentry or trainer.global_step != first_step):
                    self._save_end(call)
            self._note_metrics()
        finally:
            steps.end()
            if call:
                call.end()
        return None

    def _save_end(self, call: Call) -> None:
        step = self.trainer.global_step
        self._is_saved &= not places.program_hears(self._pl, self.trainer, "on_train_end")
        # A save of this step may still leave hooks for a resume to repeat.
        if call.wants_last_save(step) or call.has_saved(step):
            self._save(call, places.END)

    def _guard(self) -> None:
        if self._call and self._is_training:
            parts = self._pl, self.trainer, self._data, self._memory
            self._rescue = rescue.Rescue(*parts, self._describe, self.loading.addition)
            self._rescue.begin(self._call, self._until_the_end)

    def _mark(self, stage: int) -> None:
        if self._rescue and self._is_training and self._has_stepped:
            self._rescue.mark(stage)

    def _drains_by_report(self) -> bool:
        """Without a kept directory, only `report()` is sure to reach the next attempt's pods."""
        config = attempt_config.current()
        return not (config and config.kept_dir) and any(
            map(reported.is_reporter, self.trainer.callbacks)
        )

    def _restore(self, reentry: Reentry, start: Proceed) -> None:
        reentry.restore(start, self._memory)
        self._buckets = reentry.state["buckets"]
        self.loading.reentry = None
        self._note_validation()  # it may be within one
        has_reporter = any(map(reported.is_reporter, self.trainer.callbacks))
        is_rescued = self._call and self._call.rescued
        if self.loading.resumed_from and not (has_reporter or is_rescued):  # neither kind lasts
            steps.note_checkpoint(self.loading.resumed_from)
        self._note_metrics()

    def _pause(self, call: Call, place: str) -> None:
        self._save(call, place)
        if self._is_draining:
            self._note_metrics()
            for logger in self.trainer.loggers:
                logger.save()
            self._until_the_end.close()
            call.stop()

    @steps.saving()
    def _save(self, call: Call, place: str) -> None:
        """Save a checkpoint that the program has not asked for, and so must not fail by."""
        trainer, step = self.trainer, self.trainer.global_step
        self._owes_save = False
        if call.world.all(self._is_saved) and call.has_saved(step):
            return
        path = call.own_path(f"step={step}-{place.split()[-1]}.ckpt")
        addition, failure = self._gather(call.world, Place(place), path), None
        call.note_saving(path, step)
        try:
            checkpoint = trainer._checkpoint_connector.dump_checkpoint(False)
            trainer.strategy.save_checkpoint(checkpoint | {KEY: addition}, path)
            if files.background_writer(trainer):
                trainer.strategy.checkpoint_io.teardown()  # it waits, and starts again on demand
        except Exception as error:
            failure = repr(error)
        if failure := next(filter(None, call.world.gather(failure)), None):
            steps.warn(f"trainshed could not save a checkpoint of its Trainer: {failure}")
        else:
            call.note_saved(path)
            steps.note_checkpoint(path)

    def _gather(self, world: World, place: Place, path: str) -> Any:
        """What every rank needs to go on from `place`."""
        if place.name == places.ELSEWHERE:
            return self.loading.addition([])[KEY]
        if not self._buckets and self._has_ever_stepped:
            self._buckets = buckets.order(self.trainer.model)
        state = self._describe(place, path, self._has_stepped)
        if place.name == places.BEFORE_VALIDATION:
            state["random"] = self._before_validation["random"]
        return self.loading.addition(world.gather(memory.pack(state)))[KEY]

    def _describe(self, place: Place, path: str, has_stepped: bool = True) -> dict[str, Any]:
        state: dict[str, Any] = {
            "place": place.name,
            "called": places.count_called(self._pl, self.trainer, place),
            "outputs": memory.portable(place.outputs),
            "has_stepped": has_stepped,
            "random": random_state.capture(),
            "memory": self._memory.capture(not has_stepped and self._memory.can_hold_gradients()),
            "data": self._data.capture(),
            "checkpoints": self._checkpoints.capture(place, path),
            "buckets": self._buckets,
        }
        if self.trainer.validating:
            state["memory"]["modes"] = self._before_validation["modes"]
        return state

    def _note_validation(self) -> None:
        self._before_validation = {"random": random_state.capture(), "modes": self._memory.modes()}

    def _note_metrics(self) -> None:
        figures.note_metrics(self.trainer)
        self._metrics_due = time.monotonic() + _METRICS_INTERVAL_S
