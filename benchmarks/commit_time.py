"""Measures how the time to commit a checkpoint changes as a run grows.

Usage: python benchmarks/commit_time.py [--storage PATH_OR_URI] [--checkpoints N]

A commit is `Run.begin` plus `Run.commit`: records, snapshot and retention, but not the upload.
Runs made under --storage are removed afterwards.
"""

import argparse
import random
import statistics
import tempfile
import time
import uuid

from trainshed.checkpoints import Retention, Storage
from trainshed.checkpoints.commit.run import Run


def measure(storage: Storage, num_to_keep: int | None, count: int) -> str:
    retention = Retention(num_to_keep, "loss", "min")
    losses = random.Random(0)
    run = Run(storage, retention)
    times_ms = []
    for index in range(count):
        start = time.perf_counter()
        upload = run.begin()
        reserving = time.perf_counter() - start
        storage.files.write(f"{storage.path}/{upload.directory}/model", b"weights")
        start = time.perf_counter()
        run.commit(upload, {"step": index, "loss": losses.random()}, index)
        times_ms.append(1000 * (reserving + time.perf_counter() - start))
    start = time.perf_counter()
    Run(storage, retention)
    opening_ms = 1000 * (time.perf_counter() - start)
    tenth = count // 10
    means = [statistics.mean(times_ms[n * tenth : (n + 1) * tenth]) for n in (0, 4, 9)]
    figures = [*means, max(times_ms), opening_ms]
    return f"| {num_to_keep or 'all'} | " + " | ".join(f"{ms:.1f}" for ms in figures) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--storage", help="default: a temporary directory")
    parser.add_argument("--checkpoints", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.checkpoints < 10:
        parser.error("--checkpoints must be at least 10")
    print("Milliseconds; a tenth of the run is given as its mean.")
    print("| Kept | First tenth | Fifth tenth | Last tenth | Slowest | Opening after a crash |")
    with tempfile.TemporaryDirectory() as default:
        for num_to_keep in (2, None):
            storage = Storage.at(arguments.storage or default, f"benchmark-{uuid.uuid4().hex}")
            try:
                print(measure(storage, num_to_keep, arguments.checkpoints), flush=True)
            finally:
                storage.files.remove(storage.path)


if __name__ == "__main__":
    main()
