"""A model whose dropout draws from its device's generator, and what a test sees of its training."""

import hashlib
import os
import signal

import helpers
import torch

STEPS = 12
ATTEMPT = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)) + 1
RANK = int(os.environ["RANK"])

_seen = {"steps": [], "devices": []}


def network():
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 64), torch.nn.Dropout(0.5), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    return torch.nn.Sequential(*layers)


def rows():
    return torch.randn(200, 8, generator=torch.Generator().manual_seed(1))


def during(step, output):
    """In the forward pass of `step`, which counts from 1."""
    _seen["steps"].append(step)
    _seen["devices"] = sorted({*_seen["devices"], output.device.type})
    helpers.put(f"seen-{ATTEMPT}-{RANK}", _seen)
    fault = os.environ.get("FAULT") if (ATTEMPT, step) == (1, 5) else None
    if fault == "drain":
        helpers.put("training")
        helpers.get("draining")
    elif fault == "kill" and RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def finish(model):
    weights = b"".join(one.detach().cpu().numpy().tobytes() for one in model.parameters())
    helpers.put(f"weights-{RANK}", hashlib.sha256(weights).hexdigest())
