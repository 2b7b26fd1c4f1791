"""Follows the workload's log of steps, and finds the processes that wrote it."""

import contextlib
import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from trainshed.protocol.job import POD_NAME_VARIABLE

CHECKPOINT_EVERY = 10  # as in the workload
HALFWAY = CHECKPOINT_EVERY // 2


class Step(NamedTuple):
    time: float
    pid_namespace: int
    pid: int
    began_ns: int  # new pods reuse the ids of both namespaces and processes
    rank: int
    number: int

    @property
    def process(self) -> tuple[int, int, int]:
        return self.pid_namespace, self.pid, self.began_ns


class StepLog:
    def __init__(self, folder: Path) -> None:
        self.steps: list[Step] = []  # those that were trained
        self._replayed: list[Step] = []  # those of which only the hooks ran, after a rescue
        self.folder = folder
        self._path = folder / "steps.log"
        self._offset = 0

    def read(self) -> list[Step]:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            text, newline, _ = file.read().rpartition(b"\n")
            self._offset += len(text) + len(newline)
            for when, *numbers, is_trained in map(bytes.split, text.splitlines()):
                step = Step(float(when), *map(int, numbers))
                (self.steps if int(is_trained) else self._replayed).append(step)
        return self.steps

    def latest(self, rank: int) -> Step:
        return next(step for step in reversed(self.read()) if step.rank == rank)

    def wait_for_steps(self, count: int, timeout_s: float = 180) -> None:
        """Until rank 1, the last to start, has logged `count` more steps."""
        deadline, start = time.time() + timeout_s, len(self.read())
        while sum(step.rank == 1 for step in self.read()[start:]) < count:
            _pause(deadline)

    def wait_for_number(self, number: int, rank: int = 0, timeout_s: float = 180) -> Step:
        """Until the rank is at that step or beyond, and no longer."""
        deadline = time.time() + timeout_s
        while not any(step.rank == rank for step in self.read()):
            _pause(deadline)
        while (step := self.latest(rank)).number < number:
            _pause(deadline, 0.01)
        return step

    def wait_until_halfway(self, timeout_s: float = 180) -> Step:
        """Until rank 0 takes a step that is halfway between two checkpoints, and no longer."""
        deadline, past = time.time() + timeout_s, self.latest(0)
        while (step := self.latest(0)) is past or step.number % CHECKPOINT_EVERY != HALFWAY:
            _pause(deadline, 0.01)
        return step

    def wait_for_restart(self, start: int, timeout_s: float = 180) -> Step:
        """The first step trained by a process that wrote none of the first `start` lines."""
        deadline, old = time.time() + timeout_s, {step.process for step in self.steps[:start]}
        while not (new := [step for step in self.read()[start:] if step.process not in old]):
            _pause(deadline)
        return new[0]

    def steps_redone(self, resumed: Step) -> int:
        """How many of the steps that the attempt before had trained are trained again."""
        lasts = {step.rank: step for step in self.steps[: self.steps.index(resumed)]}.values()
        # A rank may have been stopped between a step and its line. A replay shows that step too.
        replayed = [step for step in self._replayed if step.process == resumed.process]
        return max(step.number for step in (*lasts, *replayed)) - resumed.number + 1


def find_pid(step: Step) -> int:
    """The id, as we see it, of the process in a pod or a pid namespace that logged `step`."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.stat(entry / "ns/pid").st_ino == step.pid_namespace:
                ids = (entry / "status").read_text().partition("NSpid:")[2].partition("\n")[0]
                if int(ids.split()[-1]) == step.pid:
                    return int(entry.name)
    raise ProcessLookupError(step)


def pod_name(step: Step) -> str:
    """Of the TrainJob's pod that took `step`. Its agent outlives the worker."""
    return psutil.Process(_find_agent(step)).environ()[POD_NAME_VARIABLE]


def kill_pod_of(step: Step) -> None:
    """All its processes at once. Even a forced deletion would leave them a moment."""
    os.kill(_find_agent(step), signal.SIGKILL)


def _find_agent(step: Step) -> int:
    return find_pid(step._replace(pid=1))


def _pause(deadline: float, seconds: float = 0.1) -> None:
    if time.time() > deadline:
        raise TimeoutError("the workload takes no steps")
    time.sleep(seconds)
