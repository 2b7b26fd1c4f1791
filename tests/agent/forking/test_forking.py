"""Forked workers, with real torch and Ray, against the same programs under plain Python."""

import json
import os
import signal
import subprocess
import sys

from tests.agent import harness

PORTRAIT = """
import sys
WAS_IMPORTED = [name for name in ("numpy", "torch", "torch.nn") if name in sys.modules]
import atexit, ctypes, faulthandler, gc, json, os, random, signal, threading, warnings
import multiprocessing as mp
import torch.nn, numpy as np
import torch

class Squares(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, index): return index * index

class Parcel:
    pass

def send(queue):
    queue.put(Parcel())

def describe(stream):
    return [stream.fileno(), stream.encoding, stream.errors, stream.write_through,
            stream.line_buffering, stream.seekable(), stream.isatty()]

def portrait():
    torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    ours = {os.environ.get("TRAINSHED_CHANNEL_SOCKET", "").partition(":")[0]}
    ours |= {fd for fd in os.listdir("/proc/self/fd")
             if "/stacks@" in os.path.realpath(f"/proc/self/fd/{fd}")}
    seen = {
        "was imported": WAS_IMPORTED, "argv": sys.argv, "orig_argv": sys.orig_argv[1:],
        "path": list(dict.fromkeys(sys.path)), "cwd": os.getcwd(), "flags": list(sys.flags),
        "globals": sorted(globals()), "main": sys.modules["__main__"].Parcel is Parcel,
        "environ": {k: v for k, v in os.environ.items() if not k.endswith("_SOCKET")},
        "C environ": all(getenv(k) == v for k, v in os.environb.items()),
        "handlers": [str(signal.getsignal(n)) for n in sorted(signal.valid_signals())],
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "stdio": [describe(sys.stdout), describe(sys.stderr), sys.stdin.read()],
        "leads a session": os.getsid(0) == os.getpgid(0) == os.getpid(),
        "threads": [threading.active_count(), torch.get_num_threads()],
        "descriptors": len(set(os.listdir("/proc/self/fd")) - ours),
        "faulthandler": faulthandler.is_enabled(), "gc": gc.isenabled(),
        "loader": type(torch.__spec__.loader).__name__,
        "finders": [str(getattr(f, "__name__", type(f))) for f in sys.meta_path
                    if not f.__module__.startswith("trainshed.runtime.import_hooks")],
        "process": [mp.current_process().name, mp.parent_process(), mp.get_start_method(True)],
    }
    seen["drawn"] = [random.random(), np.random.rand(), torch.rand(2).tolist(),
                     torch.initial_seed(), mp.current_process().authkey.hex()]
    seen["batches"] = [int(b) for b in torch.utils.data.DataLoader(Squares(), num_workers=1)]
    for method in sys.argv[1:] if os.environ["RANK"] == "0" else []:
        context = mp.get_context(method)
        queue = context.SimpleQueue()
        child = context.Process(target=send, args=(queue,))
        child.start()
        seen[method] = type(queue.get()) is Parcel
        child.join()
    seen["forked"] = "--template" in open("/proc/self/cmdline").read()
    return seen

if __name__ == "__main__":
    atexit.register(lambda seen: print(json.dumps(seen)), portrait())
"""


def portraits(text):
    return [json.loads(line[line.index("{") :]) for line in text.splitlines() if '{"was' in line]


async def test_a_forked_worker_is_what_plain_python_gives(pods):
    arguments = ["train.py", "fork", "spawn"]
    group = await pods.start(
        files={"train.py": PORTRAIT},
        command=["python", *arguments],
        workers_per_pod=2,
        threads_per_worker=2,
    )
    await group.succeed()
    second, first = sorted(portraits(group[0].log()), key=lambda seen: "spawn" in seen)
    output = subprocess.run(
        # A shell has what it starts in the background ignore SIGINT, and so perhaps these tests.
        ["env", "--default-signal=INT", sys.executable, *arguments],
        cwd=first["cwd"],
        env=first["environ"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
        text=True,
        check=True,
    )
    [plain] = portraits(output.stdout)

    assert (first.pop("forked"), plain.pop("forked")) == (True, False)
    for draws in zip(first.pop("drawn"), second["drawn"], plain.pop("drawn"), strict=True):
        assert len({str(draw) for draw in draws}) == 3
    assert first == plain
    assert (first["spawn"], first["environ"]["RANK"], second["environ"]["RANK"]) == (True, "0", "1")


TRAINS = """
import sys
import torch, torch.distributed as dist, helpers, os

attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1
before = set(sys.modules)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.AdamW(model.parameters())
model(torch.ones(2)).backward()
optimizer.step()
imported = sorted(sys.modules.keys() - before)
helpers.put(f"{attempt}-{dist.get_rank()}", [os.getpid(), torch.initial_seed(), imported])
helpers.get(f"go-{attempt}")
dist.barrier()
dist.destroy_process_group()
"""


async def test_a_restart_trains_without_importing_and_with_new_seeds(pods):
    group = await pods.script(TRAINS, workers_per_pod=2)
    group.order_run()
    pid, first_seed, _ = await group.get("1-1")
    await group.get("1-0")
    os.kill(pid, signal.SIGKILL)
    [state] = await group.ended()
    assert (state.failure.rank, state.failure.summary) == (1, "was killed by SIGKILL")
    assert not harness.is_alive(pid)

    group.put("go-2")
    await group.succeed(attempt=2)
    _, seed, imported = await group.get("2-1")
    assert seed != first_seed
    assert len(imported) < 10, imported  # a fresh worker imports many hundreds here


async def test_a_function_that_imports_ray_finds_it_loaded_and_set_up(pods):
    source = """
        import sys
        LOADED = "ray.train" in sys.modules
        import ray.train, helpers
        from ray._private.auto_init_hook import enable_auto_connect
        def main():
            helpers.put("seen", [LOADED, "torch" in sys.modules, enable_auto_connect])
    """
    group = await pods.function(source)
    await group.succeed()
    assert await group.get("seen") == [True, False, False]
