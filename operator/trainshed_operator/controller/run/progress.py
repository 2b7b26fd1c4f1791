"""Copies what rank 0 says of the run into the status."""

import contextlib
import datetime
import itertools
import json

from trainshed.protocol.job import RESUME_DIR
from trainshed.protocol.messages import Progress
from trainshed.protocol.steps import MAX_WARNINGS, Saved, Steps
from trainshed_operator.api.status import TERMINAL_STATES, Checkpoint, State
from trainshed_operator.controller.core import imposed_limits
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.run import resuming, steps

# Progress alone is written no more often than this. It also rides along with any other change.
WRITE_INTERVAL = datetime.timedelta(seconds=3)
MAX_METRICS = 32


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
    logged = steps.of_rank_zero(draft) or Steps()
    metrics = _metrics(draft, progress.metrics if is_own else {}, logged.metrics)
    latest, best = _checkpoints(draft, progress, logged, work_dir.path)
    told: dict[str, object] = {
        "reports": is_own and progress.reports,
        "metrics": metrics,
        "run_path": progress.run_path or (not draft.status.run_path and work_dir.run_path),
        "work_dir_path": work_dir.path,
        "checkpoint": latest,
        "best_checkpoint": best,
    }
    told = {name: value for name, value in told.items() if value}
    last = latest or draft.status.checkpoint
    if draft.controller.ending is State.FINISHED and last and f"/{RESUME_DIR}/" in last.path:
        told["checkpoint"] = None  # an adapter's own, which goes when the job succeeds
    told["warnings"] = _warnings(draft)
    if metrics:
        told["loss"] = _loss(metrics)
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


def _metrics(draft: Draft, reported: dict[str, str], logged: dict[str, str]) -> dict[str, str]:
    """A report replaces the last. What is logged adds up, also over attempts."""
    if not logged:
        return reported
    names = [*reported, *logged, *sorted(stored := draft.status.metrics or {})]
    values = stored | logged | reported
    return {name: values[name] for name in [*dict.fromkeys(names)][:MAX_METRICS]}


def _loss(metrics: dict[str, str]) -> str | None:
    """A printer column has one path, and programs have many names for it."""

    def rank(name: str) -> tuple[bool, bool, bool, int, str]:
        words = name.lower()
        is_of_evaluation = any(word in words for word in ("val", "test"))
        return words != "loss", is_of_evaluation, "train" not in words, len(name), name

    for name in sorted((name for name in metrics if "loss" in name.lower()), key=rank):
        with contextlib.suppress(ValueError):
            return f"{float(metrics[name]):.5g}"
    return None


def _warnings(draft: Draft) -> list[str] | None:
    if draft.status.state is State.SUSPENDED:
        return None  # the image may change now
    told = (m.state.steps.warnings for m in draft.members if m.state and m.state.steps)
    of_files = filter(None, (m.state.work_dir.warning for m in draft.members if m.state))
    of_packages = filter(None, (m.state.preparation.warning for m in draft.members if m.state))
    of_limits = filter(None, (imposed_limits.warn(m.pod) for m in draft.members[:1]))
    known = dict.fromkeys(
        itertools.chain(draft.status.warnings or (), of_limits, *told, of_files, of_packages)
    )
    return [*known][:MAX_WARNINGS] or None


def _checkpoints(
    draft: Draft, progress: Progress, logged: Steps, work_dir_path: str | None
) -> tuple[Checkpoint | None, Checkpoint | None]:
    """The latest and the best: those of `report()`, or else the framework's own."""
    stored = draft.status.checkpoint
    if progress.checkpoint or (stored and stored.step is None) or not logged.loop:
        latest, best = progress.checkpoint, progress.best_checkpoint
        return (
            _checkpoint(draft, latest.path, latest.metrics) if latest else None,
            _checkpoint(draft, best.path, best.metrics) if best else None,
        )

    def of_framework(saved: Saved, step: int | None) -> Checkpoint:
        path = steps.path_for_user(saved.path, logged, work_dir_path)
        return _checkpoint(draft, path, saved.metrics, step)

    return (
        of_framework(logged.checkpoint, logged.checkpoint.step) if logged.checkpoint else None,
        of_framework(logged.best_checkpoint, None) if logged.best_checkpoint else None,
    )


def _checkpoint(
    draft: Draft, path: str, metrics: dict[str, str], step: int | None = None
) -> Checkpoint:
    """One that we know keeps its time: each new attempt tells of the one that it resumes from."""
    for known in (draft.status.checkpoint, draft.status.best_checkpoint):
        if known and (known.path, known.step) == (path, step) and known.metrics == metrics:
            return known
    return Checkpoint(path=path, step=step, metrics=metrics, time=draft.now)
