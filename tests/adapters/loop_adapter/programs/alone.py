"""Outside a job: resumes each loop from every checkpoint that an undisturbed run has left.

The ranks are forks, and so import nothing. An assertion that fails is the result.
"""

import functools
import json
import os
import pathlib
import shutil
import sys
import time
import traceback

import loops
import pytest
import restarts
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import tqdm
from torch.distributed import fsdp
from torch.distributed.checkpoint import format_utils
from torch.distributed.optim import ZeroRedundancyOptimizer

import trainshed
from trainshed import errors

ROOT = pathlib.Path(sys.argv[1])
WORKERS = {"num_workers": 1, "persistent_workers": True}


def on_ranks(size, work):
    """What each rank has returned."""
    meeting, pids = ROOT / f"meeting-{time.monotonic_ns()}", []
    for rank in range(size):
        if not (pid := os.fork()):
            try:
                if size > 1:
                    os.environ["LOCAL_RANK"] = str(rank)
                    dist.init_process_group("gloo", f"file://{meeting}", None, size, rank)
                pathlib.Path(f"{meeting}-{rank}").write_text(json.dumps(work()))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        pids.append(pid)
    assert not any([os.waitpid(pid, 0)[1] for pid in pids])  # noqa: C419 (it waits for all)
    return [json.loads(pathlib.Path(f"{meeting}-{rank}").read_text()) for rank in range(size)]


def counted(directory, **options):
    taken = []
    result = loops.train(directory, lambda place, _: taken.append(place), **options)
    return result, taken.count("forward")


def checkpoints(directory):
    def order(path):
        return path.parent.name, [int(one) for one in path.name.removeprefix("step-").split(".")]

    return sorted(directory.glob("loop-*/step-*"), key=order)


def step_of(path):
    """A pass that ends in a `break`, with no update, is no step."""
    place = json.loads((path / "checkpoint.json").read_text())["place"]
    return place["step"] + place["has_left"]


def copy_until(source, last, target):
    """The last checkpoint of each loop, up to `last`."""
    found = checkpoints(source)
    kept = {path.parent.name: path for path in found[: found.index(last) + 1]}.values()
    for path in kept:
        shutil.copytree(path, target / path.relative_to(source))
    return sum(map(step_of, kept))


def is_exact(name, size, every=1, **options):
    source = ROOT / name
    expected = on_ranks(size, lambda: counted(source, save_every=every, keep=None, **options))
    targets = {ROOT / f"{name}-{n}": path for n, path in enumerate(checkpoints(source))}
    done = [copy_until(source, path, target) for target, path in targets.items()]
    assert len(done) > 2, name
    found = on_ranks(size, lambda: [counted(target, **options) for target in targets])
    for (result, total), resumed in zip(expected, found, strict=True):
        per_step = 6 if options.get("form") == "epochs" else 1
        assert resumed == [[result, total - per_step * one] for one in done], (name, done, resumed)


def exactness():
    is_exact("flat", 1)
    is_exact("accumulating", 1, accumulation=4)
    is_exact("stream", 1, habit="streams")
    is_exact("nested", 1, form="nested", habit="shrinks", accumulation=2)
    is_exact("stages", 1, form="stages", accumulation=2)
    is_exact("workers", 1, every=3, loading=WORKERS)
    is_exact("three", 3, every=2, habit="averages")
    is_exact("epochs", 2, form="epochs")
    is_exact("hoard", 2, every=3, form="nested", habit="hoards")


@loops.as_program
def fit(directory, wrap, count, **settings):
    """Every world size sees the same global batch."""
    if not dist.is_initialized():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(8, 7), torch.nn.Tanh(), torch.nn.Linear(7, 8))
    kind = torch.optim.AdamW
    if wrap == "fsdp2":
        net[0].unused = torch.nn.Parameter(torch.ones(4))
        model = fsdp.fully_shard(net, mesh=dist.init_device_mesh("cpu", (size,)))
    elif wrap == "fsdp1":
        model = fsdp.FullyShardedDataParallel(net, device_id=torch.device("cpu"))
    else:
        model = torch.nn.parallel.DistributedDataParallel(net)
    arguments = [kind] * (wrap == "zero")
    optimizer = (ZeroRedundancyOptimizer if arguments else kind)(model.parameters(), *arguments)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    state = trainshed.State(directory, model=model, optimizer=optimizer, **settings)
    state.scheduler, taken = scheduler, []
    rows = torch.randn(24, 8)
    loader = torch.utils.data.DataLoader(
        rows, 6 // size, sampler=torch.utils.data.DistributedSampler(rows, size, rank)
    )
    for x in state.batches(loader, steps=count):
        optimizer.zero_grad()
        (model(x) - x.flip(1)).square().mean().backward()
        optimizer.step()
        scheduler.step()
        taken.append(state.step)
    return taken, model(rows[:2]).flatten().tolist()


def resumes_anywhere(wrap, sizes):
    def run(size, name, count):
        return on_ranks(size, lambda: fit(ROOT / f"{wrap}-{name}", wrap, count))[0]

    _, expected = run(2, "whole", 7)
    run(2, "start", 2)
    for size in sizes:
        shutil.copytree(ROOT / f"{wrap}-start", ROOT / f"{wrap}-{size}")
        taken, found = run(size, size, 7)
        assert taken == [2, 3, 4, 5, 6]
        assert found == (expected if size == 2 else pytest.approx(expected, abs=1e-6)), wrap


def sharding():
    resumes_anywhere("fsdp2", (2, 3, 1))
    resumes_anywhere("fsdp1", (2, 3))
    resumes_anywhere("zero", (2, 3))
    resumes_anywhere("ddp", (2, 3, 1))
    saved = "whole/loop-1/step-7"
    format_utils.dcp_to_torch_save(ROOT / f"fsdp2-{saved}/sharded", ROOT / "weights.pt")
    sharded = torch.load(ROOT / "weights.pt")["model"]
    whole = torch.load(ROOT / f"ddp-{saved}/model.pt")
    assert sharded.keys() - whole.keys() == {"0.unused"}
    torch.testing.assert_close({name: sharded[name] for name in whole}, whole)
    assert dcp.FileSystemReader(ROOT / f"fsdp1-{saved}/sharded").read_metadata()


def names(directory):
    return [path.name for path in checkpoints(pathlib.Path(directory))]


@loops.as_program
def count_to(directory, count, body=lambda state: None, **named):
    state, taken = trainshed.State(directory, **named), []
    for step in state.steps(count):
        taken.append(step)
        body(state)
    return taken


def is_named(cause, mistake):
    kinds = TypeError, ValueError, AttributeError, RuntimeError, errors.PermanentError
    with pytest.raises(kinds, match=cause):
        mistake()


def saving():
    def run(*arguments, **options):
        return on_ranks(1, lambda: count_to(*arguments, **options))[0]

    run("kept", 9, save_every=2, keep=3, model=loops.network())
    assert names("kept") == ["step-6", "step-8", "step-9"]
    pathlib.Path("kept/loop-1/step-9/checkpoint.json").unlink()
    os.truncate("kept/loop-1/step-8/model.pt", 100)
    assert run("kept", 9, save_every=2, keep=3, model=loops.network()) == [6, 7, 8]
    assert names("kept") == ["step-6", "step-8.1", "step-9.1"]
    assert run("kept", 11, model=loops.network()) == [9, 10]
    run("asked", 5, lambda state: state.step == 1 and state.save())
    assert names("asked") == ["step-2", "step-5"]

    def with_arguments(*arguments):
        sys.argv[1:] = arguments
        return run(None, 1)

    assert [with_arguments(one) for one in "aba"] == [[0], [0], []]

    def by_the_clock():
        now, asked, broadcast = [0.0], [], dist.broadcast_object_list
        time.monotonic = lambda: now[0]
        dist.broadcast_object_list = lambda *a: asked.append(broadcast(*a))

        def tick(_):
            now[0] += 1 + dist.get_rank()

        count_to("timed", 2500, tick, save_every_s=1000, keep=None)
        return len(asked)

    assert on_ranks(2, by_the_clock)[0] < 60
    assert names("timed") == ["step-1000", "step-2000", "step-2500"]

    @loops.as_program
    def leave(how):
        state, taken = trainshed.State(how, save_every=2), []
        try:
            for step in tqdm.tqdm(state.steps(9)):
                taken.append(step)
                if step == 2 and how == "return":
                    return taken
                if step == 2:
                    raise KeyError
        except KeyError:
            pass
        return taken

    assert [on_ranks(1, lambda: leave("return"))[0] for _ in range(2)] == [[0, 1, 2], []]
    assert [on_ranks(1, lambda: leave("raise"))[0] for _ in range(2)] == [[0, 1, 2], [2]]

    def nest(state):
        list(state.steps(1))

    def with_unjoined_workers():
        os.environ["WORLD_SIZE"] = "2"
        count_to("unjoined", 1)

    def of_a_later_release():
        pathlib.Path("asked/loop-1/step-5/checkpoint.json").write_text('{"version": 2}')
        count_to("asked", 9)

    net, state = loops.network(), trainshed.State("wrong")
    for cause, mistake in {
        "as in State.model=": lambda: trainshed.State(net),
        "storagePath": lambda: trainshed.State("s3://runs"),
        "save_every must be": lambda: trainshed.State(save_every=0),
        "save_every_s must be": lambda: trainshed.State(save_every_s="5m"),
        "count must be": lambda: state.steps(1e3),
        "'step' of its own": lambda: trainshed.State(step=0),
        "has no 'best'": lambda: state.best,
        "state.models is a dict": lambda: trainshed.State(models={"a": net}),
        "state.rows is an iterator": lambda: trainshed.State(rows=iter([])),
        "state.rule cannot be saved": lambda: count_to("wrong", 1, rule=lambda: 0),
        "state.late cannot": lambda: count_to("wrong", 1, lambda s: setattr(s, "late", nest)),
        "put enumerate": lambda: state.batches(enumerate([]), epochs=1),
        "needs epochs= or steps=": lambda: state.batches([]),
        "has no batch": lambda: list(state.batches([], steps=1)),
        "belongs in a loop": state.save,
        "'loss' is of shape": lambda: state.log(loss=torch.ones(2)),
        "has begun within": lambda: count_to("wrong", 2, nest),
        "'model' does not load": lambda: count_to("kept", 20, model=torch.nn.Linear(1, 1)),
        "only one of them has 'model'": lambda: count_to("kept", 20),
        "call init_process_group": with_unjoined_workers,
        "its version is 2": of_a_later_release,
    }.items():
        on_ranks(1, functools.partial(is_named, cause, mistake))


def restarting():
    restarts.check(on_ranks)


os.chdir(ROOT)
torch.set_num_threads(1)
torch.optim.SGD([torch.zeros(1)]).step()  # which imports much
globals()[sys.argv[2]]()
