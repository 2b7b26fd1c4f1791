"""Runs the programs that prepare a pod, with their output in its log."""

import asyncio
import contextlib
import os
import pathlib
import re
import signal
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trainshed.agent import log
from trainshed.agent.process import output, processes

_DRAIN_S = 2.0  # a daemon that it has started may hold its output open
_DETAIL_CHARACTERS = 3000


class Outcome(NamedTuple):
    code: int
    output: str  # its end

    @property
    def complaint(self) -> str:
        """The line that best says what went wrong."""
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        errors = [line for line in lines if re.match(r"(?i)(error|fatal):|\u00d7", line)]
        # Of a build that has failed, pip's own lines say only that.
        if errors and "subprocess-exited-with-error" in errors[0]:
            errors = [e for e in errors if not re.search(r"subprocess|\u00d7", e)]
            errors = errors or [line for line in lines if re.match(r"\w+Error: ", line)]
        return (errors or lines[-1:] or [f"it exited with {self.code}"])[0]


async def run(
    tree: processes.Tree,
    argv: Sequence[str],
    variables: Mapping[str, str],
    directory: pathlib.Path,
    channel: socket.socket | None = None,
) -> Outcome:
    """The program takes `channel` over."""
    reading, writing = os.pipe()
    pump = output.Pump(reading, log.STDERR, b"")
    try:
        passed = [channel.fileno()] if channel else []
        child = tree.spawn(argv, variables, directory, writing, writing, passed)
    except (OSError, ValueError) as error:
        return Outcome(127, f"cannot run {argv[0]}: {getattr(error, 'strerror', error)}")
    finally:
        os.close(writing)
        if channel:
            channel.close()
    tree.spare(child.pid)  # an attempt that is stopped meanwhile leaves it to finish
    try:
        code = await asyncio.shield(child.exit_code)
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        raise
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(pump.drained.wait(), _DRAIN_S)
    return Outcome(code, pump.tail()[-_DETAIL_CHARACTERS:])
