"""Strikes a running job with one kind of fault, and times the way to its next step.

Each fault comes halfway between two checkpoints, which is what a random one costs on average.
"""

import contextlib
import datetime
import itertools
import os
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.peers import steps, targets
from benchmarks.peers.launchers import Launcher, OnCluster, TrainJob, running
from benchmarks.peers.targets import Samples
from tests.availability import release
from tests.e2e.cluster import Api, cut_off

KILL_INTERVAL_S = 30
SETTLING_STEPS = 20

PODS = "/api/v1/namespaces/default/pods"


def kill(launcher: Launcher, root: Path, repeats: int) -> Samples:
    """SIGKILL of the last rank every 30 s. Each time between two kills gives a goodput."""
    samples, kills = Samples(), []
    with running(launcher, root) as log:
        launcher.wait_until_warm()
        for _ in range(repeats):
            log.wait_for_steps(SETTLING_STEPS)
            victim = steps.find_pid(log.latest(launcher.workers - 1))
            if kills:  # the halfway mark that is nearest to 30 s
                time.sleep(max(0, kills[-1].time + KILL_INTERVAL_S - 0.25 - time.time()))
            kills.append(log.wait_until_halfway())
            with timing(samples, log):
                os.kill(victim, signal.SIGKILL)
        if isinstance(launcher, TrainJob):
            _compare_status(launcher, log, samples)
    step_s = _median_step_s(log)
    for one, other in itertools.pairwise(kills):
        gained_s = (other.number - one.number) * step_s
        samples.add(targets.GOODPUT, 100 * gained_s / (other.time - one.time))
    return samples


def vanish(launcher: OnCluster, root: Path, repeats: int) -> Samples:
    def delete(api: Api, pod: str) -> None:
        api.call("DELETE", f"{PODS}/{pod}", gracePeriodSeconds=0)

    return _lose_pods(launcher, root, repeats, delete)


def evict(launcher: OnCluster, root: Path, repeats: int) -> Samples:
    def ask(api: Api, pod: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        api.call("POST", f"{PODS}/{pod}/eviction", eviction)

    return _lose_pods(launcher, root, repeats, ask)


def cut(launcher: OnCluster, root: Path, repeats: int) -> Samples:
    """Rank 0's node loses its network. A job then avoids that node, so each cut needs a new one."""
    samples, api = Samples(), Api()
    for _ in range(repeats):
        release.wait_until_ready()
        with running(launcher, root) as log, contextlib.ExitStack() as healing:
            log.wait_for_steps(SETTLING_STEPS)
            node = api.call("GET", f"{PODS}/{launcher.pod_of(log.latest(0))}")["spec"]["nodeName"]
            leader = release.pods()[release.leader()]
            samples.add(targets.WITH_LEADER, int(leader["spec"]["nodeName"] == node))
            log.wait_until_halfway()
            with timing(samples, log):
                healing.enter_context(cut_off(node))
    return samples


def _median_step_s(log: steps.StepLog) -> float:
    times = [step.time for step in log.steps if step.rank == 0]
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(times))


def _compare_status(job: TrainJob, log: steps.StepLog, samples: Samples) -> None:
    """Over the whole run, up to the moment for which the status gives its figures."""
    job.wait_until_warm()
    status = job.status()
    told = status["goodput"]
    began, until = (
        datetime.datetime.fromisoformat(text).timestamp()
        for text in (status["history"][0]["startTime"], told["time"])
    )
    kept = [step for step in log.read() if step.time <= until][-1].number
    ours = kept * _median_step_s(log) / (until - began)
    theirs = told["productiveSeconds"] / told["elapsedSeconds"]
    samples.add(targets.GOODPUT_ERROR, 100 * abs(ours - theirs))
    samples.add(targets.TOLD_SECONDS, status["recovery"]["lastSeconds"])
    samples.add(targets.STANDBY_MEMORY, status["standby"]["memoryBytes"] / 2**20)


def _lose_pods(
    launcher: OnCluster, root: Path, repeats: int, strike: Callable[[Api, str], None]
) -> Samples:
    samples, api = Samples(), Api()
    runs, strikes = (repeats, 1) if launcher.backs_off else (1, repeats)
    for _ in range(runs):
        with running(launcher, root) as log:
            for _ in range(strikes):
                launcher.wait_until_warm()
                log.wait_for_steps(SETTLING_STEPS)
                pod = launcher.pod_of(log.latest(launcher.workers - 1))
                log.wait_until_halfway()
                with timing(samples, log):
                    strike(api, pod)
    return samples


@contextlib.contextmanager
def timing(samples: Samples, log: steps.StepLog):
    """From the fault, which is struck within, until training has resumed."""
    start, struck = len(log.steps), time.time()
    yield
    resumed = log.wait_for_restart(start)
    samples.add(targets.SECONDS, resumed.time - struck)
    samples.add(targets.REDONE, log.steps_redone(resumed))
