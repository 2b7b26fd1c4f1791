"""The size and the pods of a job that was given as a command. Pure."""

import re

from trainshed import launchers
from trainshed.launchers.size import ReadFile
from trainshed_client import text
from trainshed_client.specs.request import OptionError, Tree


def from_launcher(spec: Tree, read_file: ReadFile, gpus_here: int = 0) -> list[str]:
    """Give a spec with no size the one that its launcher asks for. Returns what to say.

    `gpus_here` is how many GPUs the node has, where that is known.
    """
    scaling = spec.get("scalingConfig", {})
    if scaling.keys() & {"numWorkers", "minWorkers", "maxWorkers"}:
        return []
    texts = [*spec["command"]]

    def read(path: str) -> str | None:
        texts.append((content := read_file(path)) or "")
        return content

    if (size := launchers.requested_size(spec["command"], read)) is None:
        return []
    if not size.is_certain and (name := _deciding_variable(spec, "\n".join(texts))):
        raise OptionError(
            f"how many processes {size.launcher} is asked for may depend on {name}: give --workers"
        )
    on_gpus, notes = bool(scaling.get("useGpu")), []
    gpus_each = scaling.get("resourcesPerWorker", {}).get("GPU", 1)
    per_node = size.per_node or scaling.get("workersPerPod")
    if not per_node and on_gpus and gpus_each > 1:
        raise OptionError(
            f"{size.launcher} starts a process for each GPU: give --workers {gpus_each:g} --gpu,"
            " or --workers 1 for one process that has them all"
        )
    if not per_node and on_gpus and not gpus_here:
        notes.append(f"{size.launcher} names no number of GPUs, so it gets one: give --workers.")
    per_node = per_node or (on_gpus and gpus_here) or 1
    least, most = size.min_nodes * per_node, size.nodes * per_node
    if most == 1 and "workersPerPod" not in scaling:
        return notes
    changes = {"numWorkers": most} if least == most else {"minWorkers": least, "maxWorkers": most}
    # A node's GPUs see each other only within a pod, and an elastic job grows by whole nodes.
    if on_gpus or least < most or spec.get("launch") == "PerPod":
        changes["workersPerPod"] = per_node
    scaling = spec["scalingConfig"] = changes | scaling
    workers = f"{least} to " * (least < most) + text.counted(most, "worker")
    pods = f", {scaling['workersPerPod']} to a pod" if scaling.get("workersPerPod", 1) > 1 else ""
    asks = "asks" if size.is_certain else "seems to ask"
    return [*notes, f"Taking {workers}{pods}, as {size.launcher} {asks}. --workers overrules that."]


def in_one_pod(spec: Tree) -> None:
    """A program that starts its own processes expects one machine, unless the user says more."""
    scaling = spec.get("scalingConfig", {})
    most = scaling.get("numWorkers") or scaling.get("maxWorkers")
    if "workersPerPod" in scaling or not most:
        return
    if scaling.get("minWorkers", most) != most:
        raise OptionError(
            "an elastic job grows by pods: with --launch per-pod, give --workers-per-pod"
        )
    scaling["workersPerPod"] = most


def _deciding_variable(spec: Tree, script: str) -> str | None:
    """One of the job's that the script tests, or has a default for."""
    for variable in spec.get("env", ()):
        name = re.escape(variable["name"])
        if re.search(rf"\$\{{{name}:?[-=+]|(\[|\btest|\bcase) .*\$\{{?{name}\b", script):
            return str(variable["name"])
    return None
