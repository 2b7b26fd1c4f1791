"""The cases with gigabytes of state, and a real S3 server behind a slow link."""

import argparse
import contextlib
import functools
import tempfile
from pathlib import Path

from benchmarks.peers.state import faults, files, launchers, targets
from benchmarks.peers.targets import Samples
from tests.support import slow_s3

CASES = [
    *map(targets.faults, (*targets.PROGRAMS, *targets.PEERS)),
    *map(targets.ram, targets.PROGRAMS),
    *map(targets.small, targets.WAYS),
    *map(targets.sizes, targets.WAYS),
]
BYTES_PER_S = 100_000_000
STEP_S = 0.25
RAM_SAVE_EVERY = 8
LEAST_SAVE_S = 8  # a fault comes only once the save before it has settled


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the cases 'state-*'")
    for flag, default, least, words in (
        ("--state-mib", 1024, 1, "in each checkpoint"),
        ("--save-s", 60, LEAST_SAVE_S, "of training from one save to the next"),
        ("--period-s", 120, 0, "after a fault that give a goodput; 0 for none"),
    ):
        kind = functools.partial(_at_least, least)
        group.add_argument(
            flag, type=kind, default=default, metavar="N", help=f"{words} ({default})"
        )
    group.add_argument(
        "--sizes-mib",
        type=lambda text: sorted({_at_least(1, one) for one in text.split(",")}),
        default="100,1024,4096",
        metavar="N,N",
        help="of the file that 'state-sizes' moves (%(default)s)",
    )


class Cases:
    """They share a server, which starts with the first of them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._exits = options, contextlib.ExitStack()

    def close(self) -> None:
        self._exits.close()

    def measure(self, case: str, root: Path, repeats: int) -> Samples:
        _, name, _ = case.split(":")
        options, storage = self._options, self._storage
        storage.server.empty()
        if case == targets.small(name):
            return files.small(name, storage, root, repeats)
        if case == targets.sizes(name):
            return files.sizes(name, storage, options.sizes_mib, root, repeats)
        if case == targets.ram(name):
            plan = faults.Plan(options.state_mib, STEP_S, RAM_SAVE_EVERY, 0)
            peer = launchers.peer(f"{name}-ram", storage.server, plan.variables())
            return faults.save_to_ram(peer, plan, root, repeats)
        period_s = options.period_s if name in targets.WITH_GOODPUT else 0
        plan = faults.Plan(options.state_mib, STEP_S, round(options.save_s / STEP_S), period_s)
        if name in targets.PEERS:
            launcher = launchers.peer(name, storage.server, plan.variables())
        else:
            launcher = launchers.Job(name, storage.server, plan.variables(), sparePods=1)
        return faults.strike(launcher, storage, plan, root, repeats)

    @functools.cached_property
    def _storage(self) -> slow_s3.SlowS3:
        directory = Path(self._exits.enter_context(tempfile.TemporaryDirectory()))
        # It stands for another machine, and so yields the CPU to its clients.
        serving = slow_s3.serve(directory, BYTES_PER_S, most_gib=128, nice=10)
        return self._exits.enter_context(serving)


def _at_least(least: int, text: str) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)
