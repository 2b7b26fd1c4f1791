"""Starts the agent's parts and runs them until it is told to exit."""

import asyncio
import os
import resource
import signal

from trainshed.agent import log, supervisor
from trainshed.agent.launch import account, environment
from trainshed.agent.pod import Pod
from trainshed.agent.process import processes
from trainshed.agent.recording import Recorder
from trainshed.agent.server import listener
from trainshed.agent.server.masking import Mask

_WANTED_DESCRIPTORS = 65536  # the leader holds a socket for every pod


def main() -> tuple[int, str]:
    """Return the exit code and the termination message, which may be empty."""
    try:
        pod = Pod.from_environment()
        mask = Mask.of_pod(pod, os.environ)
        account.provide(pod.scratch)
    except KeyError as error:
        return 1, f"the trainshed agent cannot start: the variable {error} is not set"
    except (OSError, ValueError) as error:
        return 1, f"the trainshed agent cannot start: {error}"
    _raise_descriptor_limit()
    os.environ.update(environment.of_virtual_environment(pod, os.environ))
    recorder = Recorder(pod, mask.text)
    log.start(recorder.note_output)
    try:
        code, message = asyncio.run(_serve(pod, mask, recorder))
        return code, mask.text(message)
    finally:
        log.flush()
        recorder.close()


async def _serve(pod: Pod, mask: Mask, recorder: Recorder) -> tuple[int, str]:
    tree = processes.Tree()
    agent = supervisor.Supervisor(pod, tree, recorder)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, agent.terminate)
    port = listener.Server(pod, agent, mask)
    try:
        await port.start()
    except OSError as error:
        return 1, f"the trainshed agent cannot listen on port {pod.port} of {pod.ip}: {error}"
    try:
        return await agent.run()
    finally:
        agent.standbys.close()
        await port.close()


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := min(_WANTED_DESCRIPTORS, hard)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
