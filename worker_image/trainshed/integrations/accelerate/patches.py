"""Holds Accelerate, and so Transformers, to the job's world.

It would train alone, as a copy in every worker, where it sees no reason to do otherwise. A worker
may well predict or evaluate alone, so nothing is refused before it trains.
"""

import functools
import os
import sys
from typing import Any

from trainshed.launchers import world
from trainshed.runtime import import_hooks


def install() -> None:
    import_hooks.after_import(
        {"accelerate.state": _patch_state, "accelerate.accelerator": _patch_accelerator}
    )


def _patch_state(module: Any) -> None:
    choose = getattr(getattr(module, "PartialState", None), "_prepare_backend", None)
    if not choose:
        return

    @functools.wraps(choose)
    def prepare_backend(state: Any, cpu: bool = False, *args: Any, **kwargs: Any) -> Any:
        chosen, here = choose(state, cpu, *args, **kwargs), world.guarded()
        if not here:
            return chosen
        if not {"RANK", "LOCAL_RANK"} & os.environ.keys():
            # It would wait as rank 0 of WORLD_SIZE for ranks that nothing starts.
            is_waiting = here.is_per_pod and chosen[1] == "MULTI_CPU" and chosen[0] != "mpi"
            return (None, module.DistributedType.NO) if is_waiting else chosen
        # With no accelerator, it forms a group only if it is told to use the CPU.
        is_alone = chosen[1] == "NO" and os.environ.get("WORLD_SIZE", "1") != "1"
        # A Ray script gets its group at `fit()`, and must have none before.
        is_early = here.config.job.command and "ray.train.torch" in sys.modules
        return choose(state, True, *args, **kwargs) if is_alone and not is_early else chosen

    module.PartialState._prepare_backend = prepare_backend


def _patch_accelerator(module: Any) -> None:
    prepare = module.Accelerator.prepare_optimizer

    @functools.wraps(prepare)
    def prepare_optimizer(accelerator: Any, *args: Any, **kwargs: Any) -> Any:
        here = world.current()
        if here and here.is_per_pod:
            remedy = "Remove launch: PerPod, or start the program with accelerate launch"
        else:
            remedy = "Leave RANK, LOCAL_RANK and WORLD_SIZE as the job sets them"
        world.check_world("Trainer or Accelerator", accelerator.num_processes, remedy)
        return prepare(accelerator, *args, **kwargs)

    module.Accelerator.prepare_optimizer = prepare_optimizer
