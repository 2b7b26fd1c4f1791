"""The program of `trainshed doctor`'s jobs. It returns what it found, and removes what it wrote.

Its job has storage mounted but no run, so no agent writes there after it.
"""

import contextlib
import os
import pathlib
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from trainshed import checkpoints, collectives, context
from trainshed.checkpoints import errors, local
from trainshed.protocol import gpus
from trainshed.protocol.job import NODE_NAME_VARIABLE, POD_IP_VARIABLE
from trainshed.runtime import attempt_config, background
from trainshed.training import storage_faults

T = TypeVar("T")
Fault = dict[str, str]

REACH_TIMEOUT_S = 10.0
STORAGE_TIMEOUT_S = 120.0  # longer than a pod waits to see what another has written

_PAYLOAD = bytes(1 << 16)  # of many packets, since a wrong MTU lets small ones through
_LONGEST_MESSAGE = 600  # two of them must fit in a status


def main(config: dict[str, Any]) -> dict[str, Any]:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that a deleted probe cleans up
    found: dict[str, Any] = {"nodes": collectives.all_gather(os.environ.get(NODE_NAME_VARIABLE))}
    if len(found["nodes"]) > 1:
        found["peers"] = _fault_of(_reach_peers)
    if (grant := gpus.Grant.of(os.environ)).number:
        is_off = gpus.is_check_off(os.environ) or gpus.are_hidden(os.environ)
        found |= {"gpus": str(grant), "gpusChecked": not is_off}  # by the agent, before we began
    if path := config.get("storage"):
        found["storage"] = _fault_of(lambda: _try_storage(path))
    return found


class _FaultError(Exception):
    """All ranks raise it together, with the first rank's `Fault`."""


def _fault_of(check: Callable[[], object]) -> Fault | None:
    try:
        check()
    except _FaultError as error:
        return dict(error.args[0])
    return None


def _together(step: Callable[[], T], *, only_first: bool = False) -> list[T]:
    """Each rank's result. A thread takes the step, since a hard mount that is away never fails."""
    result: futures.Future[Any] = futures.Future()

    def take() -> None:
        try:
            result.set_result(None if only_first and _rank() else step())
        except Exception as error:
            result.set_exception(error)

    background.start(take)
    value = fault = None
    if not futures.wait([result], STORAGE_TIMEOUT_S).done:
        result = futures.Future()
        result.set_exception(errors.StorageUnreachableError("Storage does not answer"))
    if error := result.exception():
        reason = errors.REASONS.get(type(error), type(error).__name__.removesuffix("Error"))
        fault = {"reason": reason, "message": str(error)[:_LONGEST_MESSAGE]}
    else:
        value = result.result()
    faults, values = zip(*collectives.all_gather((fault, value)), strict=True)
    if first := next(filter(None, faults), None):
        raise _FaultError(first)
    return list(values)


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


def _try_storage(path: str) -> None:
    """Commits one checkpoint with a file of each rank, as a training run does."""
    config = attempt_config.current()
    assert config
    here: list[checkpoints.Storage] = []
    new_parents: list[pathlib.Path] = []
    runs: list[checkpoints.Run] = []

    def locate() -> None:
        storage = checkpoints.Storage.at(path, config.job.run)
        if warning := storage_faults.ephemeral_warning(storage):
            raise errors.StorageError(warning)
        if isinstance(storage.files, local.LocalFilesystem):
            new_parents.extend(p for p in pathlib.Path(storage.path).parents if not p.exists())
        here.append(storage)

    def begin() -> checkpoints.Upload:
        runs.append(checkpoints.Run(here[0], checkpoints.Retention()))
        return runs[0].begin()

    def send() -> None:
        here[0].probe(upload.epoch)
        with tempfile.TemporaryDirectory() as directory:
            pathlib.Path(directory, str(_rank())).write_bytes(_PAYLOAD)
            here[0].upload(checkpoints.Checkpoint(directory), upload)

    def commit() -> None:
        directory = f"{here[0].path}/{runs[0].commit(upload, {}, 0).directory}"
        for rank in range(config.assignment.world_size):
            if here[0].files.read(f"{directory}/{rank}") != _PAYLOAD:
                raise errors.StorageError("Storage gives back other bytes than were written")

    def remove() -> None:
        here[0].files.remove(here[0].path)
        with contextlib.suppress(OSError):  # another job has begun to use it
            for parent in new_parents:
                parent.rmdir()

    _together(locate)
    try:
        upload = _together(begin, only_first=True)[0]
        _together(send)
        _together(commit, only_first=True)
    except _FaultError:
        _fault_of(lambda: _together(remove, only_first=True))  # the first fault is the one to tell
        raise
    except BaseException:
        remove()
        raise
    _together(remove, only_first=True)
