"""A job that nothing disturbs: how soon it starts, how long a step takes, and what agents use."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.peers import steps, targets
from benchmarks.peers.launchers import Launcher, OnCluster, running
from benchmarks.peers.targets import Samples

WARM_UP_STEPS = 20
TIMED_STEPS = 200  # 10 s, in which an agent does each of its regular tasks
TIMED_REPORTS = 10_000


def start(launcher: Launcher, root: Path, repeats: int) -> Samples:
    samples = Samples()
    for _ in range(repeats):
        applied = time.time()
        with running(launcher, root) as log:
            log.wait_for_steps(1)
        samples.add(targets.FIRST_STEP, log.steps[0].time - applied)
    return samples


def step(launcher: Launcher, root: Path, repeats: int) -> Samples:
    samples = Samples()
    for _ in range(repeats):
        with running(launcher, root) as log:
            launcher.wait_until_warm()
            log.wait_for_steps(WARM_UP_STEPS)
            agents = _find_agents(log) if isinstance(launcher, OnCluster) else {}
            before = {role: _cpu_s(agent) for role, agent in agents.items()}
            first = log.latest(0)
            log.wait_for_steps(TIMED_STEPS)
            last = log.latest(0)
            wall_s = last.time - first.time
            # The mean, since a median would hide whatever happens once a second.
            samples.add(targets.STEP, 1000 * wall_s / (last.number - first.number))
            for role, agent in agents.items():
                samples.add(targets.AGENT_CPU[role], 100 * (_cpu_s(agent) - before[role]) / wall_s)
                samples.add(targets.AGENT_MEMORY[role], agent.memory_info().rss / 2**20)
    return samples


def report(_: Launcher, __: Path, repeats: int) -> Samples:
    """The median in a loop of nothing else, through two real agents on loopback."""
    samples = Samples()
    command = [sys.executable, "-m", "benchmarks.report_time", f"--reports={TIMED_REPORTS}"]
    for _repeat in range(repeats):
        samples.add(targets.REPORT, json.loads(subprocess.check_output(command))["median_ms"])
    return samples


def _find_agents(log: steps.StepLog) -> dict[str, psutil.Process]:
    first, other = (psutil.Process(steps.find_pid(log.latest(rank))).parent() for rank in (0, 1))
    agents = {targets.FIRST_AGENT: first, targets.OTHER_AGENT: other}
    for process in psutil.process_iter(["cmdline"]):
        if process.info["cmdline"] == first.cmdline() and process not in (first, other):
            agents[targets.IDLE_AGENT] = process
    return agents


def _cpu_s(process: psutil.Process) -> float:
    """By the clock that clock_getcpuclockid(3) would name: /proc counts only whole ticks."""
    return time.clock_gettime(~process.pid << 3 | 2)
