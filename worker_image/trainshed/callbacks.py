"""The hooks that run in the pods, for `runConfig.callbacks`. Names and order are Ray Train's.

A hook is recognised by its name, so a callback may inherit from these, from Ray's or from nothing.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from trainshed.checkpoints import Checkpoint
from trainshed.training.options import RunContext, TrainingReport

__all__ = [
    "ReportCallback",
    "RunContext",
    "TrainContextCallback",
    "TrainingReport",
    "UserCallback",
    "WorkerCallback",
]


class WorkerCallback:
    """Runs in every worker."""

    def after_init_train_context(self) -> None:
        """Before the backend starts."""

    def before_worker_shutdown(self) -> None:
        """When the worker has finished or failed. If it is being stopped, this has 3 s."""


class TrainContextCallback:
    """Runs in every worker, around the parts of `report`."""

    @contextlib.contextmanager
    def on_report(self) -> Iterator[None]:
        yield

    @contextlib.contextmanager
    def on_checkpoint_sync(self) -> Iterator[None]:
        """Around the wait for the other ranks, with or without a checkpoint."""
        yield

    @contextlib.contextmanager
    def on_checkpoint_transfer(self) -> Iterator[None]:
        """Around this rank's upload, in the thread that makes it."""
        yield


class ReportCallback:
    """Runs on rank 0, in the order of the reports."""

    def after_report(self, training_report: TrainingReport, metrics: list[dict[str, Any]]) -> None:
        """`metrics` has every rank's."""


class UserCallback:
    """Runs on rank 0, before any `ReportCallback`."""

    def after_report(
        self, run_context: RunContext, metrics: list[dict[str, Any]], checkpoint: Checkpoint | None
    ) -> None:
        """`metrics` has every rank's."""

    def after_exception(
        self, run_context: RunContext, worker_exceptions: dict[int, Exception]
    ) -> None:
        """Once for a failed attempt, with the first failure that rank 0 learns of."""
