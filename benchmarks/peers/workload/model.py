"""A deterministic DDP workload: 50 ms steps, and a checkpoint every 10."""

import time

import steplog
import torch
import torch.distributed as dist
from torch import nn


def train(state, save):
    """Resume from `state`, if any. Every rank calls `save(state)` at each checkpoint."""
    rank, step = dist.get_rank(), state["step"] if state else 0
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    if state:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    ddp = nn.parallel.DistributedDataParallel(model)

    while step < steplog.last_step():
        step, began = step + 1, time.monotonic()
        x = torch.randn(32, 64, generator=torch.Generator().manual_seed(step * 1000 + rank))
        loss = nn.functional.mse_loss(ddp(x), x.sin().sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        steplog.stepped(rank, step, began + steplog.step_seconds(0.05))
        if step % steplog.CHECKPOINT_EVERY == 0:
            save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()})

    steplog.finished(rank, model)
