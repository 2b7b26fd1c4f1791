"""The agent's end of `standby.handover`: where a script's Pythons offer their work."""

import asyncio
import contextlib
import os
import pathlib
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence

from trainshed.agent.ipc.channel import peer_pid
from trainshed.agent.process import processes
from trainshed.launchers import python_command
from trainshed.standby import handover
from trainshed.standby.handover import Message

Take = Callable[[Message, Sequence[int], int], Awaitable[processes.Child | None]]

_RETRY_S = 1.0


def listen(scratch: pathlib.Path, take: Take) -> asyncio.Task[None]:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    (scratch / handover.DIRECTORY).mkdir(exist_ok=True)
    with handover.address(scratch) as path:
        pathlib.Path(path).unlink(missing_ok=True)
        listener.bind(path)
        os.chmod(path, 0o600)
    listener.setblocking(False)
    listener.listen(socket.SOMAXCONN)
    return asyncio.create_task(_accept(listener, take))


async def _accept(listener: socket.socket, take: Take) -> None:
    serving = set()
    while True:
        try:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError:  # we have no descriptor left
            await asyncio.sleep(_RETRY_S)
        else:
            serving.add(task := asyncio.create_task(_serve(connection, take)))
            task.add_done_callback(serving.discard)


async def _serve(connection: socket.socket, take: Take) -> None:
    with connection, contextlib.suppress(OSError):
        await _await_readable(connection)
        offer, descriptors = handover.receive(connection)
        try:
            worker = None
            if offer and offer["command"] and (python := python_command.parse(offer["command"])):
                offer["interpreter"] += python.flags
                worker = await take(offer, descriptors, peer_pid(connection))
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        if not worker:
            return
        with contextlib.suppress(ConnectionError):
            handover.send(connection, {"pid": worker.pid})
        await _await_readable(connection, worker.exit_code)
        if worker.exit_code.done():
            handover.send(connection, {"code": worker.exit_code.result()})
        else:  # the script has killed what it takes for the program
            processes.send(worker.pid, signal.SIGKILL)


async def _await_readable(connection: socket.socket, *others: asyncio.Future[int]) -> None:
    loop = asyncio.get_running_loop()
    readable: asyncio.Future[int] = loop.create_future()
    loop.add_reader(connection, lambda: None if readable.done() else readable.set_result(0))
    try:
        await asyncio.wait([readable, *others], return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(connection)
