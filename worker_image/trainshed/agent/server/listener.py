"""The agent's port: operators give orders on it, and other pods join the collective server."""

import asyncio
import contextlib
import resource
import socket
from typing import Any

from trainshed.agent import log
from trainshed.agent.collective import peers
from trainshed.agent.pod import Pod
from trainshed.agent.server.handshakes import PendingHandshakes
from trainshed.agent.server.masking import Mask
from trainshed.agent.server.state_sender import StateSender
from trainshed.agent.standby import teaching
from trainshed.agent.supervisor import Supervisor
from trainshed.protocol import framing, messages, stream

MAX_HANDSHAKES = 2048

_BACKLOG = 1024  # all of a job's pods dial the leader at once
_ACCEPTS_AT_ONCE = 32  # these take descriptors before they count as pending handshakes


class Server:
    def __init__(self, pod: Pod, agent: Supervisor, mask: Mask) -> None:
        self._pod = pod
        self._agent = agent
        self._mask = mask
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._handshakes = PendingHandshakes(min(MAX_HANDSHAKES, descriptors // 4))
        self._order_source: str | None = None  # the address that the last order came from
        self._connections: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        family = socket.AF_INET6 if ":" in self._pod.ip else socket.AF_INET
        listener = socket.create_server((self._pod.ip, self._pod.port), family=family)
        self._server = await asyncio.start_server(
            self._on_connection, sock=listener, backlog=_ACCEPTS_AT_ONCE
        )
        listener.listen(_BACKLOG)  # asyncio has one setting for both

    async def close(self) -> None:
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _on_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address = (writer.get_extra_info("peername") or [""])[0]
        # Port scanners and health checks are not worth a line in the user's log.
        with contextlib.closing(writer), contextlib.suppress(*stream.ERRORS):
            self._handshakes.enter(address, writer.close)
            try:
                link = await stream.accept(reader, writer, key=self._pod.key, pod=self._pod.name)
            finally:
                self._handshakes.leave(address, writer.close)
            if link.session.their_role is framing.Role.OPERATOR:
                await self._serve_operator(link, address)
            elif link.session.their_role is framing.Role.TUNNEL:
                await self._agent.gateway.serve(link)
            elif link.session.their_role is framing.Role.LEARNER:
                await teaching.teach(link, self._pod, self._agent.standbys.known())
            elif link.session.their_role is framing.Role.COPIER:
                self._agent.workdir.directories.serve(link)
            elif link.session.their_role is framing.Role.CHECKER:
                await self._agent.meet_checker(link)
            else:
                await peers.serve(link, self._agent.collective_server_for)

    async def _serve_operator(self, link: stream.Stream, address: str) -> None:
        sender = StateSender(link.send_bytes, self._mask)
        with contextlib.closing(sender), self._agent.watched_by(sender.offer):
            while True:
                if order := _understand(await link.receive()):
                    self._note_order_source(address)
                    self._agent.handle_order(order)

    def _note_order_source(self, address: str) -> None:
        """The job's own pods hold the key too. One that gives orders leaves this trace."""
        if self._order_source not in (None, address):
            log.say(f"orders now come from {address}, and no longer from {self._order_source}")
        self._order_source = address


def _understand(document: dict[str, Any]) -> messages.Order | None:
    try:
        return messages.parse_order(document)
    except ValueError as error:
        log.say(f"ignoring an order that this agent does not understand: {error}")
        return None
