"""Simulated agents: the real protocol and pacing on real sockets, but no workers."""

import asyncio
import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable
from typing import Any

from trainshed.agent.server.masking import Mask
from trainshed.agent.server.state_sender import TIMES_INTERVAL_S, StateSender
from trainshed.protocol import messages, stream
from trainshed.protocol.messages import AgentState, Failure, Order, Progress, WorkerTimes
from trainshed_operator.workers.manifests.pod_manifest import AGENT_PORT

_NO_SECRETS = Mask(())


class Agent:
    def __init__(self, pod: str, key: bytes, on_exit: Callable[[], None], *, brief: bool) -> None:
        """The workers of a `brief` one succeed as soon as they are started."""
        self.pod = pod
        self.state = AgentState()
        self.rank = 0
        self.started_at = 0.0  # when the order to run its latest attempt came
        self.reached_at = 0.0  # when an operator last got through
        self._key, self._on_exit, self._brief = key, on_exit, brief
        self._sender: StateSender | None = None
        self._writer: asyncio.StreamWriter | None = None

    def fail(self) -> None:
        failure = Failure(
            rank=self.rank, reason="Signal", summary="was killed by SIGKILL", time=time.time()
        )
        self._change(failure=failure)
        self._change(phase="ended")

    def report(self, count: int) -> None:
        """The progress that a worker gives each second while its program calls `report()`."""
        if self.rank and (count + self.rank) % TIMES_INTERVAL_S:
            return  # the sender would hold it back, and offering them all takes a core
        progress = Progress(reports=count, metrics={"step": str(count), "loss": f"{1 / count:.6g}"})
        times = WorkerTimes(rank=self.rank, report_s=count / 1000)
        self._change(progress=None if self.rank else progress, worker_times=[times])

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._writer:  # or a frozen operator's sockets would double our open files
            self._writer.close()
        self._writer = writer
        with contextlib.closing(writer), contextlib.suppress(*stream.ERRORS):
            link = await stream.accept(reader, writer, key=self._key, pod=self.pod)
            self._sender = sender = StateSender(link.send_bytes, _NO_SECRETS)
            with contextlib.closing(sender):
                sender.offer(self.state)
                self.reached_at = time.monotonic()
                while (order := messages.parse_order(await link.receive())).verb != "exit":
                    self._obey(order)
            self._on_exit()

    def _obey(self, order: Order) -> None:
        if order.assignment and order.attempt > self.state.attempt:
            self.started_at, self.rank = time.monotonic(), order.assignment.first_rank
            self.state = AgentState(attempt=order.attempt)
            self._change(phase="running", progressed=True)
            if self._brief:
                self._change(phase="ended", succeeded=True)
        elif order.verb != "run" and order.attempt >= self.state.attempt:
            self._change(attempt=order.attempt, phase="ended")

    def _change(self, **changes: Any) -> None:
        before, self.state = self.state, dataclasses.replace(self.state, **changes)
        if self._sender and self.state != before:
            self._sender.offer(self.state)


class Agents:
    """All of them behind one listening socket, told apart by the address that was dialled."""

    def __init__(self) -> None:
        self.by_address: dict[str, Agent] = {}
        self.by_job: dict[str, list[Agent]] = collections.defaultdict(list)

    async def listen(self) -> None:
        self._server = await asyncio.start_server(self._serve, "0.0.0.0", AGENT_PORT, backlog=4096)

    async def restart(self, job: str) -> float:
        """Fail one worker. Returns the seconds until the job's last agent is told to run again."""
        group = self.by_job[job]
        struck = time.monotonic()
        # The first and the last in turns: three failures in a row on one node would move the job.
        group[-(group[0].state.attempt % 2)].fail()
        async with asyncio.timeout(120):
            while any(agent.started_at < struck for agent in group):
                await asyncio.sleep(0.02)
        return max(agent.started_at for agent in group) - struck

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            if agent := self.by_address.get(writer.get_extra_info("sockname")[0]):
                await agent.serve(reader, writer)
