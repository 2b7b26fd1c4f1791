"""What a test needs to know of a program's progress.

Under $RUN_DIR: starts.log and steps.log (`unix-time pid rank step`), pod.RANK and weights.sha.
"""

import hashlib
import os
import socket
import time
from pathlib import Path

RUN_DIR = Path(os.environ["RUN_DIR"])
STEPS = int(os.environ.get("STEPS", 120))
SAVE_EVERY = int(os.environ.get("SAVE_EVERY", 40))
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", 0.1))  # a sleep stands in for GPU time
OUT = os.environ.get("OUT", "out")
RESUMES = os.environ.get("RESUMES", "1") == "1"  # 0: a program with no resume logic of its own


def _log(name, rank, step):
    with open(RUN_DIR / name, "a") as file:
        file.write(f"{time.time():.4f} {os.getpid()} {rank} {step}\n")


def started(rank, step):
    (RUN_DIR / f"pod.{rank}").write_text(socket.gethostname())
    _log("starts.log", rank, step)


def stepped(rank, step):
    _log("steps.log", rank, step)
    time.sleep(STEP_SECONDS)


def finished(rank, model):
    if rank == 0:
        weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
        (RUN_DIR / "weights.sha").write_text(hashlib.sha256(weights).hexdigest()[:12])
