"""What a pod's programs have said of their progress, and of storage."""

import dataclasses
import time
from typing import Any

from trainshed.agent import log
from trainshed.agent.ipc.channel import Channel
from trainshed.protocol.messages import CheckpointSummary, Progress, WorkerTimes
from trainshed.protocol.pace import MAX_PACES, Pace
from trainshed.protocol.steps import MAX_WARNINGS, Saved, Saves, Steps

_OVERDUE_S = 2.0  # on top of the time of three steps


class PodProgress:
    def __init__(self) -> None:
        self.run: Progress | None = None  # in rank 0's pod
        self.in_step = False
        self.stepping: set[Channel] = set()  # programs that tell of their steps when probed
        self._counter: Channel | None = None  # the one whose steps count
        self._steps: Steps | None = None  # its own
        self._earlier = Steps()  # the totals of the programs that a script ran before it
        self._warnings: list[str] = []
        self._paces: dict[int, Pace] = {}
        self._times: dict[int, WorkerTimes] = {}
        self._at_storage: dict[Channel, str | None] = {}  # who is in a call to it, and any problem

    @property
    def steps(self) -> Steps | None:
        if not (told := self._steps):
            return None
        earlier, last_at = self._earlier, told.last_at or self._earlier.last_at
        return dataclasses.replace(
            told,
            count=earlier.count + told.count,
            seconds=earlier.seconds + told.seconds,
            saves=dataclasses.replace(
                told.saves, seconds=earlier.saves.seconds + told.saves.seconds
            ),
            first_at=earlier.first_at or told.first_at,
            last_at=last_at,
            has_optimizer=earlier.has_optimizer or told.has_optimizer,
            resting=time.time() - last_at > _OVERDUE_S + 3 * told.period_s,
            warnings=self._warnings,
            paces=[*self._paces.values()][:MAX_PACES],
        )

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
        for key in ("checkpoint", "best_checkpoint"):
            fields[key] = fields[key] and Saved(**fields[key])
        self._paces |= {pace["rank"]: Pace(**pace) for pace in fields.pop("paces", ())}
        fields["saves"] = Saves(**fields["saves"])
        told = Steps(**fields)
        self.stepping = {one for one in (*self.stepping, program) if not one.closed.is_set()}
        self._warnings = [*dict.fromkeys(self._warnings + told.warnings)][:MAX_WARNINGS]
        if program is not self._counter and (known := self.steps):
            if not self._takes_over(told, known):
                return
            self._earlier = known
        if told.leads and told.resumed_from and not (self._steps and self._steps.resumed_from):
            log.say(f"resuming after step {told.start} from {told.resumed_from}")
        self._counter, self._steps = program, told

    def _takes_over(self, told: Steps, known: Steps) -> bool:
        """Programs that train side by side take the same time, which must count only once."""
        if not known.loop:
            return bool(told.loop or told.has_optimizer)
        is_over = bool(self._counter and self._counter.closed.is_set())
        return is_over and bool(told.loop) and not 0 < told.first_at < known.last_at

    def note_storage(self, program: Channel, busy: bool, problem: str | None) -> None:
        if problem and not self.storage_problem:
            log.say(f"waiting for storage: {problem}")
        self._at_storage[program] = problem
        if not busy:
            del self._at_storage[program]
