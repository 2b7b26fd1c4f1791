"""Turns a fork of the template into what a fresh worker would be."""

import contextlib
import importlib
import json
import os
import pathlib
import socket
import sys
from collections.abc import Iterator, Mapping
from typing import NoReturn

from trainshed.forking import guard, messages
from trainshed.integrations import patches
from trainshed.ipc import channel
from trainshed.runtime import attempt_config

_DESCRIPTORS = 3  # stdout, stderr and the socket to the agent


def become_worker(
    connection: socket.socket, started_with: Mapping[str, str], report: messages.Report
) -> list[str]:
    """Return the runner's command. `started_with` is the template's first environment."""
    order, (stdout, stderr, to_agent) = _wait_to_be_needed(connection)
    for source, target in ((stdout, 1), (stderr, 2)):
        os.dup2(source, target)
        os.close(source)
    variables = order.variables | {order.socket_variable: channel.address(to_agent)}
    # Only what differs: the interpreter and the libraries have set variables of their own.
    os.environ.update(variables.items() - started_with.items())
    os.chdir(variables["PWD"])  # an earlier attempt may have made it anew
    importlib.invalidate_caches()
    attempt_config.current.cache_clear()  # the template belongs to no attempt
    _renew_secrets()

    def start_over(reason: str) -> NoReturn:
        assert order.refusal_file
        with contextlib.suppress(OSError), open(order.refusal_file, "x") as file:
            file.write(reason)
            os.write(2, f"trainshed: {messages.fresh_workers_note(reason)}\n".encode())
        os.set_inheritable(to_agent, True)
        os.execve(order.argv[0], order.argv, variables)

    if order.refusal_file:
        patches.install()  # while they can still see that Ray and torch are imported
        sys.meta_path.insert(
            0, guard.Guard(report.variables_read, report.top_level_names, start_over)
        )
    return order.command


def _wait_to_be_needed(connection: socket.socket) -> tuple[messages.Order, list[int]]:
    connection.settimeout(None)  # whatever a library has made the default
    try:
        with _named(b"trainshed-idle"):
            _, descriptors, _, _ = socket.recv_fds(connection, 1, _DESCRIPTORS)
        os.setsid()  # only now does the agent count it among an attempt's processes
        connection.sendall(b"%d\n" % os.getpid())
        with connection.makefile("rb") as reader:
            return messages.Order(**json.loads(reader.readline())), descriptors
    except (OSError, ValueError, KeyboardInterrupt):
        os._exit(1)  # as when the agent has closed the connection


@contextlib.contextmanager
def _named(name: bytes) -> Iterator[None]:
    """In `ps`, where it would look like a worker."""
    file, before = pathlib.Path("/proc/self/comm"), b""
    with contextlib.suppress(OSError):
        before = file.read_bytes().rstrip(b"\n")
        file.write_bytes(name)
    yield
    with contextlib.suppress(OSError):
        file.write_bytes(before)


def _renew_secrets() -> None:
    """Draw again what the imports drew at random. Python's `random` sees to itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)
