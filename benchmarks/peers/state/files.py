"""Moves files with a program that does nothing else: many small ones, and one of each size."""

import contextlib
import time
from pathlib import Path

from benchmarks.peers import steps
from benchmarks.peers.launchers import running
from benchmarks.peers.state import targets
from benchmarks.peers.state.launchers import Job
from benchmarks.peers.state.usage import Usage
from benchmarks.peers.targets import Samples
from tests.e2e.cluster import WORKLOAD_PATIENCE_S, wait_until
from tests.support import s3, slow_s3

SMALL_FILES, SMALL_BYTES, DELAY_S = 500, 2**14, 0.02
BEGAN, WRITING, WRITTEN, REPORTED, READ = range(1, 6)  # as in the workload


def small(way: str, storage: slow_s3.SlowS3, root: Path, repeats: int) -> Samples:
    """One job stores them, and a second one with new pods reads them on both ranks."""
    samples = Samples()
    link = s3.Link(storage.server, delay_s=DELAY_S, address=slow_s3.NEAR_ADDRESS)
    with contextlib.closing(link):
        for repeat in range(repeats):
            variables = _variables(way, SMALL_FILES, SMALL_BYTES)
            job = Job("files", link.server, variables, run=f"small-{repeat}")
            samples.add(targets.UP, _store_small(job, way, root))
            samples.add(targets.DOWN, _read_small(job, way, storage, root))
    return samples


def sizes(way: str, storage: slow_s3.SlowS3, mibs: list[int], root: Path, repeats: int) -> Samples:
    """The largest is moved only once."""
    samples = Samples()
    for mib in mibs:
        for _ in range(1 if mib == max(mibs) else repeats):
            for what, value in _move_one(way, storage, mib, root).items():
                samples.add(targets.at_size(what, mib), value)
            storage.server.empty()
    return samples


def _store_small(job: Job, way: str, root: Path) -> float:
    """Until `report()` returns, or from the last write, at which the program ends, to Finished."""
    with running(job, root) as log:
        _let_write(log, "end")
        wait_until(lambda: job.status().get("state") == "Finished", job.status, WORKLOAD_PATIENCE_S)
        stored = _reached(log, REPORTED) if way == "report" else time.time()
        return stored - _reached(log, WRITTEN)


def _read_small(job: Job, way: str, storage: slow_s3.SlowS3, root: Path) -> float:
    """The working directory comes before the program starts, so from the job's first request."""
    written = storage.bytes_written()
    with running(job, root) as log:
        (log.folder / "read").touch()
        storage.wait_until_written(written + 200)
        asked = time.time()
        read = max(_reached(log, READ, rank) for rank in (0, 1))
        return read - (_reached(log, BEGAN) if way == "report" else asked)


def _move_one(way: str, storage: slow_s3.SlowS3, mib: int, root: Path) -> dict[str, float]:
    """Rank 0 writes a file. Once that is stored its pod is lost, and both ranks read the file."""
    job = Job("files", storage.server, _variables(way, 1, mib * 2**20))
    with running(job, root) as log:
        _reached(log, BEGAN, 1)
        written = storage.bytes_written()
        with Usage(log.folder) as usage:
            _let_write(log)
            storage.wait_until_written(written + mib * 2**20)
            stored = max(storage.wait_until_quiet(), _reached(log, REPORTED))
            (log.folder / "read").touch()
            struck = time.time()
            job.lose_pod(log.latest(0))
            read = max(_reached(log, READ, rank) for rank in (0, 1))
        return {
            targets.STORED: stored - _reached(log, WRITING),
            targets.RESTORED: read - struck,
            targets.MEMORY: usage.extra_memory / 2**20,
            targets.COPIES: usage.extra_files / (mib * 2**20),
        }


def _variables(way: str, count: int, size: int) -> dict[str, str]:
    return {"WAY": way, "FILES": str(count), "FILE_BYTES": str(size)}


def _let_write(log: steps.StepLog, *also: str) -> None:
    for rank in (0, 1):
        _reached(log, BEGAN, rank)
    for name in (*also, "write"):
        (log.folder / name).touch()


def _reached(log: steps.StepLog, stage: int, rank: int = 0) -> float:
    def times() -> list[float]:
        return [step.time for step in log.read() if (step.rank, step.number) == (rank, stage)]

    return wait_until(times, lambda: f"stage {stage} of rank {rank}", WORKLOAD_PATIENCE_S)[0]
