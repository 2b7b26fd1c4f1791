"""`trainer.fit()` in a driver script that every rank runs.

On Ray one process runs the script and others train. Here each rank trains inside its own `fit`, and
rank 0 then plays the driver. The others leave by `os._exit`: an exception would run the script's
`except` and `finally` blocks, which are the driver's, and may delete or publish the run's files.
"""

import contextlib
import dataclasses
import functools
import inspect
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from ray.train._internal import utils

from trainshed import context, errors, train_loop
from trainshed.integrations.ray import (
    conversions,
    data,
    hook_arguments,
    refusals,
    script_backend,
    script_settings,
)
from trainshed.ipc import channel, control, packets
from trainshed.launchers import world
from trainshed.runtime import attempt_config, failures
from trainshed.training import session

# Libraries that see these act otherwise than under Ray Train.
_TORCHRUN_PREFIXES = (
    "TORCHELASTIC_",
    "PET_",
    "ROLE_NAME",
    "ROLE_RANK",
    "ROLE_WORLD_SIZE",
    "GROUP_RANK",
)
# Libraries that see these after `fit` would wait for ranks that have gone.
_RANK_VARIABLES = (
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT", "TF_CONFIG"),
)


def fit(trainer: Any) -> Any:
    try:
        outcome = _train(trainer)
        if context.get_context().get_world_rank() != 0:
            data.leave_cluster()
            _exit(0)
        for name in _RANK_VARIABLES:
            os.environ.pop(name, None)
        return conversions.result(outcome)
    except BaseException as error:
        # Retries are the operator's, so no `except` of the script's may hide this.
        _fail(error)


def _train(trainer: Any) -> session.Outcome:
    config = attempt_config.current()
    assert config, "Ray is patched only in a job"
    if not config.job.command:
        raise refusals.unsupported(
            "a trainer's fit() under trainLoopPerWorker",
            "name the training function there, or run the whole script as the command",
        )
    if hook_arguments.trainer:
        raise refusals.unsupported(
            "a second fit() in one script",
            "the other ranks have exited; make one TrainJob for each",
        )
    if control.at_end:  # the script has a session of its own
        raise refusals.unsupported(
            "report() or get_checkpoint() before fit()", "call them in the training function"
        )
    refusals.note_if_untested()
    hook_arguments.trainer = trainer
    for name in [name for name in os.environ if name.startswith(_TORCHRUN_PREFIXES)]:
        del os.environ[name]
    os.environ[world.SWITCH_VARIABLE] = "0"  # the trainer's backend decides what group there is
    function = _bind(trainer.train_loop_per_worker, trainer.train_loop_config)
    settings = script_settings.settings_for(trainer, config.job)

    def train() -> object:
        with (
            script_settings.shards(trainer, config.job),
            script_backend.own_context(trainer.backend_config),
        ):
            return function()

    backend_config = script_backend.config_for(trainer, config.job)
    return train_loop.run(train, backend_config, settings)


def _bind(function: Callable[..., object], config: dict[str, Any] | None) -> Callable[[], object]:
    required = utils.count_required_parameters(function)
    if required > 1:
        raise errors.PermanentError(
            "EntrypointInvalid",
            f"cannot call train_loop_per_worker{inspect.signature(function)}: "
            "it must take the config or nothing",
        )
    if required:
        return functools.partial(function, config or {})
    if config:
        # Ray would drop the config of `def train(config=None)`.
        with contextlib.suppress(TypeError):
            inspect.signature(function).bind(config)
            return functools.partial(function, config)
        refusals.note("train_loop_per_worker takes no parameter, so train_loop_config is unused")
    return function


def _fail(error: BaseException) -> NoReturn:
    failure = failures.from_exception(error, context.get_context().get_replica_rank(), time.time())
    if failure is None:  # a process that the function forked has come to its end
        _exit(0)
    try:
        if failure.detail:
            traceback.print_exception(type(error), error, failures.user_frames(error.__traceback__))
        print(f"trainshed: this worker {failure.summary}", file=sys.stderr, flush=True)
        channel.send(packets.Kind.FAILURE, dataclasses.asdict(failure))
    finally:
        _exit(1)


def _exit(code: int) -> NoReturn:
    try:
        logging.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
