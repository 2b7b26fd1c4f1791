"""Writes $FILES files of $FILE_BYTES, or reads them back if the file `read` is in $RUN_DIR.

$WAY is `report` or `workdir`. It needs no torch, and logs its stages as steps.
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import steplog

import trainshed

BEGAN, WRITING, WRITTEN, REPORTED, READ = range(1, 6)

RANK, REPORTS = int(os.environ["RANK"]), os.environ["WAY"] == "report"
FILES, FILE_BYTES = int(os.environ["FILES"]), int(os.environ["FILE_BYTES"])
BLOCK_BYTES = min(FILE_BYTES, 2**22)


def reach(stage):
    steplog.stepped(RANK, stage, 0)


def wait_for(name):
    while not (steplog.RUN_DIR / name).exists():
        time.sleep(0.02)


def write(directory):
    os.makedirs(directory, exist_ok=True)
    block = os.urandom(BLOCK_BYTES)
    for number in range(FILES):
        with open(f"{directory}/{number}.bin", "wb") as file:
            for done in range(0, FILE_BYTES, BLOCK_BYTES):
                file.write(block[: FILE_BYTES - done])


def read(directory):
    total = 0
    for path in Path(directory).glob("*.bin"):
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                total += len(block)
    assert total == FILES * FILE_BYTES, total


def save():
    wait_for("write")
    reach(WRITING)
    with tempfile.TemporaryDirectory() if REPORTS else contextlib.nullcontext("out") as directory:
        if RANK == 0:
            write(directory)
        reach(WRITTEN)
        if REPORTS:
            checkpoint = trainshed.Checkpoint.from_directory(directory) if RANK == 0 else None
            trainshed.report({"step": 1}, checkpoint)
        reach(REPORTED)


def restore():
    kept = trainshed.get_checkpoint().as_directory() if REPORTS else contextlib.nullcontext("out")
    with kept as directory:
        read(directory)
        reach(READ)


if __name__ == "__main__":
    reach(BEGAN)
    restore() if (steplog.RUN_DIR / "read").exists() else save()
    wait_for("end")
