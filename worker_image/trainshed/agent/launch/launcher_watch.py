"""Keeps a job one world: watches for refusals, and for launchers that were not intercepted."""

import asyncio
import contextlib
import json
import os
import re
import time
from collections.abc import Callable

from trainshed.agent.launch import shims
from trainshed.agent.pod import Pod
from trainshed.agent.process import processes
from trainshed.launchers import command_line, python_command, size, world
from trainshed.protocol.messages import Failure
from trainshed.runtime.attempt_config import AttemptConfig

_POLL_S = 0.5  # less than any launcher takes to import torch and start its program
_NO_SITE_FLAGS = re.compile(r"-\w*[EIS]\w*")  # with these, Python runs no `sitecustomize` of ours
_OLD_PYTHON = re.compile(r"python3\.\d$")


async def watch(
    pod: Pod, config: AttemptConfig, tree: processes.Tree, fail: Callable[[Failure], None]
) -> None:
    """Fail the attempt for good if a process refuses its world, or a launcher has got past us."""
    file = world.refusal_file(pod.scratch, config.attempt)
    while True:
        await asyncio.sleep(_POLL_S)
        if file.exists():
            fail(Failure(**json.loads(file.read_bytes()), time=time.time(), permanent=True))
            file.unlink()
        for pid in tree.descendants() if pod.job.command else ():
            if found := _objection(pid, pod, config):
                reason, summary = found
                rank, now = config.assignment.first_rank, time.time()
                fail(Failure(rank=rank, reason=reason, summary=summary, time=now, permanent=True))


def _objection(pid: int, pod: Pod, config: AttemptConfig) -> tuple[str, str] | None:
    words = _listed(pid, "cmdline")
    python = python_command.parse(words) if words else None
    if not (python and (launch := command_line.read(words))):
        return None
    variables = dict(entry.partition("=")[::2] for entry in _listed(pid, "environ"))
    path = variables.get("PYTHONPATH", "").split(os.pathsep)
    has_hook = str(shims.startup_directory(pod)) in path
    skips_hook = any(map(_NO_SITE_FLAGS.fullmatch, python.flags))
    with contextlib.suppress(OSError):
        skips_hook |= bool(_OLD_PYTHON.search(os.readlink(f"/proc/{pid}/exe")))
    if not variables or (has_hook and not skips_hook) or world.JOINED_VARIABLE in variables:
        return None
    is_per_pod = pod.job.launch == "PerPod"
    asked = size.of(size.with_defaults(launch, variables), lambda _: None)
    if summary := size.missing(asked, config, is_per_pod=is_per_pod):
        return size.MISSING_REASON, summary
    copies = config.assignment.pod_count if is_per_pod else config.assignment.world_size
    if copies == 1 or (asked and asked.min_nodes >= copies):
        return None
    if config.assignment.replica or variables.get(world.SWITCH_VARIABLE) == "0":
        return None
    return "WorldMismatch", (
        f"ran {launch.launcher.name} out of trainshed's reach, so each worker would train a world"
        " of its own. Have the script keep PYTHONPATH, as in PYTHONPATH=src:$PYTHONPATH, and use"
        " Python 3.10 or newer with none of -E, -I and -S"
    )


def _listed(pid: int, name: str) -> list[str]:
    return os.fsdecode(processes.read(pid, name)).split("\0")[:-1]
