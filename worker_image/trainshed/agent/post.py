"""The agent's end of `worker.post`: it keeps the workers' news and passes their mail on."""

import asyncio
import collections
import contextlib
import os
import pathlib
from collections.abc import Callable
from typing import Any

from trainshed.agent import log
from trainshed.agent.outbox import Outbox
from trainshed.protocol.messages import CheckpointSummary, Failure, Progress, WorkerTimes
from trainshed.worker import post
from trainshed.worker.packets import CHUNK_BYTES, Decoder, Kind, Packet

_LAST_NEWS_WAIT_S = 2.0
_TIMES_DELAY_S = 0.25  # lets the times of a pod's ranks travel in one state


class PostOffice:
    def __init__(
        self,
        *,
        to_hub: Callable[[Packet], None],
        on_news: Callable[[], None],
        on_failure: Callable[[Failure], None],
    ) -> None:
        self.progress: Progress | None = None
        self.in_step = False
        self._to_hub = to_hub
        self._on_news = on_news
        self._on_failure = on_failure
        self._times: dict[int, WorkerTimes] = {}
        self._times_timer: asyncio.TimerHandle | None = None
        self._lines: dict[int, Outbox] = {}
        self._at_storage: dict[Outbox, str | None] = {}  # who is in a call to it, and any problem
        self._undelivered: dict[int, list[Packet]] = collections.defaultdict(list)
        self._leader_gone = False
        self._finished_leader: Outbox | None = None
        self._listening = contextlib.ExitStack()
        self._readers: set[asyncio.Task[None]] = set()

    @property
    def worker_times(self) -> list[WorkerTimes]:
        return [times for _, times in sorted(self._times.items())]

    @property
    def is_at_storage(self) -> bool:
        return bool(self._at_storage)

    @property
    def storage_problem(self) -> str | None:
        return next(filter(None, self._at_storage.values()), None)

    async def open(self, briefing_file: pathlib.Path) -> None:
        # The name must outlive the server: from Python 3.13 on, closing that removes the socket.
        path = self._listening.enter_context(post.address(briefing_file))
        server = await asyncio.start_unix_server(self._accept, path)
        self._listening.callback(server.close)
        os.chmod(path, 0o600)

    async def close(self) -> None:
        """Call when the workers are gone. What they sent last is still read."""
        if self._readers:
            await asyncio.wait(self._readers, timeout=_LAST_NEWS_WAIT_S)
        self._listening.close()
        for reader in self._readers:
            reader.cancel()

    def deliver(self, packet: Packet) -> None:
        if packet.kind is Kind.LEADER_GONE:
            self._leader_gone = True
            for line in self._lines.values():
                line.send(packet)
            return
        rank = packet.fields["to"]
        own = self._lines.get(rank)
        if own and not (packet.fields.get("opening") and own is self._finished_leader):
            own.send(packet)
        elif packet.kind is Kind.QUESTION:
            self._undelivered[rank].append(packet)

    def note_finish(self) -> None:
        """All ranks have finished a program. A shell script may start another."""
        self._finished_leader = self._lines.get(0)

    @property
    def has_finished(self) -> bool:
        """Whether rank 0 is past its training, and has started no other."""
        leader = self._finished_leader
        return leader is not None and self._lines.get(0, leader) is leader

    def waiting_ranks(self) -> list[int]:
        """Those with a question for rank 0, which has no line yet."""
        return [question.fields["from"] for question in self._undelivered.get(0, [])]

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._read(reader, writer))
        self._readers.add(task)
        task.add_done_callback(self._readers.discard)

    async def _read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        line, decoder = Outbox(writer.write, writer.drain), Decoder()
        with (
            contextlib.closing(writer),
            contextlib.closing(line),
            contextlib.suppress(OSError, ValueError, TypeError),
        ):
            while data := await reader.read(CHUNK_BYTES):
                for packet in decoder.feed(data):
                    self._receive(packet, line)
        self._lines = {rank: other for rank, other in self._lines.items() if other is not line}
        self._note_storage(line, busy=False, problem=None)

    def _receive(self, packet: Packet, line: Outbox) -> None:
        if packet.kind is Kind.HELLO:
            self._lines[packet.fields["rank"]] = line
            for waiting in self._undelivered.pop(packet.fields["rank"], []):
                line.send(waiting)
            if self._leader_gone:
                line.send(Packet(Kind.LEADER_GONE))
        elif packet.kind is Kind.NEWS:
            self._note(WorkerTimes(**packet.fields["times"]), packet.fields["progress"])
        elif packet.kind is Kind.STORAGE:
            self._note_storage(line, **packet.fields)
        elif packet.kind is Kind.IN_STEP:
            self.in_step = True
            self._on_news()
        elif packet.kind is Kind.FAILURE:
            self._on_failure(Failure(**packet.fields))
        else:
            self._to_hub(packet)

    def _note(self, times: WorkerTimes, progress: dict[str, Any] | None) -> None:
        self._times[times.rank] = times
        if progress:
            for key in ("checkpoint", "best_checkpoint"):
                progress[key] = progress[key] and CheckpointSummary(**progress[key])
            known, self.progress = self.progress, Progress(**progress)
            if (found := self.progress.resumed_from) and not (known and known.resumed_from):
                log.say(f"resuming from the checkpoint {found}")
            self._on_news()
        elif self._times_timer is None:
            loop = asyncio.get_running_loop()
            self._times_timer = loop.call_later(_TIMES_DELAY_S, self._announce_times)

    def _note_storage(self, line: Outbox, busy: bool, problem: str | None) -> None:
        before = self.storage_problem
        self._at_storage[line] = problem
        if not busy:
            del self._at_storage[line]
        if self.storage_problem != before:
            if not before:
                log.say(f"waiting for storage: {problem}")
            self._on_news()

    def _announce_times(self) -> None:
        self._times_timer = None
        self._on_news()
