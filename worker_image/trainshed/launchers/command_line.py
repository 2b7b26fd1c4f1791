"""Reads a launcher's command line for its flags and the program that it would start."""

import dataclasses
import posixpath
from collections.abc import Sequence

from trainshed import errors
from trainshed.launchers import python_command


@dataclasses.dataclass(frozen=True)
class Launcher:
    name: str
    # The flags that take no value. Every other flag takes one, so a newer release's mostly work.
    switches: str

    @property
    def is_torchs(self) -> bool:
        return self.name.startswith("torch")


TORCHRUN = Launcher("torchrun", "module no-python run-path standalone use-env virtual-local-rank")
OLD_TORCHRUN = Launcher("torch.distributed.launch", TORCHRUN.switches)
ACCELERATE = Launcher(
    "accelerate launch",
    "cpu debug downcast-bf16 dynamo-use-dynamic dynamo-use-fullgraph"
    " dynamo-use-regional-compilation enable-cpu-affinity fp8-use-autocast-during-eval ipex module"
    " multi-gpu no-python no-tpu-cluster quiet same-network tpu tpu-cluster tpu-use-sudo"
    " use-deepspeed use-fsdp use-megatron-lm use-parallelism-config use-xpu",
)
DEEPSPEED = Launcher(
    "deepspeed",
    "bind-cores-to-rank elastic-training force-multi module no-local-rank no-python no-ssh"
    " no-ssh-check quiet save-pid",
)

EXECUTABLES = {
    "torchrun": TORCHRUN,
    "accelerate": ACCELERATE,
    "accelerate-launch": ACCELERATE,
    "deepspeed": DEEPSPEED,
    "ds": DEEPSPEED,
}
_MODULES = {
    "torch.distributed.run": TORCHRUN,
    "torch.distributed.launch": OLD_TORCHRUN,
    "accelerate.commands.accelerate_cli": ACCELERATE,
    "accelerate.commands.launch": ACCELERATE,
    "deepspeed.launcher.runner": DEEPSPEED,
}
_WITH_SUBCOMMANDS = ("accelerate", "accelerate.commands.accelerate_cli")
_SHORT = {"-m": "module", "-q": "quiet", "-H": "hostfile", "-i": "include", "-e": "exclude"}


@dataclasses.dataclass(frozen=True)
class Flag:
    name: str  # with hyphens between its words, and none in front
    value: str | None
    words: tuple[str, ...]  # as written


@dataclasses.dataclass(frozen=True)
class Launch:
    launcher: Launcher
    flags: tuple[Flag, ...]
    target: str
    args: tuple[str, ...]

    @property
    def module(self) -> bool:
        return self.has("module")

    @property
    def no_python(self) -> bool:
        return self.has("no-python")

    @property
    def use_env(self) -> bool:
        return self.has("use-env")

    @property
    def ignored(self) -> tuple[str, ...]:
        """The flags and values that say nothing of how to run the program."""
        honoured = ("module", "no-python", "run-path", "use-env", "no-local-rank")
        return tuple(w for flag in self.flags if flag.name not in honoured for w in flag.words)

    @property
    def local_rank_flag(self) -> str | None:
        """The argument by which the launcher tells the program its local rank."""
        if self.launcher is OLD_TORCHRUN and not self.use_env:
            return "--local-rank"
        if self.launcher is DEEPSPEED and not self.has("no-local-rank"):
            return "--local_rank"
        return None

    def has(self, switch: str) -> bool:
        return any(flag.name == switch for flag in self.flags)

    def value(self, name: str) -> str | None:
        """The last one given. A flag may be cut short, as in --nproc."""
        given = [flag.value for flag in self.flags if flag.name and name.startswith(flag.name)]
        return given[-1] if given else None


def recognise(command: Sequence[str]) -> tuple[Launcher, Sequence[str]] | None:
    """The launcher that `command` runs, with its arguments."""
    python = python_command.parse(command)
    if python and python.kind != "script":
        name, arguments = python.target, python.args
        launcher = _MODULES.get(name) if python.kind == "-m" else None
    else:
        path, arguments = (python.target, python.args) if python else (command[0], (*command[1:],))
        name = posixpath.basename(path)
        launcher = EXECUTABLES.get(name)
    if name in _WITH_SUBCOMMANDS:
        launcher, arguments = launcher if arguments[:1] == ("launch",) else None, arguments[1:]
    return (launcher, arguments) if launcher else None


def parse(arguments: Sequence[str], launcher: Launcher = TORCHRUN) -> Launch:
    rest = list(arguments)
    flags = []
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name, has_value = name.replace("_", "-"), bool(equals)
        else:  # as in -r3
            name, value = _SHORT.get(word[:2], ""), word[2:].removeprefix("=")
            has_value = bool(value)
        if has_value:
            flags.append(Flag(name, value, (word,)))
        elif switch := _switch(name, launcher):
            flags.append(Flag(switch, None, (word,)))
        elif rest:
            flags.append(Flag(name, rest[0], (word, rest.pop(0))))
    if not rest:
        summary = f"found no script after {launcher.name}'s flags: {' '.join(arguments)}"
        raise errors.PermanentError("EntrypointNotFound", summary)
    return Launch(launcher, tuple(flags), rest[0], tuple(rest[1:]))


def read(command: Sequence[str]) -> Launch | None:
    """`None` unless `command` is a launcher that names a program."""
    found = recognise(command)
    try:
        return parse(found[1], found[0]) if found else None
    except errors.PermanentError:
        return None


def _switch(name: str, launcher: Launcher) -> str | None:
    # Each takes any prefix that is not ambiguous. A whole name sorts before the longer ones.
    return next((s for s in launcher.switches.split() if name and s.startswith(name)), None)
