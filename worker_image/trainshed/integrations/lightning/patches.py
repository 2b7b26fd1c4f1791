"""Hands the methods of Lightning's loops to the `Fit` that is under way.

The classes are patched, and no callback is added: the program's Trainer holds nothing of ours, so
it lists, pickles and saves what it would without us.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from trainshed.integrations.lightning import figures, files
from trainshed.integrations.lightning.fit import Fit
from trainshed.integrations.lightning.loading import Loading
from trainshed.resuming import hooks

OLDEST = NEWEST = "2.6"

_CONNECTOR = "trainer.connectors.checkpoint_connector._CheckpointConnector"
_FIT_LOOP = "loops.fit_loop._FitLoop"
_EPOCH_LOOP = "loops.training_epoch_loop._TrainingEpochLoop"
_CHECKPOINT = "callbacks.ModelCheckpoint"
_LOADING_HANDLERS: dict[str, Callable[..., Any]] = {
    f"{_CONNECTOR}._restore_modules_and_callbacks": Loading.load,
    f"{_CONNECTOR}.restore_callbacks": Loading.take_state,
    f"{_CONNECTOR}.restore": Loading.restore_for_tuner,
}
_HANDLERS: dict[str, Callable[..., Any]] = {
    "Trainer.save_checkpoint": Fit.save_for_program,
    "Trainer._run_sanity_check": Fit.check_sanity,
    f"{_CONNECTOR}.dump_checkpoint": Fit.add_state,
    f"{_FIT_LOOP}.run": Fit.run_loop,
    f"{_FIT_LOOP}.setup_data": Fit.set_up_data,
    f"{_FIT_LOOP}.on_run_start": Fit.start_loop,
    f"{_FIT_LOOP}.on_advance_end": Fit.end_epoch,
    f"{_EPOCH_LOOP}.advance": Fit.run_batch,
    f"{_EPOCH_LOOP}.on_advance_end": Fit.end_batch,
    "loops.evaluation_loop._EvaluationLoop.run": Fit.validate,
}
_PACKAGE_NEEDS = (
    *_LOADING_HANDLERS,
    *_HANDLERS,
    f"{_FIT_LOOP}.skip",
    "trainer.connectors.logger_connector.logger_connector._LoggerConnector.log_metrics",
    "loops.fit_loop._set_sampler_epoch",
    "trainer.call._call_callback_hooks(trainer, hook_name)",
    "trainer.call._call_lightning_module_hook(trainer, hook_name, pl_module)",
    "trainer.connectors.logger_connector.result._ResultMetric(metadata, is_tensor)",
    "trainer.connectors.logger_connector.result._Sync(fn, _should, rank_zero_only)",
    "utilities.combined_loader.CombinedLoader.flattened",
    f"{_CHECKPOINT}._get_metric_interpolated_filepath_name(del_filepath)",
    f"{_CHECKPOINT}._monitor_candidates",
    f"{_CHECKPOINT}._save_last_checkpoint",
    f"{_CHECKPOINT}._should_remove_checkpoint(trainer)",
    "plugins.io.AsyncCheckpointIO.teardown",
)
_TRAINER_NEEDS = (
    "_checkpoint_connector._loaded_checkpoint",
    "_logger_connector._callback_metrics",
    "_logger_connector._logged_metrics",
    "_logger_connector._current_fx",
    "_logger_connector._first_loop_iter",
    "fit_loop._combined_loader",
    "fit_loop._data_fetcher",
    "fit_loop._data_source.instance",
    "fit_loop._last_train_dl_reload_epoch",
    "fit_loop.on_iteration_done",
    "fit_loop.epoch_loop._num_ready_batches_reached",
    "fit_loop.epoch_loop._results",
    "fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.zero_grad",
    "fit_loop.epoch_loop.manual_optimization.optim_step_progress",
    "fit_loop.epoch_loop.scheduler_progress",
    "fit_loop.epoch_loop._skip_next_val",
    "fit_loop.epoch_loop.val_loop._last_val_dl_reload_epoch",
    "fit_loop.epoch_loop.val_loop._on_evaluation_end",
    "fit_loop.epoch_loop.val_loop._on_evaluation_model_eval",
    "fit_loop.epoch_loop.val_loop._on_evaluation_model_train",
)

_current: Fit | None = None


def run(pl: Any, trainer: Any, model: Any, proceed: Callable[[], Any]) -> Any:
    """`pl` is the package. Neither the Tuner's fits nor a fit within another are calls."""
    global _current
    is_tuning = any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)
    if _current or is_tuning or not _fits(pl, trainer):
        return proceed()
    figures.record_logged(pl)
    if trainer.state.fn != "fit":
        results = proceed()
        figures.note_metrics(trainer)
        return results
    _patch(pl)
    _current = fit = Fit(pl, trainer, model)
    try:
        return proceed()
    finally:
        _current = None
        fit.close()


def _fits(pl: Any, trainer: Any) -> bool:
    hooks.check_version("Lightning", pl.__version__, OLDEST, NEWEST)
    lost = "trainshed neither saves nor resumes its training, and shows none of its metrics"
    return hooks.fit("Lightning", pl, *_PACKAGE_NEEDS, otherwise=lost) and hooks.fit(
        "Lightning", trainer, *_TRAINER_NEEDS, otherwise=lost
    )


@functools.cache
def _patch(pl: Any) -> None:
    def wrap(path: str, handler: Callable[..., Any], is_ours: Callable[..., bool]) -> None:
        class_path, _, name = path.rpartition(".")
        owner = operator.attrgetter(class_path)(pl)
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            if _current and is_ours(self, _current.trainer):
                return handler(_current, functools.partial(original, self), *args, **kwargs)
            return original(self, *args, **kwargs)

        setattr(owner, name, method)

    def of_loading(handler: Callable[..., Any]) -> Callable[..., Any]:
        return lambda fit, *args, **kwargs: handler(fit.loading, *args, **kwargs)

    loading = {path: of_loading(handler) for path, handler in _LOADING_HANDLERS.items()}
    for path, handler in (loading | _HANDLERS).items():
        wrap(path, handler, lambda part, trainer: getattr(part, "trainer", part) is trainer)
    wrap(
        "utilities.combined_loader.CombinedLoader.__iter__",
        Fit.iterate,
        lambda loader, trainer: loader is trainer.fit_loop._combined_loader,
    )
    wrap(
        f"{_CHECKPOINT}._should_remove_checkpoint",
        of_loading(Loading.may_remove),
        lambda callback, trainer: callback in trainer.callbacks,
    )
    call_hooks = pl.trainer.call._call_callback_hooks

    @functools.wraps(call_hooks)
    def tell_and_call(trainer: Any, hook_name: str, *args: Any, **kwargs: Any) -> Any:
        if _current and trainer is _current.trainer:
            _current.before_hook(hook_name, args)
        return call_hooks(trainer, hook_name, *args, **kwargs)

    pl.trainer.call._call_callback_hooks = tell_and_call
    loop = pl.loops.fit_loop._FitLoop
    skips = loop.skip.fget
    # A call that has taken its last step may still owe a validation, or the end of its epoch.
    loop.skip = property(lambda self: not (_current and _current.loading.reentry) and skips(self))
    files.patch(pl)
