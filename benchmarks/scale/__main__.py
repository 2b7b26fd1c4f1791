"""Measures the operator at scale (docs/reference/performance.md). A missed target fails it.

The API server, etcd and the operator are real. Nodes and agents are simulated. Each stage gets a
control plane of its own, which is quicker than deleting its pods.
"""

import argparse
import asyncio
import gc
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import results, sandbox
from benchmarks.scale import fleet, job_controller, large_job, report_round, short_jobs, targets
from benchmarks.scale.figures import Figures
from tests.e2e.cluster import ROOT

STAGES = {
    "report-round": report_round.measure,
    "large-job": large_job.measure,
    "short-jobs": short_jobs.measure,
    # Just before the fleet's start, which is held against them: a machine's speed drifts.
    "tenth": fleet.tenth,
    "job-controller": job_controller.measure,
    "fleet": fleet.whole,
}
# By default the API server collects its garbage every few seconds, on the operator's cores.
GO_GC_PERCENT = "400"
SPARE_FILES = 5000  # for connections that are being replaced by a new leader's


def parse() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)} (all)")
    for flag, default, text in (
        ("--jobs", 1000, "in the fleet, and for the Job controller"),
        ("--pods", 10, "of each of those jobs"),
        ("--rest-s", 300, "at rest; the operator resyncs 10,000 pods once in that time"),
        ("--report-s", 30, "for which every worker reports"),
        ("--restarts", 100, "to time in the fleet"),
        ("--large-job", 1024, "its pods, and the report round's"),
        ("--short-jobs", 2000, "to run and delete"),
    ):
        explained = f"{text} ({default})"
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=explained)
    results.add_flag(parser)
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)  # a stage, and its file
    options = parser.parse_args()
    if unknown := [stage for stage in options.stages if stage not in STAGES]:
        parser.error(f"there is no stage {unknown[0]!r}: use {', '.join(STAGES)}")
    if sandbox.MARKER.exists() != bool(options.inside):
        parser.error("this starts sandboxes of its own, so run it outside any")
    _, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    pods = max(options.jobs * options.pods, options.large_job)
    if allowed < (needed := pods + min(pods + 200, SPARE_FILES)):
        parser.error(f"{pods} pods need {needed} open files, and `ulimit -Hn` is {allowed}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, allowed))
    return options


def run_in_sandbox(stage: str, directory: Path) -> tuple[bool, dict[str, float]]:
    """Returns whether the stage came to its end, and the figures that it gave."""
    script, found = ROOT / "hack/sandbox", directory / f"{stage}.json"
    variables = os.environ | {"SANDBOX_DIR": str(directory / stage), "GOGC": GO_GC_PERCENT}
    command = [sys.executable, "-m", __package__, *sys.argv[1:], "--inside", stage, found]
    try:
        subprocess.run([script, "up", "0"], env=variables, check=True, stdout=subprocess.DEVNULL)
        code = subprocess.run([script, "exec", *command], env=variables, cwd=ROOT).returncode
    finally:
        for log in sorted(directory.glob(f"{stage}/log/operator-*")):
            if trouble := [line for line in log.read_text().splitlines() if "INFO" not in line]:
                print(f"  {log.name} has {len(trouble)} lines of warnings, such as: {trouble[0]}")
        subprocess.run([script, "down"], env=variables, check=True, stdout=subprocess.DEVNULL)
    return code == 0, json.loads(found.read_text()) if found.exists() else {}


def main() -> None:
    options = parse()
    if options.inside:
        stage, path = options.inside
        gc.disable()  # the simulator's pauses, of up to a second, would count as the operator's
        asyncio.run(STAGES[stage](options, Figures(Path(path))))
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the sandbox is ended
    figures, verdicts = {}, []
    try:
        with tempfile.TemporaryDirectory(prefix="scale-") as directory:
            for stage in options.stages or STAGES:
                print(f"{stage} (load {os.getloadavg()[0]:.1f})", flush=True)
                ended, figures[stage] = run_in_sandbox(stage, Path(directory))
                verdicts += [] if ended else [(False, f"{stage} did not run to its end")]
                results.save(figures, options.figures)
    except KeyboardInterrupt:
        verdicts.append((False, "the run was interrupted"))
    results.conclude([*verdicts, *targets.judge(figures)])


if __name__ == "__main__":
    main()
