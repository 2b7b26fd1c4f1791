"""Checkpoint storage: a run directory that loses nothing committed, and that Ray can read.

Every rank has a `Storage`. One process, the committer, also opens a `commit.run.Run` on it,
which is not exported here because the agent has no use for it:

    run = Run(storage, Retention(num_to_keep=2))      # committer: takes over, loads the state
    storage.probe(run.epoch)                          # each pod, before training
    upload = run.begin(name)                          # committer, then sent to the ranks
    storage.upload(checkpoint, upload)                # each rank that has files
    run.commit(upload, metrics, report_index)         # committer, when all ranks are done
    run.close(finished=True)

Where user code writes into the run directory itself, ranks call `storage.adopt(checkpoint)` in
place of `upload`, and the committer passes the result to `commit` as `directory`.
"""

from trainshed.checkpoints.checkpoint import Checkpoint
from trainshed.checkpoints.epochs import Claimant
from trainshed.checkpoints.errors import (
    DamagedRunError,
    ScoreError,
    StorageError,
    StorageFullError,
    StorageUnreachableError,
    StorageUnsharedError,
    StorageUnsupportedError,
    StorageUnwritableError,
    SupersededError,
)
from trainshed.checkpoints.retention import Entry, Retention, Status
from trainshed.checkpoints.storage import Storage, Upload

__all__ = [
    "Checkpoint",
    "Claimant",
    "DamagedRunError",
    "Entry",
    "Retention",
    "ScoreError",
    "Status",
    "Storage",
    "StorageError",
    "StorageFullError",
    "StorageUnreachableError",
    "StorageUnsharedError",
    "StorageUnsupportedError",
    "StorageUnwritableError",
    "SupersededError",
    "Upload",
]
