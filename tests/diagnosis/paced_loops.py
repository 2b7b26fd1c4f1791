"""Loops of many kinds, one after another in one job, each paced by sleeps.

Each rank publishes its pace in each. The windows are shortened, so that one loop fills one.
"""

import copy
import dataclasses
import gc
import io
import sys
import time

import helpers
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from trainshed.ipc import pace

STEPS = 24
STEP_S = 0.06

pace.FIRST_WINDOW_S = pace.WINDOW_S = pace.SAMPLE_INTERVAL_S = 0
pace._SUMMARY_INTERVAL_S = pace._INTERVAL_PER_MARK_S = 0


def work(*slow):
    time.sleep(STEP_S * (2 if dist.get_rank() in slow else 1))


class Net(nn.Module):
    def __init__(self, pause=lambda rows: None):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)
        self.pause = pause

    def forward(self, rows):
        self.pause(rows)
        return self.last(self.norm(self.first(rows))).sum()


def loop(model, before=lambda step: None, after=lambda: None, rows=8):
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for step in range(STEPS):
        before(step)
        model(rows=torch.ones(rows, 4)).backward()
        after()
        optimizer.step()


def reduce(group=None):
    dist.all_reduce(torch.ones(1), group=group)


def healthy():
    loop(DistributedDataParallel(Net()), lambda _: work())


def copies_its_model():
    """The hooks that time a step are in no copy's way."""
    model = nn.Sequential(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(STEPS):
        work(1)
        model(torch.ones(4)).backward()
        assert not copy.deepcopy(model)._forward_hooks
        torch.save(model, io.BytesIO())
        reduce()
        optimizer.step()


def ddp_with_slow_input():
    """The others wait in the broadcast of the buffers."""
    loop(DistributedDataParallel(Net()), lambda _: work(3))


def ddp_with_slow_forward():
    loop(DistributedDataParallel(Net(lambda _: work(2))))


def compiled_ddp():
    model = torch.compile(DistributedDataParallel(Net()), backend="eager")
    loop(model, lambda _: work(1))


def by_hand():
    loop(Net(), lambda _: work(1), reduce)


def asynchronous():
    loop(Net(), lambda _: work(2), lambda: dist.all_reduce(torch.ones(1), async_op=True).wait())


def fsdp():
    model = Net(lambda _: work(3))
    mesh = dist.device_mesh.init_device_mesh("cpu", (4,))
    for part in (model.first, model):
        fully_shard(part, mesh=mesh)
    loop(model)


def half_are_slow():
    loop(Net(), lambda _: work(2, 3), reduce)


def rank_0_logs():
    loop(DistributedDataParallel(Net()), lambda _: work(0))


def rank_0_computes_slowly():
    loop(DistributedDataParallel(Net(lambda _: work(0))))


def rank_0_turns_slow():
    loop(DistributedDataParallel(Net()), lambda step: work(0) if step > 7 else work())


def uneven_batches():
    model = DistributedDataParallel(Net(lambda rows: time.sleep(len(rows) * STEP_S / 8)))
    loop(model, rows=16 if dist.get_rank() == 2 else 8)


def pipeline():
    """Its middle stages are alike in all but their time."""
    rank, tensor = dist.get_rank(), torch.ones(1)

    def stage(_):
        if rank > 0:
            dist.recv(tensor, rank - 1)
        work(2)
        if rank < 3:
            dist.send(tensor, rank + 1)

    loop(Net(), stage, reduce)


def two_pipelines():
    """Of two stages each. The second takes longer, and in rank 3 longer still."""
    rank, tensor = dist.get_rank(), torch.ones(1)
    group = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]

    def stage(_):
        if rank % 2:
            dist.recv(tensor, rank - 1)
            time.sleep(STEP_S * rank / 2)
        work()
        if not rank % 2:
            dist.send(tensor, rank + 1)

    loop(Net(), stage, lambda: (reduce(group), reduce()))


def unseen_waits():
    """Rank 2 waits for rank 3 in C++, and so looks as slow."""
    group = [dist.new_group([0, 1]), dist.new_group([2, 3])][dist.get_rank() // 2]

    def after():
        _functional_collectives.all_reduce(torch.ones(1), "sum", group).sum().item()
        reduce()

    loop(Net(), lambda _: work(3), after)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for name in sys.argv[1:]:
        globals()[name]()
        gc.collect()
        helpers.put(f"{name}-{dist.get_rank()}", dataclasses.asdict(*pace.latest()))
    helpers.get("finish")
    dist.destroy_process_group()
