"""Programs that timing could disturb. Each runs untimed and then timed, and must not notice.

One process is enough for that, in a group of its own. It prints what it has seen, as JSON.
"""

import json
import sys
import threading

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed import fake_pg
from torch.utils.checkpoint import checkpoint

from trainshed.integrations.torch import exchanges, optimizer, timers
from trainshed.ipc import pace, position, step_timer, steps
from trainshed.runtime import ranks

ROWS = torch.linspace(-1, 1, 8 * 64).reshape(8, 64)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

    def forward(self, rows):
        return self.layers(rows).square().sum()


def train(model, step=None):
    sgd = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(6):
        step() if step else model(ROWS).backward()
        sgd.step()
    return [one.sum().item() for one in model.parameters()]


def compiles_after_some_steps():
    train(model := Net())
    compiled = torch.compile(lambda rows: model(rows), backend="eager", fullgraph=True)
    return train(model, lambda: compiled(ROWS).backward())


def compiles_a_step_with_waits():
    model = DistributedDataParallel(Net())

    @torch.compile(backend="eager")
    def step():
        loss = model(ROWS)
        loss.backward()
        work = dist.all_reduce(loss.detach(), async_op=True)
        more = ROWS * 2
        work.wait()
        more = more.sin()
        dist.barrier()
        return more + 1

    return train(model, step)


def compiles_the_backward_pass():
    model = Net()

    def step():
        loss = model(ROWS)
        compiler = torch.compile(backend="eager", fullgraph=True)
        with torch._dynamo.compiled_autograd._enable(compiler):
            loss.backward()

    return train(model, step)


def outcome(program, is_timed):
    torch.manual_seed(0)
    torch.compiler.reset()
    timers._compiled.clear()
    pace._this._is_due = lambda _, count: is_timed and count % 2 == 0
    convert_frame = torch._dynamo.convert_frame
    compiled, compile_frame = [], convert_frame._compile

    def noting(code, *args, **kwargs):
        compiled.append(code.co_name)
        return compile_frame(code, *args, **kwargs)

    convert_frame._compile = noting
    torch._dynamo.utils.counters.clear()
    weights = program()
    convert_frame._compile = compile_frame
    pace._this.note_step(0, 1)  # ends the last timer
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    return {"weights": weights, "compiled": compiled, "graphs": graphs}


def wait_under_reentrant_checkpointing():
    """With frozen embeddings, as for LoRA, DDP waits in the inner pass of the first layer."""

    class Layers(nn.ModuleList):
        def forward(self, rows):
            for layer in self:
                rows = checkpoint(layer, rows, use_reentrant=True)
            return rows.sum()

    def reduce_slowly(_, bucket):
        future = torch.futures.Future()
        threading.Timer(0.02, future.set_result, [bucket.buffer()]).start()
        return future

    model = DistributedDataParallel(Layers(nn.Linear(64, 64, bias=False) for _ in range(17)))
    model.register_comm_hook(None, reduce_slowly)
    timers._compiled.clear()
    pace._this._is_due = lambda *_: True
    train(model, lambda: model(ROWS.clone().requires_grad_()).backward())
    return max(sample.timing.wait_s for sample in pace._this._window._samples)


def transfers_around_the_compilers_import():
    """How many of them are counted and timed, since that import has them wrapped anew."""
    dist.init_process_group("fake", store=fake_pg.FakeStore(), rank=0, world_size=2)
    pace._this._is_due, timed = lambda *_: True, 0
    for step in range(1, 5):
        if step == 3:
            assert "torch._dynamo" not in sys.modules  # it is dear, and timing must not need it
            __import__("torch._dynamo")
        steps.note_report(step)
        dist.group.WORLD.send([ROWS], 1, 0)
        timed += len(step_timer.current.marks) == 3
    return [position.transfers, timed]


def compare():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    programs = [
        compiles_a_step_with_waits,  # first, so that the waits are wrapped after a compilation
        compiles_after_some_steps,
        compiles_the_backward_pass,
    ]
    return {
        name: {program.__name__: outcome(program, name == "timed") for program in programs}
        for name in ("untimed", "timed")
    } | {"wait_s": wait_under_reentrant_checkpointing()}


if __name__ == "__main__":
    ranks.current = lambda: ranks.Ranks(rank=0, size=2)
    for part in (optimizer, pace, exchanges):
        part.install()
    print(json.dumps({"seen": globals()[sys.argv[1]](), "warnings": steps._this.warnings}))
