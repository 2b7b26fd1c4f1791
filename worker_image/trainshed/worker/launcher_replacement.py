"""Runs in a launcher's place, with its command line, and becomes the worker that it names."""

import contextlib
import os
import pathlib
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from trainshed import errors
from trainshed.integrations.accelerate import launch_settings
from trainshed.launchers import command_line, python_command, size, world
from trainshed.launchers.command_line import Launch
from trainshed.worker import under_shell

_DEVICES = "CUDA_VISIBLE_DEVICES"
# Switches of torchrun's that no later flag can undo.
_REPLACED = ("standalone", "module", "no-python", "run-path", "use-env")
_SHELL = "/bin/sh"


def try_at_startup(words: Sequence[str]) -> None:
    """Spare a restart the start of another Python. It returns if the line needs a library."""
    before = dict(os.environ)
    with contextlib.suppress(Exception):  # `main` meets it again, where it can be reported
        main(words, at_startup=True)
    os.environ.clear()
    os.environ.update(before)


def main(words: Sequence[str], *, at_startup: bool = False) -> None:
    here, launch, python = world.current(), command_line.read(words), python_command.parse(words)
    if not (here and launch and python):
        raise ValueError(f"not a launcher in a job: {words}")
    _restore_devices(here)
    if launch.launcher is command_line.ACCELERATE:
        launch = launch_settings.apply(launch, here, may_ask=not at_startup)
    if not launch:
        return
    asked = size.of(size.with_defaults(launch, os.environ), _read_file)
    summary = size.missing(asked, here.config, is_per_pod=here.is_per_pod)
    if summary and not at_startup:
        here.refuse(summary, size.MISSING_REASON)
    count = _processes(asked, here)
    if at_startup and (summary or count or launch.no_python):
        return
    if launch.launcher is command_line.DEEPSPEED:
        os.environ.update(_deepspeed_variables(here, count or here.local_workers))
    if here.local_rank == 0:
        print(f"trainshed: {_note(launch, count)}", file=sys.stderr, flush=True)
    os.environ.update(here.pod_variables())
    interpreter = [os.environ.get("PYTHON_EXEC", sys.executable), *python.flags]
    if count:
        _start_with_torchrun(launch, _program(launch, interpreter, "${local_rank}"), here, count)
    else:
        os.environ.update(world.worker_variables(here.config, here.local_rank))
        is_shared = bool(asked and asked.processes(here.gpus) > 1)
        _become(_program(launch, interpreter, here.local_rank), here, is_shared)


def _processes(asked: size.Size | None, here: world.Place) -> int | None:
    """How many this line starts in its pod. `None` if it is just one worker."""
    if here.local_workers > 1:
        return here.local_workers if here.is_per_pod else None
    if not asked or not asked.min_nodes <= here.pods <= asked.nodes:
        return None
    # A worker that has a pod to itself may stand for one of the launcher's machines.
    count = asked.per_node or here.gpus
    has_room = count <= here.gpus or (here.is_per_pod and not here.gpus)
    return count if count > 1 and has_room else None


def _note(launch: Launch, count: int | None) -> str:
    how = f"{count} times in each pod" if count else "once per worker"
    whose = f"{launch.launcher.name}'s"
    return f"running {launch.target} {how}; the job's size and addresses win over {whose}"


def _program(launch: Launch, interpreter: Sequence[str], local_rank: object) -> list[str]:
    python = [] if launch.no_python else [*interpreter, *["-m"] * launch.module]
    flag = [f"{launch.local_rank_flag}={local_rank}"] if launch.local_rank_flag else []
    return [*python, launch.target, *flag, *launch.args]


def _become(program: list[str], here: world.Place, is_shared: bool) -> NoReturn:
    has_sequel = os.getpid() != os.getsid(0)  # or this process is all that is left of the script
    if here.workers > 1 and has_sequel and os.path.exists(_SHELL):
        joinings = -1 if is_shared else here.joinings()
        script = f'"$@" && exec "$0" -m trainshed.launchers.barrier {joinings}'
        program = [_SHELL, "-c", script, sys.executable, *program]
    try:
        os.execvp(program[0], program)
    except OSError as error:
        here.refuse(f"cannot run {program[0]}: {error.strerror}", "EntrypointNotFound")


def _start_with_torchrun(launch: Launch, program: list[str], here: world.Place, count: int) -> None:
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    group = here.config.assignment
    kept = [
        word
        for flag in (launch.flags if launch.launcher.is_torchs else ())
        if flag.name not in _REPLACED
        for word in flag.words
    ]
    host = f"[{group.leader_host}]" if ":" in group.leader_host else group.leader_host
    ours = {
        "nnodes": here.pods,
        "nproc_per_node": count,
        "node_rank": group.pod_rank,
        "rdzv_backend": "static",
        "rdzv_endpoint": f"{host}:{here.master_port}",
    }
    flags = [f"--{name}={value}" for name, value in ours.items()]
    os.environ.pop("PET_STANDALONE", None)
    os.environ["PET_NPROC_PER_NODE"] = str(count)  # as its ranks' LOCAL_WORLD_SIZE
    os.environ[world.JOINED_VARIABLE] = "1"
    with under_shell.launching(launch.target):
        try:
            run.main([*kept, *flags, "--no_python", *program])
        except ChildFailedError as error:
            traceback.print_exc()
            _exit_as_the_cause({rank: one.exitcode for rank, one in error.failures.items()})


def _exit_as_the_cause(codes: dict[int, int]) -> NoReturn:
    """torchrun itself exits with 1, whatever its workers did."""
    # How ranks end that have lost a peer, or that torchrun has stopped: the likeliest cause first.
    echoes = [1, -signal.SIGABRT, -signal.SIGTERM]
    rank = min(codes, key=lambda rank: echoes.index(codes[rank]) if codes[rank] in echoes else -1)
    code = codes[rank] if codes[rank] > 0 else 128 - codes[rank]
    if codes[rank] not in echoes:  # or the agent would see only its peers' errors in the output
        print(f"WorkerError: rank {rank} ended with code {code}", file=sys.stderr, flush=True)
    sys.exit(code)


def _restore_devices(here: world.Place) -> None:
    """A script's list of GPUs is about its author's machine. Hiding them all holds anywhere."""
    if here.gpus and os.environ.get(_DEVICES) not in (None, "", "-1"):
        del os.environ[_DEVICES]
        if world.DEVICES_VARIABLE in os.environ:
            os.environ[_DEVICES] = os.environ[world.DEVICES_VARIABLE]


def _deepspeed_variables(here: world.Place, count: int) -> dict[str, str]:
    variables = {}
    for directory in ("~", ".") if here.pods > 1 else ():  # it reads these only for other machines
        file = os.path.join(directory, os.environ.get("DS_ENV_FILE", ".deepspeed_env"))
        for line in (_read_file(file) or "").splitlines():
            name, equals, value = line.partition("=")
            if equals and name.isidentifier():
                variables[name] = value.strip()
    pod_rank = here.config.assignment.pod_rank
    return variables | world.text(LOCAL_SIZE=count, CROSS_RANK=pod_rank, CROSS_SIZE=here.pods)


def _read_file(path: str) -> str | None:
    file = pathlib.Path(os.path.expanduser(path))
    return file.read_text(errors="replace") if file.is_file() else None


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except errors.PermanentError as refusal:
        sys.exit(f"trainshed: this worker {refusal}")
