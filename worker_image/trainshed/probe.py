"""The program of `trainshed doctor`'s jobs. It returns what it found, and removes what it wrote.

Its job has storage mounted but no run, so no agent writes there after it.
"""

import contextlib
import os
import pathlib
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from trainshed import checkpoints, collectives, context
from trainshed.checkpoints import checks, errors, local
from trainshed.protocol import gpus
from trainshed.protocol.job import NODE_NAME_VARIABLE, POD_IP_VARIABLE
from trainshed.runtime import attempt_config, background
from trainshed.training import storage_faults

Fault = dict[str, str]

REACH_TIMEOUT_S = 10.0
STEP_TIMEOUT_S = 60.0

_PAYLOAD = bytes(1 << 16)  # of many packets, since a wrong MTU lets small ones through
_CLEAN_UP_S = 5.0
_LONGEST_MESSAGE = 600  # two of them must fit in a status


def main(config: dict[str, Any]) -> dict[str, Any]:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that a deleted probe cleans up
    found: dict[str, Any] = {"nodes": collectives.all_gather(os.environ.get(NODE_NAME_VARIABLE))}
    if len(found["nodes"]) > 1:
        found["peers"] = _fault_of(_reach_peers)
    found["gpus"] = os.environ.get(gpus.VARIABLE)  # which the agent has tried before we began
    if path := config.get("storage"):
        found |= _try_storage(path)
    return found


class _FaultError(Exception):
    """All ranks raise it together, with the first rank's `Fault`."""


def _fault_of(check: Callable[[], None]) -> Fault | None:
    try:
        check()
    except _FaultError as error:
        return dict(error.args[0])
    return None


def _together(step: Callable[[], object]) -> None:
    if first := next(filter(None, collectives.all_gather(_taken(step))), None):
        raise _FaultError(first)


def _taken(step: Callable[[], object]) -> Fault | None:
    """A thread takes the step, since a hard mount that is away never fails."""
    faults: list[Fault] = []
    is_done = threading.Event()

    def take() -> None:
        try:
            step()
        except Exception as error:
            reason = type(error).__name__.removesuffix("Error")
            faults.append({"reason": reason, "message": str(error)[:_LONGEST_MESSAGE]})
        is_done.set()

    background.start(take)
    try:
        is_done.wait(STEP_TIMEOUT_S)
    except SystemExit:
        is_done.wait(_CLEAN_UP_S)
        raise
    if not is_done.is_set():
        return {"reason": "StorageUnreachable", "message": "it does not answer"}
    return faults[0] if faults else None


def _rank() -> int:
    return context.get_context().get_world_rank()


def _reach_peers() -> None:
    """On a port that the kernel chooses, as torch's store, gloo and NCCL do."""
    ip = os.environ[POD_IP_VARIABLE]
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    with socket.create_server((ip, 0), family=family) as server:
        background.start(lambda: _answer(server))
        addresses = collectives.all_gather(server.getsockname()[:2])
        _together(lambda: _call(ip, addresses[_rank() - 1]))


def _answer(server: socket.socket) -> None:
    with contextlib.suppress(OSError), server.accept()[0] as peer, peer.makefile("rb") as stream:
        peer.sendall(stream.read(len(_PAYLOAD)))


def _call(own: str, address: tuple[str, int]) -> None:
    where = f"the pod at {own} cannot reach the pod at {address[0]} on port {address[1]}"
    try:
        peer = socket.create_connection(address, REACH_TIMEOUT_S)
    except OSError as error:
        raise ConnectionError(f"{where}: {error}") from None
    try:
        with peer, peer.makefile("rb") as stream:
            peer.sendall(_PAYLOAD)
            if stream.read(len(_PAYLOAD)) != _PAYLOAD:
                raise ConnectionError("the connection was closed")
    except OSError as error:
        raise BrokenPipeError(f"{where} with more than a handshake: {error}") from None


def _try_storage(path: str) -> dict[str, Fault | None]:
    config = attempt_config.current()
    assert config
    name = config.job.uid
    new_parents: list[pathlib.Path] = []

    def locate() -> None:
        storage = checkpoints.Storage.at(path, name)
        if warning := storage_faults.ephemeral_warning(storage):
            raise errors.StorageError(warning)
        if isinstance(storage.files, local.LocalFilesystem):
            new_parents.extend(p for p in pathlib.Path(storage.path).parents if not p.exists())

    def use() -> None:
        _together(locate)
        _together(lambda: checks.check_path(path))

    def on_rank(rank: int, step: Callable[[str, str], None]) -> Callable[[], None]:
        return lambda: step(path, name) if _rank() == rank else None

    def share() -> None:
        try:
            _together(on_rank(1, checks.look))
            _together(on_rank(0, checks.show))
            _together(on_rank(1, checks.expect))
        finally:
            _taken(on_rank(0, checks.forget))

    try:
        fault = _fault_of(use)
        return {"storage": fault} if fault else {"storage": None, "sharing": _fault_of(share)}
    finally:
        # Of pods that share them, the last to come here finds them empty.
        for parent in new_parents:
            with contextlib.suppress(OSError):
                parent.rmdir()
