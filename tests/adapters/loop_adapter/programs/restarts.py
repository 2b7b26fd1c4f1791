"""Small programs that are restarted, each with a habit that a resume could get wrong."""

import collections
import contextlib
import copy
import fractions
import os
import pathlib
import random
import shutil
import types
from unittest import mock

import loops
import numpy as np
import pytest
import torch
import torch.distributed as dist

import trainshed
from trainshed.integrations.loop import files, named


class CrashError(Exception):
    pass


class Slotted:
    __slots__ = ("weight",)


def trained(directory, target, crash, seed):
    torch.seed() if seed is None else torch.manual_seed(seed)
    state, taken = trainshed.State(directory, save_every=1, model=torch.nn.Linear(1, 1)), []
    state.targets = []
    for step in state.steps(4):
        if crash == (target, step):
            raise CrashError
        state.targets.append(target)
        taken.append(step)
    assert state.targets == [target] * 4
    return len(taken)


def in_a_for(directory, skipped, *how):
    taken = []
    for fold in range(2):
        if fold >= skipped:
            taken.append(trained(directory, fold, *how))
    return taken


def in_a_while(directory, skipped, *how):
    taken = []
    while (fold := skipped + len(taken)) < 2:
        taken.append(trained(directory, fold, *how))
    return taken


def in_stages(directory, skipped, *how):
    first = [] if skipped else [trained(directory, 0, *how)]
    return [*first, trained(directory, 1, *how)]


def skipping(on_ranks):
    def run(size, program, *arguments):
        def work():
            with contextlib.suppress(CrashError):
                return loops.as_program(program)(*arguments)

        return on_ranks(size, work)[0]

    for program in in_a_for, in_a_while, in_stages:
        for seed, skipped, has_begun, size in (
            (0, 1, True, 1),
            (0, 1, False, 1),
            (None, 1, True, 1),
            (None, 1, False, 1),
            (None, 0, True, 1),
            (0, 0, True, 2),
        ):
            case = f"{program.__name__}-{seed}-{skipped}-{has_begun}"
            assert run(1, program, case, 0, (1, 3), seed) is None
            if not has_begun:
                shutil.rmtree(f"{case}/loop-2")
            expected = [0, 1 if has_begun else 4][skipped:]
            assert run(size, program, case, skipped, None, seed) == expected, case

    def edited(text, crash=None):
        source = f"for step in {text}:\n    assert step != crash\n    taken.append(step)\n"
        pathlib.Path("edited.py").write_text(source)
        scope = {"__name__": "__main__", "crash": crash, "taken": []}
        scope["state"] = trainshed.State("edited", save_every=1)
        with contextlib.suppress(AssertionError):
            exec(compile(source, "edited.py", "exec"), scope)
        return scope["taken"]

    assert on_ranks(1, lambda: edited("state.steps(3)", 2)) == [[0, 1]]
    assert on_ranks(1, lambda: edited("iter(state.steps(3))")) == [[2]]
    assert on_ranks(1, lambda: edited("iter(state.steps(4))")) == [[3]]


@loops.as_program
def habitual(directory, crash, habit):
    torch.manual_seed(0)
    rank = dist.get_rank() if dist.is_initialized() else 0
    net = model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    if dist.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(net, broadcast_buffers=habit != "own")
    loose = [torch.ones(2, requires_grad=True) for _ in range(3)]
    slotted, queue, draws = Slotted(), collections.deque(maxlen=9), random.Random(0)
    slotted.weight, half, array = loose[2], fractions.Fraction(1, 2), np.zeros(1 << 18)
    held = {"a": [loose[0]], "b": (types.SimpleNamespace(w=loose[1], draws=draws),), "c": half}
    optimizer = torch.optim.SGD([*model.parameters(), *loose], 0.1, momentum=0.9)
    state = trainshed.State(directory, save_every=1, model=model, optimizer=optimizer, held=held)
    state.slotted, state.queue, state.array = slotted, queue, array
    state.first = first = dict(net[0].state_dict())  # which begins as the weights themselves
    for _ in state.epochs(2):
        if habit == "data":
            net[0].weight.data[0, 0] *= 0.5
        if habit == "clears":
            optimizer.state.clear()
        if habit == "buffers":
            net[1].running_var.mul_(2)
        if habit == "late":
            state.head = torch.nn.Linear(2, 2)
        for x in state.batches([torch.eye(2) * (n + rank + 1) for n in range(3)]):
            if state.step == crash:
                raise CrashError
            optimizer.zero_grad()
            (getattr(state, "head", abs)(model(x)) * sum(loose)).square().mean().backward()
            optimizer.step()
            queue.append(draws.random())
            array[state.step] = 1
            held["c"] += 1
            if state.step == 0:
                first.update(copy.deepcopy(first))
    buffers = list(net.buffers()) if habit == "own" or not rank else None
    return loops.digest(
        list(net.parameters()), buffers, loose, queue, first, held["c"], half, array.sum()
    )


def habits(on_ranks):
    def run(size, *arguments):
        def work():
            reads = mock.patch.object(files, "read_item", wraps=files.read_item)
            with contextlib.suppress(CrashError), reads as read:
                return habitual(*arguments), read.call_count

        return on_ranks(size, work)

    for habit, size in {
        "none": 1,
        "data": 1,
        "clears": 1,
        "late": 1,
        "buffers": 2,
        "own": 2,
    }.items():
        expected = [result for result, _ in run(size, habit, None, habit)]
        for crash in (3, 4) if habit == "late" else (4,):
            assert run(size, f"{habit}-{crash}", crash, habit) == [None] * size
            found = run(size, f"{habit}-{crash}", None, habit)
            assert [result for result, _ in found] == expected, (habit, crash)
        assert habit != "none" or found[0][1] == 2, "it has read the checkpoint twice"
    assert os.path.getsize("own/loop-1/step-6/each-rank.pt") < 1 << 16
    assert os.path.getsize("own/loop-1/step-6/own-state.rank-1.pt") > 1 << 21


def naming_late():
    for number, (form, first, then) in enumerate(
        [
            ("steps", None, torch.nn.ReLU()),
            ("epochs", None, torch.nn.ReLU()),
            ("steps", torch.nn.ReLU(), None),
        ]
    ):
        state = trainshed.State(f"late-{number}-named", best=first)
        with pytest.raises(TypeError, match=r"state\.best has a state_dict during only"):
            [setattr(state, "best", then) for _ in getattr(state, form)(2)]


def syncing():
    synced, remove = set(), shutil.rmtree
    os.fsync = lambda descriptor: synced.add(os.fstat(descriptor).st_ino)
    newest, unsynced = pathlib.Path("synced/loop-1/step-2"), []

    def removing(path, **options):
        needed = newest.parent, newest, *newest.iterdir()
        unsynced.append([one.name for one in needed if one.stat().st_ino not in synced])
        remove(path, **options)

    shutil.rmtree = removing
    list(trainshed.State("synced", save_every=1, keep=1, model=torch.nn.Linear(1, 1)).steps(2))
    assert unsynced == [[]]


def on_the_models_gpu():
    current, seen = [], set()

    @contextlib.contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    def watched(function):
        return lambda *a, **k: (seen.add(tuple(current[-1:])), function(*a, **k))[1]

    torch.cuda.device, named.Named.gpu = device, lambda _: dist.get_rank()
    dist.all_gather_object = watched(dist.all_gather_object)
    dist.broadcast_object_list = watched(dist.broadcast_object_list)
    files.read_own = watched(files.read_own)
    list(trainshed.State("gpu").steps(3))
    assert seen == {(dist.get_rank(),)}


def check(on_ranks):
    skipping(on_ranks)
    habits(on_ranks)
    on_ranks(1, naming_late)
    on_ranks(1, syncing)
    for _ in range(2):
        on_ranks(2, loops.as_program(on_the_models_gpu))
