"""Runs `trainLoopPerWorker`."""

import functools
import inspect
import os
import sys
from collections.abc import Callable

from trainshed import backends, context, errors
from trainshed.integrations.ray import data
from trainshed.protocol.job import Job
from trainshed.runtime import entry
from trainshed.worker import script


def run(job: Job) -> None:
    assert job.train_loop
    # An empty main module leaves multiprocessing's children nothing of ours to run again.
    script.install_main_module()
    sys.argv = [job.train_loop]
    sys.path.insert(0, os.getcwd())
    # Only here: the runner imports this module for scripts too.
    from trainshed import train_loop
    from trainshed.training import settings

    reference = job.train_loop

    def train() -> object:
        # Only now: a module may expect its backend to be there when it is imported.
        return _bind(entry.load_function(reference), job)()

    shards = data.shards(data.for_job(job), job.datasets_to_split) if job.datasets else None
    train_loop.run(train, backends.config_for(job), settings.RunSettings.from_job(job), shards)


def _bind(function: Callable[..., object], job: Job) -> Callable[[], object]:
    deferred = (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    )
    if any(test(function) for test in deferred):
        raise _invalid(f"cannot run {job.train_loop}: calling it would not run its body")
    signature = inspect.signature(function)
    for args in [(job.train_loop_config or {},), ()]:
        try:
            signature.bind(*args)
        except TypeError:
            continue
        if job.train_loop_config and not args and context.get_context().get_world_rank() == 0:
            note = f"trainshed: {job.train_loop} takes no parameter, so trainLoopConfig is unused"
            print(note, file=sys.stderr)
        return functools.partial(function, *args)
    raise _invalid(f"cannot call {job.train_loop}{signature}: it must take the config or nothing")


def _invalid(summary: str) -> errors.PermanentError:
    return errors.PermanentError("EntrypointInvalid", summary)
