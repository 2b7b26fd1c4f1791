"""Every change that a worker makes to its libraries. Each waits for the program's import."""

import functools

from trainshed import ray_adapter
from trainshed.launchers import groups, trainers
from trainshed.replicas import patches as torchft_patches
from trainshed.worker import ddp_teardown, first_step, local_run, temporary


@functools.cache
def install() -> None:
    ray_adapter.install()
    torchft_patches.install()
    local_run.install()
    ddp_teardown.install()
    first_step.install()
    temporary.install()
    groups.install()
    trainers.install()
