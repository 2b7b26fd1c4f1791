"""Plain loops of several forms. `at(place, step)` is where a test may interfere."""

import copy
import dataclasses
import functools
import hashlib
import random

import torch
import torch.distributed as dist
from torch import nn
from torch.utils import data

import trainshed

STEPS = 14  # an epoch has six


class Rows(data.Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return torch.sin(torch.arange(8) * (index + 1.0)) + torch.rand(8) + random.random()


class Stream(data.IterableDataset):
    def __iter__(self):
        return (torch.sin(torch.arange(8) * (index + 1.0)) for index in range(12))


@dataclasses.dataclass
class Tally:
    steps: int = 0


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 8))


def digest(*values):
    torch.set_printoptions(precision=12)
    return hashlib.sha256(repr(values).encode()).hexdigest()


def as_program(function):
    """Each call is like a start of one script, whichever line of a test makes it."""

    def start(*arguments, **options):
        scope = {"__name__": "__main__", "main": functools.partial(function, *arguments, **options)}
        return eval(compile("main()", __file__, "eval"), scope)

    return start


@as_program
def train(directory, at, form="flat", habit=None, accumulation=1, loading=None, **settings):
    is_group = dist.is_initialized()
    rank, size = (dist.get_rank(), dist.get_world_size()) if is_group else (0, 1)
    torch.manual_seed(0)
    net = network()
    model = nn.parallel.DistributedDataParallel(net) if is_group else net
    torch.manual_seed(rank), random.seed(rank)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    rows, options = Rows(12 * size), dict(loading or {})
    if habit == "streams":
        rows = Stream()
    elif is_group:
        options["sampler"] = data.DistributedSampler(rows)
    else:
        options |= {"shuffle": True, "generator": torch.Generator().manual_seed(1)}
    loader = data.DataLoader(rows, 2, **options)
    held_out = data.DataLoader(torch.eye(8), 4, **loading or {})
    tally, history, noise = Tally(), [], torch.Generator().manual_seed(rank)
    state = trainshed.State(directory, model=model, optimizer=optimizer, **settings)
    state.scheduler, state.held_out, state.noise = scheduler, held_out, noise
    state.tally, state.history, state.total = tally, history, 0.0
    if habit in ("averages", "averages early"):
        state.average = copy.deepcopy(net)
    if habit == "hoards":
        state.hoard = torch.zeros(1 << 19)

    def average():
        for mean, weight in zip(state.average.parameters(), net.parameters(), strict=True):
            mean.data.lerp_(weight.data, 0.1)

    def evaluate():
        at("evaluation", state.step)
        net.eval()
        with torch.no_grad():
            score = sum(net(x).sum() for x in held_out)
        net.train()
        if is_group:
            dist.broadcast(score, 0)
        history.append(score.item())

    def step(x):
        tally.steps += 1
        if habit == "averages early":
            average()
        if habit == "hoards":
            state.hoard[state.step] = x.sum()
        at("forward", state.step + 1)
        loss = (model(x + torch.rand(8, generator=noise)) - x.flip(1)).square().mean()
        state.total += loss.item()
        at("backward", state.step + 1)
        loss.backward()
        if (state.step + 1) % accumulation == 0:
            at("update", state.step + 1)
            optimizer.step()
            optimizer.zero_grad(set_to_none=habit != "averages")
            scheduler.step()
            if habit == "averages":
                average()
            if habit == "sums late":
                state.total += loss.item()
            if habit == "reduces" and is_group:
                dist.all_reduce(loss.detach())
            at("hook", state.step + 1)
        state.log(loss=loss)

    if form == "flat":
        for x in state.batches(loader, steps=STEPS):
            step(x)
            if state.step % 5 == 4:
                evaluate()
    elif form == "nested":
        for epoch in state.epochs(3):
            state.total = torch.rand(1).item()
            if habit == "shrinks":
                with torch.no_grad():
                    net[0].weight.mul_(0.9)
            scheduler.step()
            for x in state.batches(loader):
                step(x)
                if epoch == 1 and state.step == 9:
                    break
            evaluate()
    elif form == "epochs":
        for epoch in state.epochs(3):
            getattr(loader.sampler, "set_epoch", int)(epoch)
            state.loader = loader
            for x in loader:
                step(x)
    else:
        for number in state.steps(100):
            step(torch.rand(2, 8))
            if number == 4:
                break
        history.append(digest(list(net.parameters())))
        nn.init.normal_(net[3].bias, generator=torch.Generator().manual_seed(len(history)))
        for _, x in enumerate(state.batches(loader, epochs=1)):
            step(x)
    rest = state.average.state_dict() if hasattr(state, "average") else None
    hoard = state.hoard[:STEPS] if habit == "hoards" else None
    weights = net.state_dict() if rank == 0 else list(net.parameters())
    return digest(weights, rest, hoard, tally, history, state.total, torch.rand(1))
