"""What the workloads share. They write under $RUN_DIR: steps.log, with a line per rank and step,
and at the end weights.sha, a hash of the weights that no restart may change.

A workload ends at step $STEPS, or at the step that the file `last-step` there comes to name. It
takes the steps before the one that the file `rush-until` names as fast as it can.
"""

import hashlib
import os
import time
from pathlib import Path

RUN_DIR = Path(os.environ["RUN_DIR"])
CHECKPOINT_EVERY = int(os.environ.get("CHECKPOINT_EVERY", 10))

_PROCESS = f"{os.stat('/proc/self/ns/pid').st_ino} {os.getpid()} {time.time_ns()}"


def step_seconds(default):
    return float(os.environ.get("STEP_SECONDS", default))


def stepped(rank, step, not_before):
    """`not_before` is None if this process has not trained the step: after a rescue, a framework's
    hooks for the last step may run again."""
    is_trained = not_before is not None
    if is_trained and step >= _named_step("rush-until", 0):
        time.sleep(max(0, not_before - time.monotonic()))  # stands in for GPU time
    with open(RUN_DIR / "steps.log", "a") as log:
        log.write(f"{time.time():.4f} {_PROCESS} {rank} {step} {is_trained:d}\n")


def last_step():
    return _named_step("last-step", int(os.environ.get("STEPS", 10**9)))


def _named_step(file, default):
    try:
        return int((RUN_DIR / file).read_text())
    except (FileNotFoundError, ValueError):
        return default


def finished(rank, model):
    if rank == 0:
        weights = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
        (RUN_DIR / "weights.sha").write_text(hashlib.sha256(weights).hexdigest())
