"""The hook interfaces. docs/tasks/add-plugins.md gives their order.

Each job gets its own instance of each callback. A hook runs at least once: an operator that takes
over repeats the hooks that it cannot know to have run, on a new instance. So keep hooks
idempotent, and take times from `self.job.status`.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.spec import ScalingConfig
from trainshed_operator.api.status import State, Status
from trainshed_operator.callbacks.views import (
    ReplicaGroup,
    TrainRunContext,
    Worker,
    WorkerGroup,
    WorkerGroupContext,
    WorkerGroupPollStatus,
)
from trainshed_operator.controller.core.scaling_policy import ResizeDecision
from trainshed_operator.controller.failures.failure_policy import FailureDecision


class WorkerGroupAbandonedError(Exception):
    """Raised inside an `on_*` context manager whose start or shutdown was given up."""


class OperatorCallback:
    entry_point: ClassVar[str | None] = None  # the name that the operator loaded it by
    slowest_hook_s: ClassVar[float] = 0  # a hook that takes this long is not blocked, but at work

    @classmethod
    def check_settings(cls) -> None:
        """Called once, as the operator starts. An exception stops it, rather than every job."""

    def __init__(self, train_run_context: TrainRunContext) -> None:
        self._train_run_context = train_run_context

    @property
    def job(self) -> TrainJob:
        return self._train_run_context.job

    def close(self) -> None:
        """The TrainJob has been deleted, and this instance is called no more."""


class ControllerCallback(OperatorCallback):
    def after_controller_start(self, train_run_context: TrainRunContext) -> None:
        """The operator has seen the job for the first time."""

    def on_controller_start_worker_group(
        self, *, scaling_config: ScalingConfig, num_workers: int
    ) -> dict[str, str] | None:
        """May return a label selector to replace the spec's. The last non-empty one wins."""
        return None

    def after_controller_state_update(self, previous_state: State, current_state: State) -> None:
        """A step has been taken. The two states are equal if it changed none."""

    def before_controller_execute_failure_decision(self, failure_decision: FailureDecision) -> None:
        """A failure has been judged; `self.job.status.last_failure` is its root cause."""

    def before_controller_execute_resize_decision(self, resize_decision: ResizeDecision) -> None:
        """A group of this size is about to start, the first one included."""

    def before_controller_shutdown(self) -> None:
        """The pods have ended. An exception turns Finished into Errored."""

    def after_controller_finish(self, result: Status) -> None:
        """The job is Finished or Errored. An exception is only logged."""

    def before_controller_abort(self) -> None:
        """The job is being aborted or deleted. An exception is only logged."""


class ExecutionGroupCallback(OperatorCallback):
    def before_init_train_context(self, workers: list[Worker]) -> dict[str, list[Any]]:
        """May return one JSON value per worker under each key, for `get_context_args()`."""
        return {}

    def after_execution_group_start(self, execution_group: WorkerGroup) -> None:
        """What the start of a worker or replica group calls, unless that hook is overridden."""

    def before_execution_group_shutdown(self, execution_group: WorkerGroup) -> None:
        """What their shutdown calls, unless that hook is overridden."""


class ReplicaGroupCallback(ExecutionGroupCallback):
    """Called for a group that is replaced alone, never for a start or shutdown of all."""

    def before_replica_group_shutdown(self, replica_group: ReplicaGroup) -> None:
        """The group has failed and its workers are stopped. Its lost pods are replaced next."""
        self.before_execution_group_shutdown(replica_group)

    def after_replica_group_start(self, replica_group: ReplicaGroup) -> None:
        """The pods of the group that takes its place are ready. No user code has run there yet."""
        self.after_execution_group_start(replica_group)


class WorkerGroupCallback(ExecutionGroupCallback):
    @contextlib.contextmanager
    def on_worker_group_start(self) -> Iterator[None]:
        """Spans the start, from before the pods are created until all are ready."""
        yield

    def before_worker_group_start(self, worker_group_context: WorkerGroupContext) -> None:
        """The pods that are missing are about to be created."""

    def after_worker_group_start(self, worker_group: WorkerGroup) -> None:
        """Every pod is ready and has its ranks. No user code has run yet."""
        self.after_execution_group_start(worker_group)

    def after_worker_group_training_start(self, worker_group: WorkerGroup) -> None:
        """The agents have been told to start their workers."""

    def after_worker_group_poll_status(self, worker_group_status: WorkerGroupPollStatus) -> None:
        """The controller has looked at a running group, which it does when something changes."""

    @contextlib.contextmanager
    def on_worker_group_shutdown(self) -> Iterator[None]:
        """Spans the shutdown. Pods outlive a group's shutdown unless the job is ending."""
        yield

    def before_worker_group_shutdown(self, worker_group: WorkerGroup) -> None:
        """The group is about to be shut down. After a failure its workers are stopped already."""
        self.before_execution_group_shutdown(worker_group)

    def after_worker_group_shutdown(self, worker_group_context: WorkerGroupContext) -> None:
        """No worker of the group is left."""

    def before_worker_group_abort(self, worker_group_context: WorkerGroupContext) -> None:
        """The group is about to be killed, because the job is aborted or deleted."""

    def after_worker_group_abort(self, worker_group_context: WorkerGroupContext) -> None:
        """The group has been killed."""
