"""The model, the data and the cases that both frameworks' programs have.

An epoch has six steps. Every third is logged, every fourth saved, and every fifth evaluated.
"""

import random

import faults
import torch
from faults import Fault

STEPS = 14


class Rows(torch.utils.data.Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return {"x": torch.sin(torch.arange(8) * (index + 1.0)) + torch.rand(8) + random.random()}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.3))
        self.teacher = nn.Parameter(torch.zeros(8, 8), requires_grad=False)
        self.register_buffer("mask", torch.ones(200, 200).tril())

    def loss(self, x, step, habit):
        faults.at("forward" if self.training else "evaluation", step + self.training)
        if self.training and habit == "teaches in forward":
            self.teach()
        loss = (self.layers(x) - x @ self.teacher - x.flip(1)).square().mean()
        return loss * float("nan") if habit == "diverges" and step == 5 else loss

    def teach(self):
        self.teacher.data.lerp_(self.layers[0].weight.data, 0.1)

    def after_step(self, step, rank, habit):
        faults.at("hook", step)
        if habit in ("teaches", "teaches and draws"):
            self.teach()
        if habit == "probes":
            torch.ones(1, requires_grad=True).sum().backward()
        if habit in ("draws", "teaches and draws") and rank == 1:
            torch.rand(1)


def one(place, step, *ranks, how="kill", size=2, **options):
    return size, options, [Fault(place, step, ranks or (1,), how)]


CASES = {
    "in forward": one("forward", 3),
    "rank 0 in forward": one("forward", 8, 0),
    "before the update": one("update", 7, 0),
    "in a hook": one("hook", 7),
    "in the hook of a logged step": one("hook", 9, 0),
    "in the hook of a saved step": one("hook", 8),
    "in the hook of an epoch's last step": one("hook", 6),
    "in the hook of the last step": one("hook", STEPS, 0),
    "in an evaluation": one("evaluation", 10),
    "in a save": one("save", 8, 0),
    "in an epoch's first step": one("forward", 7, 0),
    "frozen": one("forward", 10, 0, how="freeze"),
    "frozen in an evaluation": one("evaluation", 5, how="freeze"),
    "raising": one("forward", 7, how="raise"),
    "with accumulation": one("forward", 3, 0, accumulation=2),
    "with loader workers": one("forward", 9, workers=1),
    "with a hook that draws": one("hook", 7, habit="draws"),
    "with a hook that changes weights": one("hook", 7, habit="teaches"),
    "with a backward pass in a hook": one("forward", 9, habit="probes"),
    "of three ranks": one("hook", 7, 0, size=3),
    "twice": (2, {}, [Fault("forward", 3), Fault("hook", 7, (0,))]),
    # The last checkpoint serves in these.
    "with a hook that does both": one("hook", 7, habit="teaches and draws"),
    "with a forward pass that changes weights": one("forward", 7, habit="teaches in forward"),
    "not finite": one("forward", 8, habit="diverges"),
    "with its keeper": one("forward", 7, 0, 1, size=3),
    "again": (2, {}, [Fault("forward", 7), Fault("forward", 7)]),
}
