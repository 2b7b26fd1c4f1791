"""All channels of an attempt in one pod, and the socket for a Python that was given none."""

import asyncio
import contextlib
import os
import pathlib
import socket
from collections.abc import Callable

from trainshed.agent.ipc.channel import Channel, peer_pid
from trainshed.ipc.channel import agent_path
from trainshed.ipc.packets import Packet

_RETRY_S = 1.0


class Channels:
    def __init__(self, on_packet: Callable[[Channel, Packet | None], None]) -> None:
        self._on_packet = on_packet
        self._open: dict[Channel, None] = {}  # oldest first
        self._accepting: asyncio.Task[None] | None = None

    def add(self, connection: socket.socket, pid: int) -> Channel:
        channel = Channel(connection, pid, self._receive)
        self._open[channel] = None
        return channel

    @property
    def open(self) -> list[Channel]:
        return list(self._open)

    def of(self, pid: int) -> Channel | None:
        return next((channel for channel in reversed(self._open) if channel.pid == pid), None)

    def tell_all(self, packet: Packet) -> None:
        for channel in self._open:
            channel.send(packet)

    def listen(self, config_file: pathlib.Path) -> None:
        with contextlib.ExitStack() as unless_listening, agent_path(config_file) as path:
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            unless_listening.enter_context(listener).setblocking(False)
            pathlib.Path(path).unlink(missing_ok=True)  # the last attempt's
            listener.bind(path)
            os.chmod(path, 0o600)
            listener.listen(socket.SOMAXCONN)
            unless_listening.pop_all()
        self._accepting = asyncio.create_task(self._accept(listener))
        self._accepting.add_done_callback(lambda _: listener.close())

    def close(self) -> None:
        """Call when the workers are gone. What they sent last is still read."""
        if self._accepting:
            self._accepting.cancel()
        for channel in list(self._open):
            channel.read()
            channel.close()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # we have no descriptor left
                await asyncio.sleep(_RETRY_S)
            else:
                self.add(connection, peer_pid(connection))

    def _receive(self, channel: Channel, packet: Packet | None) -> None:
        if packet is None:
            del self._open[channel]
        self._on_packet(channel, packet)
