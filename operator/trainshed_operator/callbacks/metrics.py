"""Each job's Prometheus metrics.

They are read from its status at each scrape, so a new leader goes on from the same values, and
goodput moves on between writes. Only the workers' times are counted here. Every label's value is
an object's name or comes from a closed set, but for the names of a bounded few of a job's metrics.
"""

import contextlib
import datetime
import functools
from collections.abc import Iterator

import prometheus_client
from prometheus_client.registry import Collector

from trainshed_operator.api.record import Recovery, RestartCause
from trainshed_operator.api.status import TERMINAL_STATES, State, Status
from trainshed_operator.callbacks.dispatcher import CallbackFactory
from trainshed_operator.callbacks.interfaces import (
    ControllerCallback,
    ReplicaGroupCallback,
    WorkerGroupCallback,
)
from trainshed_operator.callbacks.views import TrainRunContext, WorkerGroup, WorkerGroupPollStatus
from trainshed_operator.controller.core import reasons

PREFIX = "trainshed_"
MAX_RANKS = 256  # with series of their own: every scrape renders them all
MAX_METRICS = 16  # names in a job's life: a program may make up a new one at each step

# A counter's samples end in _total, and a summary's in _count and _sum.
FAMILIES = {
    "controller_state": ("gauge", "1 for the job's current state, 0 for states that it has left."),
    "stuck": ("gauge", "1 while the job waits for something that a person may have to fix."),
    "callback_blocked": ("gauge", "1 while a plug-in's hook holds the job up."),
    "workers": ("gauge", "The world size, or the size that the job waits for."),
    "completion_timestamp_seconds": ("gauge", "When the job ended."),
    "step": ("gauge", "The latest training step."),
    "saved_step": ("gauge", "The step of the newest checkpoint."),
    "durable_step": ("gauge", "The step of the newest checkpoint that is whole in storage."),
    "total_steps": ("gauge", "The step at which the training ends."),
    "estimated_end_timestamp_seconds": ("gauge", "When it will get there, at its present pace."),
    "loss": ("gauge", "The one of the job's metrics that seems to be the training loss."),
    "metric": ("gauge", "A number that the program has logged or reported, under its own name."),
    "warnings": ("gauge", "Untested versions of libraries, and hooks that do not fit."),
    "slow_rank_ratio": ("gauge", "A slow rank's own time in a step, over that of its peers."),
    "standby_ready": ("gauge", "1 while a restart would be warm."),
    "standby_memory_bytes": ("gauge", "What the processes that wait for a restart hold."),
    "failures": ("counter", "Failures, by the budget that they were counted against."),
    "restarts": ("counter", "Times that workers were stopped to be started again."),
    "recovery_seconds": ("summary", "Time from a fault to the next training step."),
    "recovery_start_timestamp_seconds": ("gauge", "When the recovery under way began."),
    "goodput_ratio": ("gauge", "Productive time over elapsed time."),
    "productive_seconds": ("gauge", "The steps that were kept, times the median time of a step."),
    "elapsed_seconds": ("gauge", "Time since the workers first ran, less suspensions."),
    "lost_work_seconds": ("counter", "The time of steps that were repeated or thrown away."),
    "unsaved_work_seconds": ("gauge", "The time of the steps since the last save."),
    "checkpoint_timestamp_seconds": ("gauge", "When the operator learnt of the latest checkpoint."),
    "worker_group_start_seconds": ("counter", "Time in successful starts, with the wait for pods."),
    "worker_group_shutdown_seconds": ("counter", "Time in the worker group's shutdowns."),
    "report_blocked_seconds": ("counter", "Time that a rank has spent in report()."),
    "checkpoint_sync_seconds": ("counter", "Time that a rank has waited for others in report()."),
    "checkpoint_transfer_seconds": ("counter", "Time that a rank has spent uploading checkpoints."),
}

# A field of `WorkerTimes` -> its family.
_WORKER_TIMES = {
    "report_s": "report_blocked_seconds",
    "checkpoint_sync_s": "checkpoint_sync_seconds",
    "checkpoint_transfer_s": "checkpoint_transfer_seconds",
}
_LONGEST_TIME_S = 1e9

Sample = tuple[str, str, dict[str, str], float]  # family, suffix, labels, value


def callbacks(registry: prometheus_client.CollectorRegistry) -> list[CallbackFactory]:
    collector = JobsCollector()
    registry.register(collector)
    return [functools.partial(MetricsCallback, collector=collector)]


class JobsCollector(Collector):
    def __init__(self) -> None:
        self.jobs: dict[tuple[str, str], MetricsCallback] = {}  # by namespace and name

    def collect(self) -> Iterator[prometheus_client.Metric]:
        """Runs on a thread, beside the loop that changes the jobs."""
        now = datetime.datetime.now(datetime.UTC)
        families = {
            name: prometheus_client.Metric(PREFIX + name, text, kind)
            for name, (kind, text) in FAMILIES.items()
        }
        for (namespace, name), job in self.jobs.copy().items():
            whose = {"namespace": namespace, "trainjob": name}  # Prometheus keeps `job` for itself
            for family, suffix, labels, value in job.samples(now):
                families[family].add_sample(PREFIX + family + suffix, whose | labels, value)
        yield from families.values()


class MetricsCallback(ControllerCallback, WorkerGroupCallback, ReplicaGroupCallback):
    def __init__(self, context: TrainRunContext, collector: JobsCollector) -> None:
        super().__init__(context)
        self._jobs, self._key = collector.jobs, (self.job.namespace, self.job.name)
        self._states = {self.job.status.state or State.INITIALIZING}
        self._blocked = False
        self._metric_names: set[str] = set()
        # By family and rank. Agents give totals for their attempt, and the counters run on.
        self._totals: dict[tuple[str, int], float] = {}
        self._told: dict[tuple[str, int], float] = {}
        self._jobs[self._key] = self

    def after_controller_state_update(self, previous_state: State, current_state: State) -> None:
        self._states |= {current_state}

    def after_execution_group_start(self, execution_group: WorkerGroup) -> None:
        for worker in execution_group.workers:
            for family in _WORKER_TIMES.values():
                self._told.pop((family, worker.world_rank), None)

    def after_worker_group_poll_status(self, worker_group_status: WorkerGroupPollStatus) -> None:
        ranks = min(self.job.status.workers, MAX_RANKS)
        for times in worker_group_status.worker_times:
            if 0 <= times.rank < ranks:
                for field, family in _WORKER_TIMES.items():
                    self._count((family, times.rank), getattr(times, field))

    def after_plugin_blocks(self, hook: str | None) -> None:
        self._blocked = hook is not None

    def close(self) -> None:
        if self._jobs.get(self._key) is self:  # and not a namesake that has come since
            del self._jobs[self._key]

    def samples(self, now: datetime.datetime) -> Iterator[Sample]:
        status = self.job.status
        current = status.state or State.INITIALIZING
        for state in sorted(self._states | {current}):
            yield "controller_state", "", {"state": state.value}, float(state is current)
        yield "callback_blocked", "", {}, float(self._blocked)
        yield from _course(status)
        yield from _training(status)
        yield from self._metrics(status)
        yield from _faults(status)
        yield from _goodput(status, now)
        for (family, rank), total in self._totals.copy().items():
            yield family, "_total", {"rank": str(rank)}, total

    def _metrics(self, status: Status) -> Iterator[Sample]:
        for name, text in (status.metrics or {}).items():
            if name in self._metric_names or len(self._metric_names) < MAX_METRICS:
                with contextlib.suppress(ValueError):
                    value = float(text)
                    self._metric_names.add(name)
                    yield "metric", "", {"name": name}, value

    def _count(self, key: tuple[str, int], total: float) -> None:
        told = self._told.get(key, 0.0)
        if told <= total < _LONGEST_TIME_S:
            self._totals[key] = self._totals.get(key, 0.0) + total - told
            self._told[key] = total


def _course(status: Status) -> Iterator[Sample]:
    yield "worker_group_start_seconds", "_total", {}, status.controller.start_seconds
    yield "worker_group_shutdown_seconds", "_total", {}, status.controller.shutdown_seconds
    if status.checkpoint and status.checkpoint.time:
        yield "checkpoint_timestamp_seconds", "", {}, status.checkpoint.time.timestamp()
    if status.completion_time:
        yield "completion_timestamp_seconds", "", {}, status.completion_time.timestamp()
    else:
        yield "workers", "", {}, status.workers
        yield "stuck", "", {}, float(status.reason in reasons.STUCK)


def _training(status: Status) -> Iterator[Sample]:
    if progress := status.progress:
        yield "step", "", {}, progress.step
        for name in ("saved_step", "durable_step", "total_steps"):
            if (step := getattr(progress, name)) is not None:
                yield name, "", {}, step
        if end := progress.estimated_end_time:
            yield "estimated_end_timestamp_seconds", "", {}, end.timestamp()
    with contextlib.suppress(ValueError):  # there is none
        yield "loss", "", {}, float(status.loss or "")
    if status.warnings:
        yield "warnings", "", {}, len(status.warnings)
    for slow in status.slow_ranks or ():
        labels = {"rank": str(slow.rank), "node": slow.node}
        yield "slow_rank_ratio", "", labels, 1 + slow.percent_slower / 100
    if status.standby:
        yield "standby_ready", "", {}, float(status.standby.ready)
        yield "standby_memory_bytes", "", {}, status.standby.memory_bytes


def _faults(status: Status) -> Iterator[Sample]:
    # increase() misses a counter's first step unless it has seen the 0. Ended jobs take no step.
    may_rise = status.state not in TERMINAL_STATES
    for budget, count in status.failures:
        if count or may_rise:
            yield "failures", "_total", {"budget": budget}, count
    for cause in RestartCause:
        if (count := (status.restarts or {}).get(cause, 0)) or may_rise:
            yield "restarts", "_total", {"cause": cause.value}, count
    recovery = status.recovery or Recovery()
    if recovery.count or may_rise:
        yield "recovery_seconds", "_count", {}, recovery.count
        yield "recovery_seconds", "_sum", {}, recovery.total_seconds
    if recovery.since:
        yield "recovery_start_timestamp_seconds", "", {}, recovery.since.timestamp()


def _goodput(status: Status, now: datetime.datetime) -> Iterator[Sample]:
    if status.goodput is None:
        return
    figures = status.goodput.at(now)
    yield "productive_seconds", "", {}, figures.productive_seconds
    yield "elapsed_seconds", "", {}, figures.elapsed_seconds
    yield "lost_work_seconds", "_total", {}, figures.lost_seconds
    if (ratio := figures.ratio(now)) is not None:
        yield "goodput_ratio", "", {}, ratio
    if figures.rate is not None:
        yield "unsaved_work_seconds", "", {}, figures.unsaved_seconds
