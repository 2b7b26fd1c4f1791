"""Both ends of a pod's link to the server. The leader's own pod needs no socket for it."""

import asyncio
import collections
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from trainshed.agent import log
from trainshed.agent.collective.outbox import Outbox
from trainshed.agent.collective.server import CollectiveServer
from trainshed.agent.pod import Pod
from trainshed.ipc.packets import READ_BYTES, Decoder, Kind, Packet
from trainshed.protocol import framing, stream
from trainshed.runtime import failures
from trainshed.runtime.attempt_config import AttemptConfig

REACH_TIMEOUT_S = 60.0
_RETRY_DELAYS_S = (0.02, 1.0)  # the first and the longest


class JoinError(Exception):
    """This pod cannot join its attempt. The message follows "rank 1 "."""


class _Link:
    """Packets over an authenticated stream."""

    def __init__(self, connection: stream.Stream) -> None:
        self._stream = connection
        connection.limit_reads(READ_BYTES)
        self._outbox = Outbox(connection.send_bytes, connection.drain)
        self._decoder = Decoder()
        self._received: collections.deque[Packet] = collections.deque()

    def send(self, packet: Packet) -> None:
        self._outbox.send(packet)

    async def receive(self) -> Packet:
        while not self._received:
            self._received += self._decode(await self._stream.receive_bytes())
        return self._received.popleft()

    async def forward(self, on_packet: Callable[[Packet], None]) -> NoReturn:
        """Hand over every further packet, until the link breaks."""

        def on_payload(payload: bytes) -> None:
            for packet in self._decode(payload):
                on_packet(packet)

        while self._received:
            on_packet(self._received.popleft())
        await self._stream.forward(on_payload)

    def _decode(self, payload: bytes) -> list[Packet]:
        try:
            return self._decoder.feed(payload)
        except (ValueError, TypeError, RecursionError) as error:
            raise framing.ProtocolError("a peer sent something other than a packet") from error

    def close(self) -> None:
        self._outbox.close()
        self._stream.close()


class _OwnPod:
    """The leader's pod as a member of its own collective server."""

    def __init__(self, receive: Callable[[Packet], None]) -> None:
        self._receive = receive

    def send(self, packet: Packet) -> None:
        self._receive(packet)

    def close(self) -> None:
        pass


async def serve(
    connection: stream.Stream,
    collective_server_for: Callable[[int], Awaitable[CollectiveServer | None]],
) -> None:
    """The leader's end, for as long as the peer stays."""
    with contextlib.closing(_Link(connection)) as link:
        request = await link.receive()
        if request.kind is not Kind.JOIN:
            return
        attempt = request.fields["attempt"]
        collective_server = await collective_server_for(attempt)
        if collective_server is None or not collective_server.join(link, request.fields["ranks"]):
            why = "is over" if collective_server is None else "already has these ranks"
            link.send(Packet(Kind.REFUSE, {"message": f"attempt {attempt} {why}"}))
            return
        try:
            await link.forward(collective_server.receive)
        finally:
            collective_server.lose(link)


class Membership:
    """A pod's end. `deliver` gets the server's answers, and `on_loss` a summary of a break."""

    def __init__(
        self,
        pod: Pod,
        config: AttemptConfig,
        deliver: Callable[[Packet], None],
        on_loss: Callable[[str], None],
    ) -> None:
        self._pod = pod
        self._config = config
        self._deliver = deliver
        self._on_loss = on_loss
        place = config.assignment
        self._leader = (
            f"rank 0's pod {place.leader_pod} ({place.leader_host}, port {place.leader_port})"
        )
        self._send: Callable[[Packet], None] | None = None
        self._cleanup = contextlib.ExitStack()

    async def join(self, own_server: CollectiveServer | None) -> int:
        """Wait until every pod has joined, and return the attempt's MASTER_PORT."""
        start = await (self._join_here(own_server) if own_server else self._join_leader())
        return int(start.fields["master_port"])

    def send(self, packet: Packet) -> None:
        if self._send:
            self._send(packet)

    def close(self) -> None:
        self._send = None
        self._cleanup.close()

    async def _join_here(self, collective_server: CollectiveServer) -> Packet:
        start: asyncio.Future[Packet] = asyncio.get_running_loop().create_future()

        def receive(packet: Packet) -> None:
            if start.done():
                self._deliver(packet)
            else:
                start.set_result(packet)

        member = _OwnPod(receive)
        self._cleanup.callback(collective_server.lose, member)
        if not collective_server.join(member, self._config.ranks):
            raise JoinError("found its ranks taken by another pod")
        self._send = collective_server.receive
        return await asyncio.shield(start)

    async def _join_leader(self) -> Packet:
        link = _Link(await self._dial())
        self._cleanup.callback(link.close)
        request = {"attempt": self._config.attempt, "ranks": list(self._config.ranks)}
        link.send(Packet(Kind.JOIN, request))
        try:
            answer = await link.receive()
        except stream.ERRORS as error:
            raise JoinError(f"lost {self._leader} before the start") from error
        if answer.kind is Kind.REFUSE:
            raise JoinError(f"was refused by {self._leader}: {answer.fields['message']}")
        self._send = link.send
        self._cleanup.callback(asyncio.create_task(self._listen(link)).cancel)
        return answer

    async def _dial(self) -> stream.Stream:
        place = self._config.assignment
        deadline = time.monotonic() + REACH_TIMEOUT_S
        delay, longest = _RETRY_DELAYS_S
        while True:
            try:
                return await stream.dial(
                    place.leader_host,
                    place.leader_port,
                    key=self._pod.key,
                    pod=place.leader_pod,
                    role=framing.Role.PEER,
                )
            except stream.ERRORS as error:
                problem = failures.headline(error)
            if time.monotonic() >= deadline:
                raise JoinError(
                    f"could not reach {self._leader} for {REACH_TIMEOUT_S:.0f} s ({problem}); "
                    "check that no NetworkPolicy or mesh blocks traffic between the job's pods"
                )
            await asyncio.sleep(delay)
            if delay < longest <= 2 * delay:
                log.say(f"still trying to reach {self._leader}: {problem}")
            delay = min(2 * delay, longest)

    async def _listen(self, link: _Link) -> None:
        try:
            await link.forward(self._deliver)
        except stream.ERRORS:
            link.close()
            self._on_loss(f"lost its connection to {self._leader}")
