"""The lighthouse and the arbiter of one term, in the agent that the operator has named."""

import contextlib
from typing import Any

from trainshed.agent.replicas import tunnel
from trainshed.agent.replicas.election import Arbiter, Seat
from trainshed.agent.replicas.lighthouse import Lighthouse
from trainshed.protocol import stream


class Station:
    def __init__(self, term: int, lighthouse: Lighthouse) -> None:
        self.term = term
        self._lighthouse = lighthouse
        self._arbiter = Arbiter(term)
        self._visitors: set[stream.Stream] = set()

    async def serve(self, link: stream.Stream, service: tunnel.Service) -> None:
        self._visitors.add(link)
        try:
            if service is tunnel.Service.ARBITER:
                await self._arbitrate(link)
            else:
                reader, writer = await self._lighthouse.connect()
                with contextlib.closing(writer):
                    await tunnel.splice(link, reader, writer)
        finally:
            self._visitors.discard(link)

    def close(self) -> None:
        self._lighthouse.close()
        for link in self._visitors:
            link.close()

    async def _arbitrate(self, link: stream.Stream) -> None:
        hello = await link.receive()
        seat = self._arbiter.join(hello["group"], reading=hello["reading"], held=hello["held"])
        try:
            link.send({})
            while True:
                link.send({"answer": await self._answer(seat, await link.receive())})
        finally:
            self._arbiter.leave(seat)

    async def _answer(self, seat: Seat, question: dict[str, Any]) -> int | None:
        match question["about"]:
            case "report":
                return await self._arbiter.report(seat, checkpoint=question["checkpoint"])
            case "finish":
                return self._arbiter.finish(seat)
            case "readers":
                return self._arbiter.has_readers()
            case "saved":
                self._arbiter.saved(seat)
            case "outcome":
                await self._arbiter.await_outcome()
        return None
