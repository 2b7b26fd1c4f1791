"""Copies what rank 0 says of the run into the status."""

import datetime
import json

from trainshed.protocol.messages import CheckpointSummary, Progress
from trainshed_operator.api.status import TERMINAL_STATES, Checkpoint
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.run import resuming

# Progress alone is written no more often than this. It also rides along with any other change.
WRITE_INTERVAL = datetime.timedelta(seconds=3)


def latest(draft: Draft) -> Progress | None:
    if draft.job.status.state in TERMINAL_STATES:
        return None
    return resuming.reported(draft)[0]


def note_failure_limits(draft: Draft) -> None:
    if (progress := latest(draft)) and progress.failure_limits:
        draft.controller.script_limits = progress.failure_limits


def note(draft: Draft) -> None:
    """What a new attempt does not know yet stays as the last one left it."""
    if draft.job.status.state in TERMINAL_STATES:
        return
    progress, work_dir = resuming.reported(draft)
    is_own = not resuming.is_inherited(draft, progress)
    told = {
        "reports": is_own and progress.reports,
        "metrics": is_own and progress.metrics,
        "run_path": progress.run_path or (not draft.status.run_path and work_dir.run_path),
        "work_dir_path": work_dir.path,
        "checkpoint": _checkpoint(draft, progress.checkpoint),
        "best_checkpoint": _checkpoint(draft, progress.best_checkpoint),
    }
    told = {name: value for name, value in told.items() if value}
    if progress.return_value:
        told["return_value"] = json.loads(progress.return_value)
    changed = {name: value for name, value in told.items() if getattr(draft.status, name) != value}
    if changed and may_write(draft):
        for name, value in changed.items():
            setattr(draft.status, name, value)


def may_write(draft: Draft) -> bool:
    """Whether progress may go into the status now. If so, it is taken to."""
    last = draft.controller.progress_written
    if due := draft.status != draft.job.status or draft.reached(last and last + WRITE_INTERVAL):
        draft.controller.progress_written = draft.now
    return due


def _checkpoint(draft: Draft, summary: CheckpointSummary | None) -> Checkpoint | None:
    """One that we know keeps its time: each new attempt tells of the one that it resumes from."""
    if summary is None:
        return None
    for known in (draft.status.checkpoint, draft.status.best_checkpoint):
        if known and (known.path, known.metrics) == (summary.path, summary.metrics):
            return known
    return Checkpoint(path=summary.path, metrics=summary.metrics, time=draft.now)
