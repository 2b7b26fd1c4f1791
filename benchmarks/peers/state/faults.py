"""Trains with large checkpoints, and times the saves and the way back from each fault."""

import dataclasses
import itertools
import os
import signal
import statistics
import time
from pathlib import Path

from benchmarks.peers import steps
from benchmarks.peers.launchers import Launcher, running
from benchmarks.peers.recovery import PODS
from benchmarks.peers.state import targets
from benchmarks.peers.state.launchers import Job
from benchmarks.peers.targets import GOODPUT, REDONE, Samples
from tests.e2e.cluster import Api
from tests.support.slow_s3 import SlowS3

RAM_SAVES = 3  # in each repeat
PACED_STEPS = 4  # before a save or a fault, so that the rush to it disturbs neither
SETTLING_STEPS = 8


@dataclasses.dataclass(frozen=True)
class Plan:
    mib: int
    step_s: float
    every: int  # steps between two saves
    period_s: float  # from a fault to the next. At 0, no goodput is measured

    def variables(self) -> dict[str, str]:
        values = {"BALLAST_MIB": self.mib, "STEP_SECONDS": self.step_s}
        return {name: str(one) for name, one in (values | {"CHECKPOINT_EVERY": self.every}).items()}


def save_to_ram(launcher: Launcher, plan: Plan, root: Path, repeats: int) -> Samples:
    with running(launcher, root) as log:
        log.wait_for_number(RAM_SAVES * repeats * plan.every + 1)
    return Samples({targets.HELD: held_s(log.steps, plan)})


def strike(launcher: Launcher, storage: SlowS3, plan: Plan, root: Path, repeats: int) -> Samples:
    """Each repeat kills rank 1 halfway between two saves, which is what a random fault costs on
    average, and follows the period after it. A TrainJob then gets the other faults too."""
    with running(launcher, root) as log:
        run = _Run(launcher, storage, plan, log)
        log.wait_for_number(1)
        if isinstance(launcher, Job) and run.count_nodes(launcher) != 2:
            raise RuntimeError("the scheduler has put both ranks on one node")
        for _ in range(repeats):
            run.go_halfway()
            run.follow_period(run.kill(1))
            if isinstance(launcher, Job):
                run.settle()
                run.kill(0)
                for rank in (1, 0):
                    run.settle()
                    run.lose_pod(launcher, rank)
    run.samples.add(targets.HELD, *held_s(log.steps, plan))
    return run.samples


def held_s(taken: list[steps.Step], plan: Plan) -> list[float]:
    """How much longer than usual each step after a save took."""
    usual_s = _usual_step_s(taken, plan)
    return [gap_s - usual_s for step, gap_s in _gaps(taken) if step.number % plan.every == 0]


def goodput(taken: list[steps.Step], plan: Plan, struck: float) -> float:
    """The share of the period after a fault that went into steps beyond those before it."""
    before, after = (
        [step.number for step in taken if step.rank == 0 and step.time <= moment][-1]
        for moment in (struck, struck + plan.period_s)
    )
    return 100 * (after - before) * _usual_step_s(taken, plan) / plan.period_s


def _gaps(taken: list[steps.Step]) -> list[tuple[steps.Step, float]]:
    pairs = itertools.pairwise(step for step in taken if step.rank == 0)
    return [(one, later.time - one.time) for one, later in pairs if one.process == later.process]


def _usual_step_s(taken: list[steps.Step], plan: Plan) -> float:
    """Without the steps that were rushed."""
    return statistics.median(gap_s for _, gap_s in _gaps(taken) if gap_s >= plan.step_s)


class _Run:
    def __init__(self, launcher: Launcher, storage: SlowS3, plan: Plan, log: steps.StepLog) -> None:
        self._launcher, self._storage, self._plan, self._log = launcher, storage, plan, log
        self._api, self.samples = Api(), Samples()

    def go_halfway(self) -> None:
        """Through the next save, until that is in storage, and on."""
        every = self._plan.every
        self.settle()
        save = (self._log.latest(0).number // every + 1) * every
        written = self._storage.bytes_written()
        self._rush_to(save)
        self._storage.wait_until_written(written + self._plan.mib * 2**20)
        self.settle()
        self._rush_to(save + every // 2)

    def settle(self) -> None:
        """Until nothing is left to do of the last fault or save, and no save is about to begin."""
        self._log.wait_for_steps(SETTLING_STEPS)
        while True:
            self._launcher.wait_until_warm()
            self._storage.wait_until_quiet()
            since_save = self._log.latest(0).number % self._plan.every
            if SETTLING_STEPS <= since_save < self._plan.every - PACED_STEPS:
                return

    def kill(self, rank: int) -> float:
        victim = steps.find_pid(self._log.latest(rank))
        start, read, struck = len(self._log.read()), self._storage.bytes_read(), time.time()
        os.kill(victim, signal.SIGKILL)
        self._note_restart(targets.AFTER_KILL, start, read, struck)
        return struck

    def lose_pod(self, job: Job, rank: int) -> None:
        self.samples.add(targets.NODES, self.count_nodes(job))
        start, read, struck = len(self._log.read()), self._storage.bytes_read(), time.time()
        job.lose_pod(self._log.latest(rank))
        self._note_restart(targets.AFTER_LOSS, start, read, struck)

    def follow_period(self, struck: float) -> None:
        if self._plan.period_s:
            time.sleep(max(0, struck + self._plan.period_s - time.time()))
            self.samples.add(GOODPUT, goodput(self._log.read(), self._plan, struck))

    def count_nodes(self, job: Job) -> int:
        pods = (job.pod_of(self._log.wait_for_number(1, rank)) for rank in (0, 1))
        return len({self._api.call("GET", f"{PODS}/{pod}")["spec"]["nodeName"] for pod in pods})

    def _note_restart(self, what: str, start: int, read: int, struck: float) -> None:
        resumed = self._log.wait_for_restart(start)
        self.samples.add(targets.READ, (self._storage.bytes_read() - read) / 2**20)
        self.samples.add(what, resumed.time - struck)
        self.samples.add(REDONE, self._log.steps_redone(resumed))

    def _rush_to(self, number: int) -> None:
        (rush := self._log.folder / "rush-until").write_text(str(number - PACED_STEPS))
        self._log.wait_for_number(number)
        rush.unlink()  # or a restart would rush through the steps that it repeats
