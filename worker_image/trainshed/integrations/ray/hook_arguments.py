"""Gives subclasses of Ray's callbacks the arguments that Ray would. Imported after `ray.train`."""

import copy
import functools
import inspect
from typing import Any

import ray.train
from ray.train.v2._internal.execution import context as ray_context
from ray.train.v2._internal.execution import training_report
from ray.train.v2.api import callback as ray_callback

from trainshed import callbacks, context
from trainshed.integrations.ray import conversions
from trainshed.training import worker_session

# The driver script's trainer, from its `fit` on.
trainer: Any = None


def convert(callback: object, name: str, value: Any) -> Any:
    if not isinstance(callback, ray_callback.RayTrainCallback):
        return value
    if name == "checkpoint":
        return conversions.checkpoint(value)
    if name == "training_report":
        return _training_report(value)
    if name == "run_context":
        made = copy.copy(_run_context())
        vars(made).update(run_id=value.run_id)  # it is frozen
        if trainer is None:
            vars(made).update(train_loop_config=value.train_loop_config)
        return made
    return value


def _training_report(ours: callbacks.TrainingReport) -> Any:
    kind, task = training_report._TrainingReport, ours.validation
    checkpoint = conversions.checkpoint(ours.checkpoint)
    if "validation" not in inspect.signature(kind).parameters:
        return kind(checkpoint, ours.metrics, None)
    if not isinstance(task, bool):
        task = ray.train.ValidationTaskConfig(task.fn_kwargs, task.timeout_s)
    return kind(checkpoint, ours.metrics, task)


@functools.cache
def _run_context() -> Any:
    """The trainer's settings, if there is one, under those that the run really has."""
    settings = worker_session.current().settings
    run = copy.copy(trainer.run_config) if trainer else ray.train.RunConfig()
    run.name = settings.name
    run.storage_path = settings.storage_path
    run.storage_filesystem = settings.storage_filesystem
    run.callbacks = settings.callbacks
    run.checkpoint_config = ray.train.CheckpointConfig(
        settings.num_to_keep, settings.score_attribute, settings.score_order
    )
    scaling = copy.copy(trainer.scaling_config) if trainer else ray.train.ScalingConfig()
    scaling.num_workers = context.get_context().get_world_size()
    return conversions.known_fields(
        ray_context.TrainRunContext,
        run_config=run,
        scaling_config=scaling,
        train_loop_config=trainer and trainer.train_loop_config,
        backend_config=trainer.backend_config if trainer else ray.train.BackendConfig(),
        datasets=trainer.datasets if trainer else {},
        dataset_config=trainer.data_config if trainer else ray.train.DataConfig(),
    )
