"""Connects a pod's workers to the coordinator, and runs the coordinator where it is named."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from trainshed import errors
from trainshed.agent import log
from trainshed.agent.ipc.channel import Channel
from trainshed.agent.pod import Pod
from trainshed.agent.process import processes
from trainshed.agent.replicas import tunnel
from trainshed.ipc.packets import Kind, Packet
from trainshed.protocol import framing, messages, stream

if TYPE_CHECKING:
    from trainshed.agent.replicas.coordinator import Coordinator

_REACH_S = 10.0  # then the worker is told, and it tries again or gives up
_REDIAL_S = 0.1


class Gateway:
    """It outlives attempts, and does nothing until it is told of a lighthouse."""

    def __init__(
        self, pod: Pod, tree: processes.Tree, on_error: Callable[[errors.PermanentError], None]
    ) -> None:
        self._pod, self._tree, self._on_error = pod, tree, on_error
        self._place: messages.Lighthouse | None = None
        self._moved = asyncio.Event()
        self._coordinator: Coordinator | None = None
        self._server: asyncio.Server | None = None
        self._tunnels: set[asyncio.Task[None]] = set()
        self._candidates: dict[Channel, stream.Stream] = {}  # a program's own link to the election
        self._questions: dict[Channel, asyncio.Task[None]] = {}

    def follow(self, place: messages.Lighthouse) -> None:
        if self._place and place.term <= self._place.term:
            return
        if self._place and place.pod != self._place.pod:
            log.say(f"the lighthouse has moved to pod {place.pod}")
        self._place = place
        if self._coordinator:
            self._coordinator.close()
        is_here = place.pod == self._pod.name
        self._coordinator = self._coordinate(place.term) if is_here else None
        # A node that has died closes no connection, and torchft would wait on one for a minute.
        for task in self._tunnels:
            task.cancel()
        for program in [*self._candidates, *self._questions]:
            self.leave_election(program)
        self._moved.set()
        self._moved = asyncio.Event()

    def _coordinate(self, term: int) -> "Coordinator":
        from trainshed.agent.replicas.coordinator import Coordinator
        from trainshed.agent.replicas.lighthouse import Lighthouse

        return Coordinator(term, Lighthouse(self._pod, self._tree, self._on_error))

    async def open(self, replica: messages.Replica) -> dict[str, str]:
        """Listen, and return the variables that torchft's programs read."""
        if not self._server:
            self._server = await asyncio.start_server(
                self._accept, "127.0.0.1", 0, family=socket.AF_INET
            )
        port = self._server.sockets[0].getsockname()[1]
        return {
            "TORCHFT_LIGHTHOUSE": f"http://127.0.0.1:{port}",
            "REPLICA_GROUP_ID": str(replica.index),
            "NUM_REPLICA_GROUPS": str(replica.count),
        }

    async def serve(self, link: stream.Stream) -> None:
        """The far end of a gateway's tunnel, which may have had its order before we do."""
        request = await link.receive()
        while self._place is None or self._place.term < request["term"]:
            await self._moved.wait()
        if self._coordinator and self._coordinator.term == request["term"]:
            await self._coordinator.serve(link, tunnel.Service(request["service"]))

    def ask_election(
        self, program: Channel, number: int, candidate: dict[str, Any], question: dict[str, Any]
    ) -> None:
        """The program is always answered, though with nothing if the election is out of reach."""
        fields = {"number": number}

        async def ask() -> None:
            try:
                if not (link := self._candidates.get(program)):
                    link = self._candidates[program] = await self._dial(tunnel.Service.ELECTION)
                    link.send(candidate)
                    await link.receive()
                link.send(question)
                fields.update(await link.receive())
            except stream.ERRORS:
                self.leave_election(program)

        task = self._questions[program] = asyncio.create_task(ask())
        task.add_done_callback(lambda _: program.send(Packet(Kind.ANSWER, fields)))

    def leave_election(self, program: Channel) -> None:
        if task := self._questions.pop(program, None):
            task.cancel()
        if link := self._candidates.pop(program, None):
            link.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._carry(reader, writer))
        self._tunnels.add(task)
        task.add_done_callback(self._tunnels.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(ConnectionError):
            link = await self._dial(tunnel.Service.LIGHTHOUSE)
            with contextlib.closing(link):
                await tunnel.splice(link, reader, writer)

    async def _dial(self, service: tunnel.Service) -> stream.Stream:
        deadline = time.monotonic() + _REACH_S
        while self._place is None:
            await self._moved.wait()
        place = self._place
        while place is self._place and time.monotonic() < deadline:
            try:
                link = await stream.dial(
                    place.host,
                    place.port,
                    key=self._pod.key,
                    pod=place.pod,
                    role=framing.Role.TUNNEL,
                )
            except stream.ERRORS:
                await asyncio.sleep(_REDIAL_S)
                continue
            if place is self._place:  # before Python 3.12, a dial can swallow a cancellation
                link.send({"service": service.value, "term": place.term})
                return link
            link.close()
        raise ConnectionError("the coordinator is out of reach")
