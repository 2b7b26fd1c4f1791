"""Holds torch's default process group to the job's world: joins it up, or refuses it."""

import contextlib
import functools
import inspect
import os
import sys
import urllib.parse
from collections.abc import Callable
from typing import Any

from trainshed.integrations.torch import gpu_use
from trainshed.launchers import barrier, sync_points, world
from trainshed.runtime import import_hooks

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_WITHOUT_PEERS = ("fake", "mpi")  # or with ranks of their own
_STEP_HOOK = "register_optimizer_step_pre_hook"  # since torch 2.0

_mismatch: str | None = None  # what to say if the present group is trained in


def install() -> None:
    import_hooks.after_import(
        {
            "torch.distributed.distributed_c10d": _patch_init,
            "torch.multiprocessing.spawn": _patch_spawn,
        }
    )


def fits(here: world.Place, rank: int, size: int) -> bool:
    """Whether a group has an equal part in every worker, and `rank` is of this one's part."""
    if size < 1 or size % here.workers:
        return False
    if not here.is_per_pod:
        return rank * here.workers // size == here.rank
    if "TORCHELASTIC_RUN_ID" in os.environ:  # some launcher may have numbered the pods anew
        return os.environ.get("GROUP_WORLD_SIZE") == str(here.pods)
    return rank * here.pods // size == here.config.assignment.pod_rank


def replace(module: Any, name: str, function: Callable[..., Any]) -> None:
    """Also in the package above, if that has already taken the name."""
    package = sys.modules[module.__package__]
    if vars(package).get(name) is vars(module)[name]:
        setattr(package, name, function)
    setattr(module, name, function)


def _patch_init(module: Any) -> None:
    initialise = module.init_process_group

    @functools.wraps(initialise)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        global _mismatch
        here = world.guarded()
        if not here or here.is_workstation or module.is_initialized():
            return initialise(*args, **kwargs)
        call = inspect.signature(initialise).bind(*args, **kwargs)
        if call.arguments.get("backend") in _WITHOUT_PEERS:
            return initialise(*args, **kwargs)
        if _mismatch := _objection(here, call.arguments):
            if not here.joinings():
                here.refuse(_mismatch)
            _refuse_training()  # but a later step may need a group to export or to serve a model
            return initialise(*args, **kwargs)
        call.arguments["backend"] = gpu_use.backend_for(call.arguments.get("backend"), here)
        with contextlib.ExitStack() as stack:
            if call.arguments.get("store") is None:
                if here.config.job.command and not here.is_per_pod:
                    stack.enter_context(sync_points.waiting_at(here, "to call init_process_group"))
                _redirect(here, call.arguments)
                if _follows_a_program(here, call.arguments):
                    barrier.wait(here)  # or this might dial the store of that one's rank 0
            result = initialise(*call.args, **call.kwargs)
        here.note_joining()
        return result

    replace(module, "init_process_group", init_process_group)


def _objection(here: world.Place, arguments: dict[str, Any]) -> str | None:
    url = urllib.parse.urlparse(arguments.get("init_method") or "env://")
    query = dict(urllib.parse.parse_qsl(url.query))

    def number(name: str) -> int:
        if (given := arguments.get(name, -1)) != -1:
            return int(given)
        return int(query.get(name) or (url.scheme == "env" and os.environ.get(name.upper())) or -1)

    rank, size = number("rank"), number("world_size")
    if rank < 0 and here.is_per_pod:
        return "formed a process group with no rank: remove launch: PerPod, or use torchrun"
    if rank < 0 or size < 0 or fits(here, rank, size):  # torch says what is missing
        return None
    return (
        f"formed a process group as rank {rank} of {size}, in a job of {here.workers} workers."
        " Let init_process_group take RANK and WORLD_SIZE from the environment. For a program"
        " that starts its own processes, set launch: PerPod, and numWorkers and workersPerPod to"
        f" their number. {world.ALONE_REMEDY}"
    )


def _redirect(here: world.Place, arguments: dict[str, Any]) -> None:
    """The group is the job's, so it meets at rank 0's pod, whatever address the program has."""
    leader = here.config.assignment.leader_host
    url = urllib.parse.urlparse(arguments.get("init_method") or "env://")
    host = os.environ.get("MASTER_ADDR") if url.scheme == "env" else url.hostname
    if here.is_per_pod and (here.pods == 1 or host not in _LOOPBACK):
        return  # a launcher of the program's own may have chosen another pod
    bracketed = f"[{leader}]" if ":" in leader else leader
    if url.scheme == "env":
        os.environ["MASTER_ADDR"] = leader
        # Later groups may need ports of their own.
        if not (here.is_per_pod or here.joinings()):
            os.environ["MASTER_PORT"] = str(here.master_port)
    elif url.scheme == "tcp" and url.port:
        arguments["init_method"] = url._replace(netloc=f"{bracketed}:{url.port}").geturl()
    elif url.scheme == "file" and here.pods > 1 and not here.joinings():
        arguments["init_method"] = f"tcp://{bracketed}:{here.master_port}?{url.query}"


def _follows_a_program(here: world.Place, arguments: dict[str, Any]) -> bool:
    """Whether an earlier program of the worker's script has had a group on the same port."""
    if here.is_per_pod or world.JOINED_VARIABLE in os.environ or not here.joinings():
        return False
    by_variables = arguments.get("init_method") in (None, "env://")
    is_worker = arguments.get("world_size", -1) in (-1, here.workers)
    is_worker &= os.environ.get("WORLD_SIZE") == str(here.workers)
    return by_variables and is_worker and os.environ.get("MASTER_PORT") == str(here.master_port)


@functools.cache
def _refuse_training() -> None:
    import torch

    def check(*_: object) -> None:
        if _mismatch and torch.distributed.is_initialized() and (here := world.guarded()):
            here.refuse(_mismatch)

    if register := getattr(sys.modules["torch.optim.optimizer"], _STEP_HOOK, None):
        register(check)


def _patch_spawn(module: Any) -> None:
    start = module.start_processes

    @functools.wraps(start)
    def start_processes(*args: Any, **kwargs: Any) -> Any:
        here = world.guarded()
        count = inspect.signature(start).bind(*args, **kwargs).arguments.get("nprocs", 1)
        if here and here.workers == 1 and count > 1 and os.environ.get("WORLD_SIZE") == "1":
            world.drop_rank(here)  # the children are not all rank 0 of 1
            del os.environ["WORLD_SIZE"]
        return start(*args, **kwargs)

    replace(module, "start_processes", start_processes)
