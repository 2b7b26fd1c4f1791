"""The template process: it imports the libraries, and then forks whenever it is asked."""

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

from trainshed.forking import forked_worker, libraries, messages
from trainshed.integrations import ray
from trainshed.integrations.torch import store_wait
from trainshed.runtime import failures

_PR_SET_PDEATHSIG = 1


def serve(encoded_setup: str, path: list[str]) -> list[str]:
    """Return only in a new worker, with the runner's command. `path` is a worker's `sys.path`."""
    setup = messages.Setup(**json.loads(encoded_setup))
    started_with = dict(os.environ)
    agent = socket.socket(fileno=setup.socket)
    agent.set_inheritable(False)
    try:
        report = _warm(setup, path)
    except Exception as error:
        report = messages.Report(problem=f"the template failed: {failures.headline(error)}")
    sys.stdout.flush()
    sys.stderr.flush()
    agent.sendall(messages.encode(report))
    while not report.problem:
        _, descriptors, _, _ = socket.recv_fds(agent, 1, 1)
        if not descriptors:
            break
        with socket.socket(fileno=descriptors[0]) as connection:
            if _fork_orphan():
                agent.close()
                return forked_worker.become_worker(connection, started_with, report)
            with contextlib.suppress(OSError):  # the agent no longer wants it
                connection.sendall(b"\n")
    os._exit(0)


def _warm(setup: messages.Setup, path: list[str]) -> messages.Report:
    before = set(sys.modules)
    _die_with_parent()
    users = {os.path.realpath(directory) for directory in setup.user_directories}
    safe = [entry for entry in sys.path if os.path.realpath(entry) not in users]
    sys.path[:] = safe
    ray.install()  # it sets variables that Ray reads on import
    read: dict[str, set[str]] = {}
    for name in setup.modules:
        with _noting_reads(read.setdefault(name.partition(".")[0], set())):
            _import_if_present(name)
    if not any(name in sys.modules for name in setup.modules):
        return messages.Report(problem=f"the image has no {setup.modules[0]}")
    importlib.import_module("trainshed.train_loop")  # or each worker would
    # Ray puts a directory of its own in front.
    front = sys.path[: sys.path.index(safe[0])]
    sys.path[:] = front + path + [entry for entry in sys.path if entry not in front + safe]
    if threading.active_count() > 1:
        return messages.Report(problem=f"importing {setup.modules[0]} starts a thread")
    if setup.needs_cuda and "torch" in sys.modules and not _cuda_survives_a_fork():
        return messages.Report(problem="CUDA does not initialise in a forked process")
    store_wait.wait_before_dialling()
    # A worker's collections would otherwise visit, and so copy, every page of the libraries.
    gc.freeze()
    return messages.Report(
        top_level_names=[name for name in sys.modules.keys() - before if "." not in name],
        variables_read={package: sorted(names) for package, names in read.items()},
    )


def _import_if_present(name: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not libraries.is_within(name, error.name or ""):
            raise


@contextlib.contextmanager
def _noting_reads(names: set[str]) -> Iterator[None]:
    kind: Any = type(os.environ)
    get = kind.__getitem__

    def noting(environment: object, name: str | bytes) -> object:
        names.add(os.fsdecode(name))
        return get(environment, name)

    kind.__getitem__ = noting
    try:
        yield
    finally:
        kind.__getitem__ = get


def _cuda_survives_a_fork() -> bool:
    """An import that so much as asks whether there is a GPU breaks CUDA for all children."""
    if (canary := os.fork()) == 0:
        code = 1
        try:
            _die_with_parent()
            sys.modules["torch"].ones(1, device="cuda").item()
            code = 0
        finally:
            os._exit(code)
    return os.waitpid(canary, 0)[1] == 0


def _fork_orphan() -> bool:
    """Fork twice, so that the agent adopts the new process. Return whether this is it."""
    try:
        middle = os.fork()
    except OSError:  # the workers may be using up the pod's processes; the agent will ask again
        return False
    if middle:
        os.waitpid(middle, 0)
        return False
    is_worker = False
    try:
        is_worker = os.fork() == 0
    finally:
        if not is_worker:
            os._exit(0)
    return True


def _die_with_parent() -> None:
    """Even in mid-import. An idle template also notices that the agent's socket has closed."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes  # some minimal builds lack it

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
