"""Lets the image's own Accelerate turn its flags and its config file into variables.

Those carry all that `accelerate launch` tells a program: precision, FSDP, DeepSpeed and the rest.
Asking it takes an import of torch, so a restart uses the first answer.
"""

import contextlib
import dataclasses
import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from trainshed.launchers import memo, world
from trainshed.launchers.command_line import Flag, Launch


class _Launching(BaseException):
    """Carries the variables out of Accelerate, past its handlers."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)


def apply(launch: Launch, here: world.Place, *, may_ask: bool) -> Launch | None:
    """Set the variables, and return `launch` with the config file that was read."""
    key = memo.key(sys.executable, launch, here.workers)
    if not (known := memo.recall(key)):
        if not may_ask:
            return None
        before = dict(os.environ)
        asked, default_file = _ask(launch, here)
        changes = {name: os.environ.get(name) for name, _ in before.items() ^ os.environ.items()}
        known = changes, asked.target, asked.args, asked.value("config-file")
        library = str(sys.modules["accelerate"].__file__)
        memo.keep(key, [known[-1] or default_file, library], known)
    changes, target, args, config_file = known
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    flags = (*launch.flags, Flag("config-file", config_file, ())) if config_file else launch.flags
    return dataclasses.replace(launch, target=target, args=tuple(args), flags=flags)


def _ask(launch: Launch, here: world.Place) -> tuple[Launch, str]:
    """Also return where Accelerate looks for its default config."""
    try:
        command = importlib.import_module("accelerate.commands.launch")
    except ModuleNotFoundError as error:
        here.refuse(f"cannot run accelerate launch: {error}", "EntrypointNotFound")
    words = [word for flag in launch.flags for word in flag.words]
    args = command.launch_command_parser().parse_args([*words, launch.target, *launch.args])
    # It knows best which of its flags take a value.
    launch = dataclasses.replace(
        launch, target=args.training_script, args=tuple(args.training_script_args)
    )
    # As for one machine with a free port, so that it dials nobody. The job says who is where.
    ours = {
        "num_processes": max(here.workers, 2),
        "num_machines": 1,
        "machine_rank": 0,
        "main_process_port": 0,
        "gpu_ids": "all",
        "mpirun_hostfile": None,
    }
    vars(args).update(ours, nondefault={*getattr(args, "nondefault", ()), *ours})
    try:
        with _stopping_short(command):
            command.launch_command(args)
    except _Launching as launching:
        os.environ.update(launching.variables)
    else:
        raise SystemExit(0)  # it has run the program in this process, as it does on a TPU
    if not (launch.value("config-file") or args.cpu) and os.path.isfile(
        command.default_config_file
    ):
        default = Flag("config-file", command.default_config_file, ())
        launch = dataclasses.replace(launch, flags=(*launch.flags, default))
    return launch, command.default_config_file


@contextlib.contextmanager
def _stopping_short(command: Any) -> Iterator[None]:
    def simply(args: object) -> NoReturn:
        raise _Launching(command.prepare_simple_launcher_cmd_env(args)[1])

    def by_torchrun(_: object) -> NoReturn:
        raise _Launching(os.environ)

    torchrun: Any = importlib.import_module("torch.distributed.run")
    run, torchrun.run, command.simple_launcher = torchrun.run, by_torchrun, simply
    try:
        yield
    finally:
        torchrun.run = run
