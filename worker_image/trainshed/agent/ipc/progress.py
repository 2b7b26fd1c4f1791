"""What a pod's programs have said of their progress, and of storage."""

from typing import Any

from trainshed.agent import log
from trainshed.agent.ipc.channel import Channel
from trainshed.protocol.messages import CheckpointSummary, Progress, WorkerTimes
from trainshed.protocol.steps import Steps


class PodProgress:
    def __init__(self) -> None:
        self.run: Progress | None = None  # in rank 0's pod
        self.in_step = False
        self.steps: Steps | None = None
        self._times: dict[int, WorkerTimes] = {}
        self._at_storage: dict[Channel, str | None] = {}  # who is in a call to it, and any problem

    @property
    def worker_times(self) -> list[WorkerTimes]:
        return [times for _, times in sorted(self._times.items())]

    @property
    def is_at_storage(self) -> bool:
        return bool(self._at_storage)

    @property
    def storage_problem(self) -> str | None:
        return next(filter(None, self._at_storage.values()), None)

    def note(self, times: dict[str, Any], progress: dict[str, Any] | None) -> None:
        self._times[times["rank"]] = WorkerTimes(**times)
        if progress:
            for key in ("checkpoint", "best_checkpoint"):
                progress[key] = progress[key] and CheckpointSummary(**progress[key])
            known, self.run = self.run, Progress(**progress)
            if (found := self.run.resumed_from) and not (known and known.resumed_from):
                log.say(f"resuming from the checkpoint {found}")

    def note_steps(self, program: Channel, fields: dict[str, Any]) -> None:
        self.steps = Steps(**fields)

    def note_storage(self, program: Channel, busy: bool, problem: str | None) -> None:
        if problem and not self.storage_problem:
            log.say(f"waiting for storage: {problem}")
        self._at_storage[program] = problem
        if not busy:
            del self._at_storage[program]
