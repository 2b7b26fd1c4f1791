"""The parts of a plain DDP loop with ballast, which each way of saving puts together."""

import time

import ballast
import steplog
import torch
import torch.distributed as dist
from torch import nn


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))
        ballast.add_to(self)

    def forward(self, x):
        return nn.functional.mse_loss(self.net(x), x.sin().sum(1, keepdim=True))


def build():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = Regression()
    return model, torch.optim.AdamW(model.net.parameters(), lr=1e-3)


def take_step(ddp, optimizer, step):
    rank, due = dist.get_rank(), time.monotonic() + steplog.step_seconds(0.1)
    loss = ddp(torch.randn(32, 64, generator=torch.Generator().manual_seed(step * 1000 + rank)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    steplog.stepped(rank, step, due)
