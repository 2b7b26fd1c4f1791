"""From a command that Kubeflow runs once in each pod to our `command`, `launch` and pod size."""

import dataclasses
import re
import shlex
from collections.abc import Mapping

from trainshed import errors
from trainshed.launchers import command_line, python_command
from trainshed_client import variables
from trainshed_client.convert import job
from trainshed_client.convert.pods import Pod
from trainshed_client.convert.source import Source
from trainshed_client.documents.problems import FieldPath, shown

_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_LAUNCHER = re.compile(
    r"\b(torchrun|torch\.distributed\.(run|launch)|accelerate launch|deepspeed|tune run)(\s|$)"
)
_DEEPSPEED_FLAG = re.compile(r"--([\w.-]+[= ]|[\w.]*)deepspeed")  # a script's, and no launcher
_NPROC_FLAG = re.compile(r"--nproc[-_]per[-_]node[= ]+[\"']?(\w+)")
_RESTARTS_FLAG = re.compile(r"--max[-_]restarts[= ]+([0-9]+)")
_KUBERNETES_VARIABLE = re.compile(r"\$\$|\$\(([A-Za-z_]\w*)\)")
_INJECTED = re.compile(
    r"(NODE_)?RANK|NNODES|WORLD_SIZE|MASTER_(ADDR|PORT)|PET_\w+|JOB_COMPLETION_INDEX"
)
# What only a launcher gets here, by the name under which a worker finds the same value.
_FOR_WORKERS = {
    "NNODES": "GROUP_WORLD_SIZE",
    "PET_NNODES": "GROUP_WORLD_SIZE",
    "PET_NPROC_PER_NODE": "LOCAL_WORLD_SIZE",
    "PET_NODE_RANK": "NODE_RANK",
    "PET_MASTER_ADDR": "MASTER_ADDR",
    "PET_MASTER_PORT": "MASTER_PORT",
}


@dataclasses.dataclass(frozen=True)
class Origin:
    """What the source says about a pod's processes."""

    source: Source
    path: FieldPath  # of the command
    processes: object  # a number, a word such as auto, or None
    cpu_processes: int  # what auto comes to without GPUs
    renamed: Mapping[str, str]  # the variables that a launcher finds under another name here
    only_pet: bool  # the source gives torchrun's PET_ variables, and no RANK


@dataclasses.dataclass(frozen=True)
class Launch:
    command: list[str]
    workers_per_pod: int
    per_pod: bool = False
    max_restarts: int | None = None

    def apply(self, spec: job.Manifest) -> None:
        spec["command"] = self.command
        job.put(spec, "launch", "PerPod" if self.per_pod else None)


def of(pod: Pod, origin: Origin, entrypoint: list[str]) -> Launch:
    if not (program := pod.main.get("command") or entrypoint):
        message = (
            "the image's entrypoint is not run here: name it, as in --entrypoint 'python train.py'"
        )
        origin.source.refuse(origin.path, f"is missing, and {message}")
    words = [*program, *pod.main.get("args", ())]
    if (start := _torchrun_flags_start(words)) is not None:
        return _of_torchrun(words, start, pod, origin)
    text, asked = " ".join(words), job.whole_number(origin.processes) or 1
    is_python = python_command.parse(words) is not None
    names_launcher = _LAUNCHER.search(_DEEPSPEED_FLAG.sub("", text))
    if not (names_launcher or asked > 1 or (origin.only_pet and not is_python)):
        if not is_python:
            message = "runs as one worker in each pod: if it starts others, add launch: PerPod"
            origin.source.note(origin.path, message)
        return Launch(_expanded(words, pod, origin), 1)
    origin.source.note(origin.path, "runs once in each pod, and must start that pod's workers")
    for old, new in origin.renamed.items():
        renamed = [re.sub(rf"(\$[{{(]?){old}\b", rf"\g<1>{new}", word) for word in words]
        if renamed != words:
            origin.source.note(origin.path, f"${old} is now ${new}")
        words = renamed
    if not names_launcher:
        changes = " and ".join(f"{new} for {old}" for old, new in origin.renamed.items())
        origin.source.note(origin.path, f"its program must read the variable {changes}")
    command = _expanded(words, pod, origin, per_pod=True)
    return Launch(command, _processes(text, pod, origin), per_pod=True)


def _torchrun_flags_start(words: list[str]) -> int | None:
    if words[0].rpartition("/")[2] == "torchrun":
        return 1
    python = python_command.parse(words)
    if python and python.kind == "-m" and python.target in _TORCHRUN_MODULES:
        return len(words) - len(python.args)
    return None


def _of_torchrun(words: list[str], start: int, pod: Pod, origin: Origin) -> Launch:
    try:
        parsed = command_line.parse(words[start:])
    except errors.PermanentError:
        origin.source.refuse(origin.path, "names no script after torchrun's flags")
    switches = {
        "--module": parsed.module,
        "--no-python": parsed.no_python,
        "--use-env": parsed.use_env,
    }
    kept = [
        *words[:start],
        *(flag for flag, on in switches.items() if on),
        parsed.target,
        *parsed.args,
    ]
    flags = " ".join(_with_literals(word, pod) for word in parsed.ignored)
    if flags:
        message = f"the spec takes the place of torchrun's flags: {shown(flags, 300)}"
        origin.source.note(origin.path, message)
    restarts = _RESTARTS_FLAG.search(flags)
    return Launch(
        _expanded(kept, pod, origin, launcher=parsed),
        _processes(flags, pod, origin),
        max_restarts=int(restarts[1]) if restarts else None,
    )


def _processes(text: str, pod: Pod, origin: Origin) -> int:
    """A flag wins over the operator's variable, as it does for torchrun."""
    flag = _NPROC_FLAG.search(text)
    asked = flag[1] if flag else origin.processes
    if count := job.whole_number(asked):
        return count
    count = pod.gpus if pod.gpus and asked != "cpu" else origin.cpu_processes
    message = f"the processes in a pod ({shown(asked or 'auto')}) are fixed at {count}"
    origin.source.note(origin.path, f"{message}: see workersPerPod")
    return count


def _with_literals(word: str, pod: Pod) -> str:
    literals = {
        variable.get("name"): variables.expanded(variable.get("value", ""), {})
        for variable in pod.main.get("env", ())
        if "valueFrom" not in variable and "$(" not in variable.get("value", "")
    }
    return _KUBERNETES_VARIABLE.sub(lambda found: literals.get(found[1], found[0]), word)


def _expanded(
    words: list[str],
    pod: Pod,
    origin: Origin,
    launcher: command_line.Launch | None = None,
    per_pod: bool = False,
) -> list[str]:
    """Kubernetes fills in $(NAME) in a container's command, and nothing does in ours."""
    defined = {variable.get("name"): variable for variable in pod.main.get("env", ())}

    def ours(name: str) -> str:
        if name in defined:
            return name
        if name.startswith("PET_") and name not in _FOR_WORKERS:
            origin.source.refuse(origin.path, f"uses $({name}), which is not set here: remove it")
        name = origin.renamed.get(name, name)
        return name if per_pod else _FOR_WORKERS.get(name, name)

    def pieces(word: str) -> list[tuple[str, bool]]:
        """Text, and the names of the variables that only the pod knows."""
        found, position = [], 0
        for match in _KUBERNETES_VARIABLE.finditer(word):
            name, known = match[1], _with_literals(match[0], pod) if match[1] else "$"
            imported = name and name.isupper() and "envFrom" in pod.main
            late = known == match[0] and (name in defined or imported or _INJECTED.fullmatch(name))
            found += [
                (word[position : match.start()], False),
                (ours(name), True) if late else (known, False),
            ]
            position = match.end()
        return [*found, (word[position:], False)]

    if not any(late for word in words for _, late in pieces(word)):
        return ["".join(text for text, _ in pieces(word)) for word in words]
    if launcher:  # its flags are gone, so a plain Python says the same
        python = [] if launcher.no_python else ["python3", *["-m"] * launcher.module]
        words = [*python, launcher.target, *launcher.args]
    origin.source.note(origin.path, "now runs through sh, which fills in its $(VARIABLES)")
    quoted = (
        "".join(
            f'"${{{text}}}"' if late else shlex.quote(text) for text, late in pieces(word) if text
        )
        for word in words
    )
    return ["sh", "-c", "exec " + " ".join(word or "''" for word in quoted)]
