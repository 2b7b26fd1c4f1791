"""What only a running program shows of its use of the pod's GPUs."""

import functools
import os
import sys
from typing import Any

from trainshed.ipc import steps
from trainshed.launchers import world
from trainshed.protocol import gpus


@functools.cache
def check_training(torch: Any) -> None:
    """At the first step. The pod's check cannot know of a Python that a script brings along."""
    here, make = world.current(), gpus.Grant.of(os.environ).make
    if not (here and make) or gpus.is_check_off(os.environ) or torch.cuda.is_initialized():
        return
    if not (torch.cuda.is_available() or gpus.are_hidden(os.environ)):
        here.refuse(
            f"would train on the CPU: torch {torch.__version__} of {sys.executable} cannot use the"
            f" pod's {make} GPUs. If that is meant, set {gpus.CHECK_VARIABLE} to 0 in env",
            gpus.UNSUPPORTED,
        )
    steps.warn("the job holds GPUs, but its optimizer has taken a step without using any")


def backend_for(asked: str | None, here: world.Place) -> str | None:
    """NCCL does not support MIG, and gloo also reduces tensors that are on a GPU."""
    is_nccl = not asked or "nccl" in asked.lower()
    if not (is_nccl and gpus.Grant.of(os.environ).is_mig) or here.config.job.backend:
        return asked
    steps.warn("the process group uses gloo, since NCCL does not support MIG slices")
    return "gloo"
