"""Tries a pod's GPUs once, before its first program starts, with the libraries of its job."""

import asyncio
import functools
import json
import os

from trainshed import errors
from trainshed.agent import log
from trainshed.agent.launch import commands as programs
from trainshed.agent.pod import Pod
from trainshed.agent.preparation import commands, gpu_probe, gpu_verdict
from trainshed.agent.preparation.gpu_verdict import Finding
from trainshed.agent.process import processes
from trainshed.launchers.python_command import PythonCommand
from trainshed.protocol import gpus
from trainshed.runtime import local_run

TIMEOUT_S = 300.0  # a GPU that has failed can block a call for ever

_QUIET = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_CPP_MIN_LOG_LEVEL": "2"}


async def run(pod: Pod, tree: processes.Tree, grant: gpus.Grant) -> str | None:
    """Returns and raises as `gpu_verdict.judge` does."""
    if gpus.are_hidden(os.environ):
        return "CUDA_VISIBLE_DEVICES hides the job's GPUs from it"
    python = interpreter(pod)
    probe = functools.partial(_probe, pod, tree, python, grant.number)
    driver = await probe("driver")
    if driver is None:
        return f"the GPUs were not checked, since {python} is too old or has no ctypes"
    framework = (pod.job.framework or "").replace("torchft", "torch")
    names = [framework] if framework in gpu_probe.TRIALS else driver.libraries
    libraries = {}
    # One by one, since a GPU may admit only one process.
    for name in names if grant.make or driver.make else ():
        if found := await probe(name):
            libraries[name] = found
    try:
        warning = gpu_verdict.judge(grant, driver, libraries)
    except gpus.NodeError as error:
        if local_run.is_on():  # there is no other node
            raise errors.PermanentError(gpus.UNSUPPORTED, f"{gpus.TROUBLE}: {error.why}") from None
        raise
    if driver.names:
        log.say(f"the GPUs work: {len(driver.names)} of {driver.names[0]}")
    return warning


def interpreter(pod: Pod) -> str:
    """The program's, if the command tells."""
    try:
        command = programs.resolve(pod.job, pod.work_dir, os.environ).command
    except errors.PermanentError:  # it may be in a directory that has yet to be restored
        return pod.python
    return command.interpreter if isinstance(command, PythonCommand) else pod.python


async def _probe(
    pod: Pod, tree: processes.Tree, python: str, count: int, subject: str
) -> Finding | None:
    file = pod.scratch / f"gpus-{subject}.json"
    argv = [python, "-m", gpu_probe.__name__, subject, str(count), str(file)]
    file.unlink(missing_ok=True)
    try:
        await asyncio.wait_for(
            commands.run(tree, argv, _QUIET | os.environ, pod.library), TIMEOUT_S
        )
    except asyncio.TimeoutError:
        return Finding(error=f"no answer within {TIMEOUT_S:g} s")
    return Finding(**json.loads(file.read_text())) if file.exists() else None
