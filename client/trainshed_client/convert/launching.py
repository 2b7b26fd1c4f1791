"""From a command that Kubeflow runs once in each pod to our `command`, `launch` and pod size."""

import dataclasses
import re

from trainshed.launchers import command_line, python_command, size
from trainshed_client import text, variables
from trainshed_client.convert import expansion, job, pod_identity, restarts, shell_lines
from trainshed_client.convert.origin import Origin
from trainshed_client.convert.pods import Pod
from trainshed_client.documents.problems import shown

# For the lines that `size.launches` cannot follow, such as a profiler's in a script.
_LAUNCHER = re.compile(
    r"\b(torchrun|torch\.distributed\.(run|launch)|accelerate launch|tune run)(\s|$)"
)
_NPROC_FLAG = re.compile(r"--nproc[-_]per[-_]node[= ]+[\"']?(\w+)")
_PER_DEVICE = ("auto", "gpu", "xpu", "cpu")


@dataclasses.dataclass(frozen=True)
class Launch:
    command: list[str]
    least_pods: int
    workers_per_pod: int
    per_pod: bool
    restart_limits: list[restarts.Limit]

    def apply(self, spec: job.Manifest) -> None:
        spec["command"] = self.command
        job.put(spec, "launch", "PerPod" if self.per_pod else None)


def of(pod: Pod, origin: Origin, entrypoint: list[str]) -> Launch:
    if not (program := pod.main.get("command") or entrypoint):
        message = (
            "the image's entrypoint is not run here: name it, as in --entrypoint 'python train.py'"
        )
        pod.source.refuse(origin.path, f"is missing, and {message}")
    words = [*program, *pod.main.get("args", ())]
    lines = _launcher_lines(words, pod, origin)
    limits = [
        restarts.Limit(pod.source, origin.path, count)
        for line in lines
        if (count := job.whole_number(line.value("max-restarts")))
    ]
    direct = command_line.recognise(words)
    is_torchrun = bool(direct and direct[0].is_torchs)
    names_launcher = bool(lines or _LAUNCHER.search(" ".join(words)))
    is_python = python_command.parse(words) is not None
    starts_others = (
        names_launcher
        or (job.whole_number(origin.processes) or 1) > 1
        or (origin.only_pet and not is_python)
    )
    count = _workers_per_pod(lines, words, pod, origin) if starts_others else 1
    least = _least_pods(lines, pod, origin)

    exports, dropped = pod_identity.take_variables(pod, origin)
    pod_identity.check_other_containers(pod, origin)
    if "RANK" in dropped:  # one value for a whole pod
        origin = dataclasses.replace(origin, renamed={**origin.renamed, "RANK": "NODE_RANK"})
    plain = None
    if is_torchrun:
        words, plain = _of_torchrun(words, pod, origin)
    elif starts_others:
        words = _for_whole_pod(words, pod, origin, names_launcher)
    else:
        _as_one_worker(pod, origin, is_python)
    command = _command(words, plain, exports, pod, origin)
    return Launch(command, least, count, starts_others and not is_torchrun, limits)


def _launcher_lines(words: list[str], pod: Pod, origin: Origin) -> list[command_line.Launch]:
    """As they read in Kubeflow's pods, whose variables are the defaults of torchrun's flags."""
    nodes = f"{origin.least_pods}:" * (origin.least_pods < origin.pods) + str(origin.pods)
    pet = {"PET_NNODES": nodes, "PET_NPROC_PER_NODE": str(origin.processes or "auto")}
    known = {**pod.literals, **origin.given, **pet}
    words = [variables.expanded(word, known) for word in words]
    # A wrapper that nobody knows, such as a profiler, may come first.
    start = next((i for i, word in enumerate(words) if word.endswith("torchrun")), 0)
    for command in (words, words[start:]):
        if found := list(size.launches(command, lambda _: None, known)):
            return [size.with_defaults(line, pet) for line, _ in found]
    return []


def _least_pods(lines: list[command_line.Launch], pod: Pod, origin: Origin) -> int:
    """A launcher waits for as many machines as it names, whatever the elastic policy allows."""
    asked = [machines[0] for line in lines if (machines := _machines_asked(line))]
    least = min(max([origin.least_pods, *asked]), origin.pods)
    if least > origin.least_pods:
        message = f"its launcher would not train in {text.counted(origin.least_pods, 'pod')}"
        pod.source.note(origin.path, f"{message}, so the job needs {least}")
    return least


def _workers_per_pod(
    lines: list[command_line.Launch], words: list[str], pod: Pod, origin: Origin
) -> int:
    flag = _NPROC_FLAG.search(" ".join(words))
    asked = [_processes_asked(line) for line in lines] or [flag[1] if flag else origin.processes]
    counts = [_processes(each, pod, origin) for each in asked]
    result = job.size_in_words(origin.pods, max(counts), pod.gpus)

    def note(change: str) -> None:
        pod.source.note(origin.path, f"{change}: the job has {result}")

    for each, count in zip(asked, counts, strict=True):
        if each not in (None, *_PER_DEVICE) and not job.whole_number(each):
            note(f"only a run would tell the processes in a pod, so {count} is assumed")
        elif not job.whole_number(each):
            by_node = not origin.cpu_processes and (each == "cpu" or not pod.gpus)
            meant = ", one for each of the node's cores" * by_node
            note(f"the processes in a pod ({shown(each or 'auto')}{meant}) are fixed at {count}")
        elif count != (given := job.whole_number(origin.processes) or count):
            note(f"its launcher's {count} in a pod win over the manifest's {given}")
    if len(set(counts)) > 1:
        note(f"its launchers started {min(counts)} to {max(counts)} in a pod, and now all do alike")
    for line in lines:
        least, most = _machines_asked(line) or (origin.pods, origin.pods)
        if not least <= origin.pods <= most:
            machines = f"{least} to " * (least < most) + text.counted(most, "machine")
            note(f"{line.launcher.name} asked for {machines}, and all pods now train together")
    return max(counts)


def _processes_asked(line: command_line.Launch) -> object:
    if line.launcher.is_torchs:
        return line.value("nproc-per-node")
    asked = size.of(line, lambda _: None)
    return (asked.per_node or "gpu") if asked else "unknown"


def _machines_asked(line: command_line.Launch) -> tuple[int, int] | None:
    if line.has("standalone"):
        return 1, 1
    asked = size.of(line, lambda _: None)
    return (asked.min_nodes, asked.nodes) if asked else None


def _processes(asked: object, pod: Pod, origin: Origin) -> int:
    if asked not in _PER_DEVICE and (
        count := job.whole_number(asked) or job.whole_number(origin.processes)
    ):
        return count
    return pod.gpus if pod.gpus and asked != "cpu" else origin.cpu_processes or 1


def _of_torchrun(words: list[str], pod: Pod, origin: Origin) -> tuple[list[str], list[str] | None]:
    """The command less torchrun's flags and, if there is one, a plain one that does the same."""
    found, line = command_line.recognise(words), command_line.read(words)
    if not (found and line):
        pod.source.refuse(origin.path, "names no script after torchrun's flags")
    if flags := " ".join(line.ignored):
        message = f"the spec takes the place of torchrun's flags: {shown(flags, 300)}"
        pod.source.note(origin.path, message)
    switches = [f"--{name}" for name in ("module", "no-python", "use-env") if line.has(name)]
    program = [line.target, *line.args]
    python = [] if line.no_python else ["python3", *["-m"] * line.module]
    kept = [*words[: len(words) - len(found[1])], *switches, *program]
    return kept, None if line.local_rank_flag else [*python, *program]


def _for_whole_pod(words: list[str], pod: Pod, origin: Origin, names_launcher: bool) -> list[str]:
    def note(message: str) -> None:
        pod.source.note(origin.path, message)

    note("runs once in each pod, and must start that pod's workers")
    for old, new in origin.renamed.items():
        if (renamed := [shell_lines.renamed(word, old, new) for word in words]) != words:
            note(f"${old} is now ${new}")
        words = renamed
    if not names_launcher:
        changes = " and ".join(f"{new} for {old}" for old, new in origin.renamed.items())
        note(f"its program must read the variable {changes}")
    edited = [shell_lines.without_placement(word) for word in words]
    if flags := " ".join(flag for _, removed in edited for flag in removed):
        note(f"the spec takes the place of torchrun's flags: {shown(flags, 300)}")
    return [word for word, _ in edited]


def _as_one_worker(pod: Pod, origin: Origin, is_python: bool) -> None:
    """A launcher out of sight, or the program itself, still learns how many to start."""
    if (count := _processes(origin.processes, pod, origin)) > 1:
        pod.main.setdefault("env", []).append({"name": "PET_NPROC_PER_NODE", "value": str(count)})
    result = job.size_in_words(origin.pods, 1, pod.gpus)
    if not is_python:
        message = f"counts as {result}: if it starts others, add launch: PerPod and workersPerPod"
        pod.source.note(origin.path, message)
    elif origin.only_pet and origin.pods > 1 and not origin.exports:
        message = f"now gets RANK and WORLD_SIZE, so a framework trains one model on {result}"
        pod.source.note(origin.path, message)


def _command(
    words: list[str], plain: list[str] | None, exports: dict[str, str], pod: Pod, origin: Origin
) -> list[str]:
    """What only the pod knows takes a shell, under which `plain` stands in for `words`."""
    if re.search(r"(?<![$({])\bJOB_COMPLETION_INDEX", " ".join(words)):
        exports = exports | {"JOB_COMPLETION_INDEX": "$(NODE_RANK)"}
    prefix = ["env", *(f"{name}={value}" for name, value in exports.items())] if exports else []

    def pieces(program: list[str]) -> list[expansion.Pieces]:
        program = [pod_identity.with_exports(word, exports) for word in program]
        return expansion.of([*prefix, *pod_identity.in_command(program, pod, origin)], pod, origin)

    if not expansion.needs_shell(found := pieces(words)):
        return expansion.command(found)
    also = f" and sets {', '.join(exports)}" if exports else ""
    pod.source.note(origin.path, f"now runs through sh, which fills in its $(VARIABLES){also}")
    return expansion.command(pieces(plain) if plain else found)
