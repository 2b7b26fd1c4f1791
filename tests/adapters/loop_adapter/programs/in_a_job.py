"""An undisturbed loop, and then the same one with another interruption in each attempt."""

import os
import signal

import helpers
import loops
import torch.distributed as dist

dist.init_process_group("gloo")
attempt, rank, taken = int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1, dist.get_rank(), []


def at(place, step):
    if place == "forward":
        taken.append(step)
        helpers.put(f"taken-{attempt}-{rank}", taken)
    if (attempt, rank, place, step) in (
        (1, 1, "backward", 3),
        (2, 0, "hook", 4),
        (3, 1, "forward", 8),
    ):
        os.kill(os.getpid(), signal.SIGKILL)
    if (attempt, place, step) == (4, "forward", 9):
        helpers.put(f"training-{rank}")
        helpers.get("draining")


def never(*_):
    assert attempt == 1, "a loop that has ended trains again"


try:
    helpers.put(f"undisturbed-{attempt}-{rank}", loops.train("first", never))
    helpers.put(f"disturbed-{rank}", loops.train("second", at))
finally:
    dist.destroy_process_group()
