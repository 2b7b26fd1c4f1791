"""Measures how soon a slow rank of eight is named, false alarms, and what measuring costs.

`make bench-stragglers` runs it. All stages share one job, whose steps are paced by sleeps.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import results, sandbox
from benchmarks.peers.launchers import TrainJob, pod_spec, running
from tests.e2e.cluster import WORKLOAD_PATIENCE_S, kubectl, wait_until

RANKS = 8
LIMIT_S = 60
MOST_COST = 0.01  # of a step
STAGES = ("trials", "healthy", "cost")

Verdict = tuple[bool, str]


class PacedJob(TrainJob):
    def __init__(self) -> None:
        super().__init__(RANKS, workersPerPod=1)

    def manifest(self, folder: Path) -> dict[str, Any]:
        self.folder = folder
        self.order()
        manifest = super().manifest(folder)
        manifest["spec"] |= {
            "command": ["torchrun", "train.py"],
            "files": {"train.py": Path(__file__).with_name("workload.py").read_text()},
            "podTemplate": {"spec": pod_spec(folder, {})},
            "runConfig": {"storagePath": "none"},
        }
        return manifest

    def order(self, **orders: object) -> None:
        (self.folder / "orders.new").write_text(json.dumps(orders))
        (self.folder / "orders.new").rename(self.folder / "orders")

    def slow_ranks(self) -> set[int]:
        status = self.status()
        assert status["state"] == "Running", status
        return {slow["rank"] for slow in status.get("slowRanks", ())}

    def alarms(self) -> set[str]:
        """Events also tell of a rank that was named only between two looks at the status."""
        found = kubectl("get", "events", "--field-selector=reason=SlowRank", "-o", "json")
        return {event["metadata"]["name"] for event in json.loads(found)["items"]}

    def blocks(self, rank: int) -> list[list[float]]:
        path = self.folder / f"blocks-{rank}"
        return [*map(json.loads, path.read_text().split("\n")[:-1])] if path.exists() else []


def trials(job: PacedJob, count: int, figures: dict[str, object]) -> list[Verdict]:
    chance, delays, others = random.Random(0), [], 0
    for trial in range(count):
        slow, named, before = (3 * trial) % RANKS, set[int](), job.alarms()
        time.sleep(chance.uniform(0, 10))  # the pods report at fixed intervals
        job.order(slow=slow)
        began = time.monotonic()
        while slow not in named and time.monotonic() < began + 2 * LIMIT_S:
            time.sleep(0.5)
            named |= job.slow_ranks()
        delays.append(round(time.monotonic() - began, 1))
        job.order()
        wait_until(lambda: not job.slow_ranks(), job.status)
        others += max(len(named - {slow}), len(job.alarms() - before) - (slow in named))
        print(f"rank {slow}: after {delays[-1]} s, named {sorted(named)}", flush=True)
    in_time = sum(delay <= LIMIT_S for delay in delays)
    figures |= {"seconds to name": delays, "others named": others}
    spread = f"median {statistics.median(delays):.0f} s, longest {max(delays):.0f} s"
    return [
        (20 * in_time >= 19 * count, f"named within {LIMIT_S} s in {in_time} of {count}: {spread}"),
        (not others, f"{others} other ranks were named"),
    ]


def healthy(job: PacedJob, minutes: float, figures: dict[str, object]) -> list[Verdict]:
    known, alarms, end = job.alarms(), set[str](), time.monotonic() + 60 * minutes
    first_step = job.status()["progress"]["step"]
    while time.monotonic() < end:
        time.sleep(10)
        alarms |= job.alarms() - known  # as they come, since Events last for only an hour
    steps = job.status()["progress"]["step"] - first_step
    figures |= {"healthy minutes": minutes, "healthy steps": steps, "false alarms": len(alarms)}
    is_met = steps > 0 and not alarms and not job.slow_ranks()
    return [(is_met, f"{len(alarms)} alarms in {minutes:g} healthy minutes, of {steps} steps")]


def cost(job: PacedJob, pairs: int, figures: dict[str, object]) -> list[Verdict]:
    """Blocks of steps are timed and not timed in turn. It needs an otherwise idle machine."""
    first = len(job.blocks(0)) + 2
    first, last = first + first % 2, first + first % 2 + 2 * pairs
    job.order(alternate=True)
    wait_until(lambda: len(job.blocks(0)) > last, job.status, WORKLOAD_PATIENCE_S + 30 * pairs)
    job.order()
    wall, cpu = [], []
    for rank in range(RANKS):
        blocks = job.blocks(rank)[first:last]
        for timed, plain in zip(blocks[::2], blocks[1::2], strict=True):
            assert (timed[0], plain[0]) == (True, False)
            wall.append((timed[1] - plain[1]) / plain[1])
            cpu.append((timed[2] - plain[2]) / plain[1])
    by_cpu, by_wall = statistics.mean(cpu), statistics.median(wall)
    figures |= {"cost in CPU time": by_cpu, "cost in wall time": by_wall}
    return [
        (by_wall < MOST_COST, f"measuring changes a step's time by {by_wall:+.2%}"),
        (by_cpu < MOST_COST, f"measuring takes {by_cpu:.2%} of a step in CPU time"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)}")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=60, help="of healthy training")
    parser.add_argument("--pairs", type=int, default=12, help="of blocks, for the cost")
    results.add_flag(parser)
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    sandbox.require("make bench-stragglers")
    stages, job = options.stages or STAGES, PacedJob()
    figures: dict[str, object] = {}
    verdicts: list[Verdict] = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root, running(job, Path(root)):
        wait_until(lambda: len(job.blocks(0)) > 3, job.status, WORKLOAD_PATIENCE_S)
        if "trials" in stages:
            verdicts += trials(job, options.trials, figures)
        if "healthy" in stages:
            verdicts += healthy(job, options.minutes, figures)
        if "cost" in stages:
            verdicts += cost(job, options.pairs, figures)
    results.save(figures, options.figures)
    results.conclude(verdicts)


if __name__ == "__main__":
    main()
