"""A `report()` round of many pods: the agents' own code at both ends of each link, but no workers.

In a cluster the pods work side by side, and here they share one process. So the collective server,
which has its own, is held still until all have called, and a round lasts from then until its last
answer is sent.
"""

import argparse
import asyncio
import contextlib
import itertools
import multiprocessing
import socket
import time
import types
from multiprocessing.connection import Connection

import psutil

from benchmarks.scale import api, targets
from benchmarks.scale.figures import Figures
from trainshed.agent.collective import peers
from trainshed.agent.collective.server import CollectiveServer
from trainshed.ipc.packets import Kind, Packet, Pattern
from trainshed.protocol import stream
from trainshed.protocol.job import Job
from trainshed.protocol.messages import Assignment
from trainshed.runtime.attempt_config import AttemptConfig

ROUNDS = 100
KEY, LEADER = b"the job's key", "leader"


async def measure(options: argparse.Namespace, figures: Figures) -> None:
    def note_loss(summary: str) -> None:
        answers.put_nowait(Packet(Kind.ERROR, {"message": summary}))

    pods, times = options.large_job, []
    answers: asyncio.Queue[Packet] = asyncio.Queue()
    listener = socket.create_server(("127.0.0.1", 0))
    answered, to_us = multiprocessing.Pipe(duplex=False)
    leader = multiprocessing.get_context("spawn").Process(
        target=_lead, args=(listener, pods, to_us), daemon=True
    )
    leader.start()
    pod, port = types.SimpleNamespace(key=KEY), listener.getsockname()[1]
    members = [
        peers.Membership(pod, _config(rank, pods, port), answers.put_nowait, note_loss)
        for rank in range(pods)
    ]
    await asyncio.gather(*(member.join(None) for member in members))

    server = psutil.Process(leader.pid)
    cpu = sum(server.cpu_times()[:2])
    for _ in range(ROUNDS):
        server.suspend()
        for rank, member in enumerate(members):  # as a report with no checkpoint does
            fields = {"operation": "report", "pattern": Pattern.MAX, "rank": rank}
            member.send(Packet(Kind.CALL, fields, [b""]))
        began = time.monotonic()
        server.resume()
        if not answered.poll(api.PATIENCE_S):
            raise TimeoutError("the server does not answer")
        times.append(answered.recv() - began)
        for _ in members:
            if (answer := await answers.get()).kind is not Kind.RESULT:
                raise RuntimeError(f"the round has failed: {answer}")
    figures.note_p99(targets.ROUND, times)
    figures.note("the server's CPU ms a round", 1000 * (sum(server.cpu_times()[:2]) - cpu) / ROUNDS)
    leader.kill()


def _config(rank: int, pods: int, port: int) -> AttemptConfig:
    assignment = Assignment(
        world_size=pods,
        pod_count=pods,
        pod_rank=rank,
        first_rank=rank,
        leader_pod=LEADER,
        leader_host="127.0.0.1",
        leader_port=port,
    )
    return AttemptConfig(
        job=Job(name="large", namespace="", uid=""), attempt=1, assignment=assignment
    )


def _lead(listener: socket.socket, pods: int, answered: Connection) -> None:
    class TimedServer(CollectiveServer):
        def receive(self, packet: Packet) -> None:
            super().receive(packet)
            if next(calls) % pods == 0:
                answered.send(time.monotonic())

    async def server_for(_: int) -> CollectiveServer:
        return server

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(*stream.ERRORS):
            await peers.serve(await stream.accept(reader, writer, key=KEY, pod=LEADER), server_for)

    async def run() -> None:
        await (await asyncio.start_server(serve, sock=listener, backlog=pods)).serve_forever()

    server, calls = TimedServer(pods, choose_port=lambda: 0), itertools.count(1)
    asyncio.run(run())
