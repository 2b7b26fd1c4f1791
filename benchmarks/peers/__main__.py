"""Measures trainshed beside its peers (docs/reference/performance.md). A missed target fails it.

A case is WHAT:LAUNCHER:WORKERS. `make bench` runs them all in a sandbox.
"""

import argparse
import contextlib
import fnmatch
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from benchmarks import results, sandbox
from benchmarks.peers import launchers, recovery, targets, training
from benchmarks.peers.state import cases as state
from benchmarks.peers.state import targets as state_targets
from benchmarks.steal import Steal

MEASURES = {
    "start": training.start,
    "step": training.step,
    "report": training.report,
    "kill": recovery.kill,
    "vanish": recovery.vanish,
    "evict": recovery.evict,
    "cut": recovery.cut,
}
# These differ by little, so they are run in turns: then a drift of the machine favours neither.
IN_TURNS = (
    ("start:trainshed:2", "start:job:2"),
    ("step:trainshed-every-step:2", "step:plain:2"),
    *((f"step:{name}-unsaved:2", f"step:{name}-unadapted:2") for name in targets.FRAMEWORKS),
)
FAULTS = {
    "kill": ("trainshed", "trainshed-reporting", "torchrun", "job-restarting", "ray"),
    "vanish": ("trainshed-spare", "trainshed", "job"),
    "evict": ("trainshed-reporting",),
    "cut": ("trainshed-spread",),  # last, since a node takes a while to get over it
}
RECOVERIES = [
    f"{fault}:{name}:{size}"
    for fault, names in FAULTS.items()
    for size in targets.SIZES
    for name in names
]
HEADLINE = [
    f"{case.format(name)}:2"
    for name in targets.FRAMEWORKS
    for case in (*targets.WARM_CASES, "kill:{}-torchrun", "evict:{}-unsaved")
]
ALONE = [*HEADLINE, "report:trainshed:2", *state.CASES, *RECOVERIES]
CASES = [*(case for pair in IN_TURNS for case in pair), *ALONE]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers", description=__doc__, epilog=f"cases: {' '.join(CASES)}"
    )
    parser.add_argument(
        "patterns", nargs="*", metavar="CASE", help="or a pattern: 'kill:*:8' (all)"
    )
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="of each case (3)")
    state.add_flags(parser)
    results.add_flag(parser)
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("it takes at least one repeat")
    options.cases = set()
    for pattern in options.patterns or ["*"]:
        if not (matches := fnmatch.filter(CASES, pattern)):
            parser.error(f"no case matches {pattern!r}: --help lists them")
        options.cases.update(matches)
    return options


def schedule(repeats: int) -> Iterator[tuple[str, int]]:
    for pair in IN_TURNS:
        yield from ((case, 1) for case in pair * repeats)
    yield from ((case, repeats) for case in ALONE)


def measure(case: str, root: Path, repeats: int) -> targets.Samples:
    what, name, workers = case.split(":")
    return MEASURES[what](launchers.with_workers(int(workers))[name], root, repeats)


def describe(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    options = parse()
    sandbox.require("make bench")
    figures: targets.Figures = {}
    verdicts, began = [], time.monotonic()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root,
        contextlib.closing(state.Cases(options)) as on_s3,
    ):
        if options.cases.difference(state.CASES):  # which time no start
            measure("start:trainshed:2", Path(root), 1)  # uncounted: it reads torch from the disk
        for case, repeats in schedule(options.repeats):
            if case not in options.cases:
                continue
            elapsed_s = time.monotonic() - began
            print(f"[{elapsed_s:4.0f} s] {case} (load {os.getloadavg()[0]:.1f})", flush=True)
            steal = Steal()
            try:
                run = on_s3.measure if case in state.CASES else measure
                samples = run(case, Path(root), repeats)
            except Exception:  # the other cases are still worth having
                traceback.print_exc()
                verdicts.append((False, f"{case} did not run to its end"))
                continue
            print(f"  {steal.since_last_look()}")
            for what, values in samples.items():
                figures.setdefault(case, targets.Samples()).add(what, *values)
                print(f"  {what}: {describe(figures[case][what])}", flush=True)
            results.save(figures, options.figures)
    print(f"[{time.monotonic() - began:4.0f} s] done")
    verdicts += [*targets.judge(figures), *state_targets.judge(figures)]
    results.conclude(verdicts)


if __name__ == "__main__":
    main()
