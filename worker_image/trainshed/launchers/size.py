"""How many processes a command's launcher asks for."""

import dataclasses
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from trainshed.launchers import command_line, shell
from trainshed.launchers.command_line import Flag, Launch
from trainshed.runtime.attempt_config import AttemptConfig

ReadFile = Callable[[str], str | None]

MISSING_REASON = "SizeNotSet"

_SHELLS = ("sh", "bash", "dash", "zsh", "source", ".")
_WRAPPERS = ("env", "exec", "eval", "command", "time", "nohup", "nice", "timeout", "stdbuf")
_RUNNERS = ("uv", "poetry", "pdm", "pixi", "pipenv", "hatch", "conda", "mamba", "micromamba")
_NAMES_A_PACKAGE = ("--with", "--extra", "--group", "--name", "-n", "-e")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_SHAPING = re.compile(r"--(nn|np|num[-_]|config)")
_MOST_SCRIPTS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Size:
    launcher: str  # its name, for messages
    per_node: int | None  # None is one process for each of the node's GPUs
    nodes: int = 1  # the most, if there is a range
    min_nodes: int = 1
    is_certain: bool = True  # false if a branch of a script or a variable's default decides

    def processes(self, gpus_per_node: int) -> int:
        return self.nodes * (self.per_node or max(gpus_per_node, 1))

    def needs_size(self, gpus_per_node: int, *, is_per_pod: bool) -> bool:
        """Whether one worker falls short of it. A command for a whole pod is a whole machine."""
        return (self.nodes if is_per_pod else self.processes(gpus_per_node)) > 1

    def without_size(self, gpus_per_node: int) -> str:
        """What to tell a job that names no size. It follows "has"."""
        count = self.processes(gpus_per_node)
        return (
            f"no size, but its {self.launcher} asks for {count} processes: set"
            f" scalingConfig.numWorkers to {count}, or to 1 to train with one"
        )


def requested_size(command: Sequence[str], read_file: ReadFile) -> Size | None:
    """`None` if no launcher asks for a size, or only a run would tell. Of several, the largest.

    `read_file` gives the text at a path as the command writes it, or `None`.
    """
    sizes = [
        dataclasses.replace(size, is_certain=is_certain)
        for launch, is_certain in launches(command, read_file, {})
        if (size := of(launch, _at_known_paths(read_file)))
    ]
    return max(sizes, key=lambda size: (size.processes(1), not size.per_node), default=None)


def launches(
    command: Sequence[str], read_file: ReadFile, variables: Mapping[str, str]
) -> Iterator[tuple[Launch, bool]]:
    """Each launcher that a command with these variables runs, and whether its size is certain."""
    return _Search(read_file, variables).launches(shell.Command(tuple(command)))


def missing(asked: Size | None, config: AttemptConfig, *, is_per_pod: bool) -> str | None:
    """What a worker says if its job must name a size."""
    gpus = config.job.gpus_per_worker
    if config.job.has_size or config.assignment.world_size > 1:
        return None
    if asked and asked.needs_size(gpus, is_per_pod=is_per_pod):
        return f"is in a job that has {asked.without_size(gpus)}"
    return None


def only_describes_job(variables: Mapping[str, str]) -> bool:
    """Whether the PET_ variables are as a worker got them, and so ask nothing of a launcher."""
    twins = {"PET_NNODES": "GROUP_WORLD_SIZE", "PET_NPROC_PER_NODE": "LOCAL_WORLD_SIZE"}
    return all(variables.get(name, "") == variables.get(twin) for name, twin in twins.items())


def with_defaults(launch: Launch, variables: Mapping[str, str]) -> Launch:
    """torchrun reads the default of each flag from PET_<FLAG>."""
    if only_describes_job(variables):
        return launch
    names = ["nproc-per-node", *([] if launch.has("standalone") else ["nnodes"])]
    values = {name: variables.get(f"PET_{name.upper().replace('-', '_')}") for name in names}
    defaults = [Flag(name, value, ()) for name, value in values.items() if value]
    return dataclasses.replace(launch, flags=(*defaults, *launch.flags))


def of(launch: Launch, read_file: ReadFile) -> Size | None:
    if launch.launcher is command_line.ACCELERATE:
        return _of_accelerate(launch, read_file)
    if launch.launcher is command_line.DEEPSPEED:
        return _of_deepspeed(launch, read_file)
    nodes, per_node = launch.value("nnodes"), launch.value("nproc-per-node")
    if nodes is None and per_node is None:
        return None
    per_gpu = per_node in ("gpu", "xpu", "auto")
    return _size(launch, nodes or "1", None if per_gpu else per_node or "1")


def _of_accelerate(launch: Launch, read_file: ReadFile) -> Size | None:
    path = launch.value("config-file")
    config = read_file(path) if path else ""

    def setting(name: str) -> str | None:
        # The pod has no YAML library, and these two keys are plain numbers, in JSON as well.
        found = re.search(rf"""(?:^|[{{,]\s*")"?{name}"? *: *["']?(-?\w+)""", config or "", re.M)
        return launch.value(name.replace("_", "-")) or (found[1] if found else None)

    total, nodes = setting("num_processes"), setting("num_machines") or "1"
    if total is None:
        is_per_gpu = not path and not launch.has("cpu") and shell.UNKNOWN not in launch.target
        return _size(launch, nodes, None) if is_per_gpu else None
    processes, machines = _count(total), _count(nodes)
    return _size(launch, nodes, str(processes // machines)) if processes and machines else None


def _of_deepspeed(launch: Launch, read_file: ReadFile) -> Size | None:
    nodes = launch.value("num-nodes")
    per_node = launch.value("num-gpus") or launch.value("num-accelerators")
    path = launch.value("hostfile")
    slots = re.findall(r"^[^#\s]+\s+slots=(\d+)", (path and read_file(path)) or "", re.M)
    if included := launch.value("include"):
        hosts = [host.partition(":")[2] for host in included.split("@")]
        if not all(re.fullmatch(r"[\d,]+", host) for host in hosts):
            return None
        slots = [str(len(host.split(","))) for host in hosts]
    is_vague = launch.value("exclude") or shell.UNKNOWN in launch.target or (path and not slots)
    if len(set(slots)) > 1 or (is_vague and not per_node):
        return None
    return _size(launch, nodes or str(len(slots) or 1), per_node or next(iter(slots), None))


def _size(launch: Launch, nodes: str, per_node: str | None) -> Size | None:
    first, _, last = nodes.partition(":")
    least, most = _count(first), _count(last or first)
    each = None if per_node is None else _count(per_node)
    if not 0 < least <= most or each == 0:
        return None
    return Size(launcher=launch.launcher.name, per_node=each, nodes=most, min_nodes=least)


def _count(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,6}", text) else 0


def _at_known_paths(read_file: ReadFile) -> ReadFile:
    return lambda path: None if shell.UNKNOWN in path else read_file(path)


class _Search:
    """Follows a command through wrappers and scripts, of which it reads only so many."""

    def __init__(self, read_file: ReadFile, variables: Mapping[str, str]) -> None:
        self._read_file = _at_known_paths(read_file)
        self._variables = variables
        self._scripts_left = _MOST_SCRIPTS

    def launches(self, command: shell.Command) -> Iterator[tuple[Launch, bool]]:
        words = _unwrapped(command.words)
        if launch := command_line.read(words):
            shaping = {w for f in launch.flags if _SHAPING.match(f.words[0]) for w in f.words}
            yield launch, not command.is_conditional and shaping.isdisjoint(command.guessed)
        elif self._scripts_left and (found := self._script(words)):
            self._scripts_left -= 1
            is_unsure = command.is_conditional or bool(command.guessed)
            script, arguments = found
            for inner in shell.commands(script, {**self._variables, **arguments}):
                is_conditional = inner.is_conditional or is_unsure
                yield from self.launches(dataclasses.replace(inner, is_conditional=is_conditional))

    def _script(self, words: Sequence[str]) -> tuple[str, Mapping[str, str]] | None:
        """The text that `words` give a shell, with its numbered arguments."""
        name, *rest = words
        if posixpath.basename(name) not in _SHELLS:
            text = self._read_file(name) if "/" in name else None
            return (text, _numbered(words)) if text and _SHELL_SCRIPT.match(text) else None
        is_text = False
        while rest and rest[0].startswith(("-", "+")):
            option = rest.pop(0)
            if not option.startswith("--"):
                is_text |= "c" in option
                del rest[: option.count("o")]  # as in -euo pipefail
        if rest and is_text:
            return rest[0], _numbered(rest[1:])
        text = self._read_file(rest[0]) if rest else None
        return (text, _numbered(rest)) if text else None


def _numbered(words: Sequence[str]) -> dict[str, str]:
    return {str(index): word for index, word in enumerate(words)}


def _unwrapped(words: Sequence[str]) -> Sequence[str]:
    """What `env` or `uv run` is given to run, if that is a launcher or a script."""
    name = posixpath.basename(words[0])
    if name in _WRAPPERS or (name in _RUNNERS and "run" in words[1:4]):
        for index, word in enumerate(words[1:64], 1):
            is_script = posixpath.basename(word) in _SHELLS[:4] or word.endswith(".sh")
            is_known = is_script or command_line.recognise(words[index:])
            if is_known and words[index - 1] not in _NAMES_A_PACKAGE and "=" not in word:
                return words[index:]
    return words
