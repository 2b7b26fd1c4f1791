"""Every change that a worker makes to its libraries. Each waits for the program's import."""

import functools

from trainshed.integrations import lightning, ray, rich, tempfile, transformers
from trainshed.integrations.accelerate import patches as accelerate
from trainshed.integrations.torch import (
    ddp_teardown,
    exchanges,
    loopback_store,
    optimizer,
    process_group,
    saves,
    store_wait,
)
from trainshed.integrations.torchft import patches as torchft
from trainshed.ipc import output, pace


@functools.cache
def install() -> None:
    output.watch()
    ray.install()
    torchft.install()
    loopback_store.install()
    store_wait.install()
    ddp_teardown.install()
    optimizer.install()
    pace.install()
    saves.install()
    tempfile.install()
    rich.install()
    exchanges.install()
    process_group.install()
    accelerate.install()
    lightning.install()
    transformers.install()
