"""Whether a `fit()` is one that can be resumed, and what tells it from the program's others."""

import os
import re
from typing import Any

import torch

from trainshed.integrations.lightning import files
from trainshed.ipc import steps
from trainshed.launchers import world
from trainshed.resuming import details
from trainshed.resuming.call import Call
from trainshed.runtime import attempt_config

_LOGGER_NAMES = ("_name", "_run_name", "_experiment_name", "_version", "_root_dir", "_save_dir")


def is_the_jobs_training(trainer: Any) -> bool:
    """Replica groups heal from each other, and workers that train alone would share one record."""
    here = world.current()
    if not here or here.config.assignment.replica or trainer.fast_dev_run:
        return False
    has_group = trainer.world_size == 1 or torch.distributed.is_initialized()
    if has_group and (here.is_workstation or trainer.world_size >= here.workers):
        return True
    steps.warn("its Trainers share no process group, so trainshed neither saves nor resumes them")
    return False


def shape(trainer: Any, model: Any) -> object:
    is_sharded = trainer.strategy.restore_checkpoint_after_setup  # by the size of the world
    parameters = [
        (name, None if torch.nn.parameter.is_lazy(value) else tuple(value.shape))
        for name, value in ([] if is_sharded else model.named_parameters())
    ]
    names = type(model).__qualname__, type(trainer.datamodule).__qualname__
    return names, parameters, trainer.max_epochs, trainer.max_steps


def more(trainer: Any, model: Any) -> object:
    """What else tells folds and trials apart, and may not be the same in each attempt."""
    # A logger's properties may ask its server, and a version that is a number counts up by itself.
    loggers = [
        [value for name in _LOGGER_NAMES if isinstance(value := getattr(logger, name, None), str)]
        for logger in trainer.loggers
    ]
    attributes = getattr(trainer.datamodule, "__dict__", {})
    plain = {name: one for name, one in attributes.items() if isinstance(one, int | float | str)}
    chosen = [model.hparams, getattr(trainer.datamodule, "hparams", None), plain]
    loaders = trainer.fit_loop._data_source.instance
    is_at_hand = loaders is not model and loaders is not trainer.datamodule
    return loggers, details.of_settings(chosen), is_at_hand and details.of_data(loaders)


def name(call: Call, shape: object) -> str:
    """Of the call, in its checkpoints. Any other call resumes from those as Lightning does."""
    config = attempt_config.current()
    base = os.path.realpath((config and config.kept_dir) or "/")
    return details.digest([os.path.relpath(call.own_path(""), base), shape])


def settings(trainer: Any, model: Any) -> str:
    """What a search draws at random, and a program may also scale by the size of its world."""
    drawn = sorted((str(key), v) for key, v in model.hparams.items() if isinstance(v, float))
    return f"trainshed settings {trainer.world_size} {details.digest(drawn)}"


def is_another_trial(call: Call, path: str, settings: str) -> bool:
    """Whether a restarted search has drawn other hyperparameters than `path` was trained with."""
    prefix = settings.rpartition(" ")[0]
    found = re.search(f"{prefix} [0-9a-f]{{16}}".encode(), files.read_pickle(path))
    if not found or found[0].decode() == settings:
        return False
    is_search = len(os.listdir(os.path.dirname(call.own_path("")))) > 1
    outcome = "it starts anew" if is_search else "its optimizer goes on with the old ones"
    steps.warn(f"a restarted fit() has other hyperparameters than before, and {outcome}")
    return is_search
