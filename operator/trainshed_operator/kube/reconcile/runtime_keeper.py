"""Gives one job its runtime: the cluster's until the workers first start, and then its own copy.

The copy is stored before any status can name it, so an operator that takes over always finds it.
"""

import asyncio
import contextlib
import dataclasses
import datetime

from trainshed_operator.api import runtime as runtimes
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.runtime import NoRuntimeError, Runtime
from trainshed_operator.api.runtime_ref import NAMESPACED, NO_RUNTIME, RuntimeRef, TakenRuntime
from trainshed_operator.api.status import Status
from trainshed_operator.callbacks.events import Event
from trainshed_operator.kube.api.client import ApiError
from trainshed_operator.kube.reconcile import revisions
from trainshed_operator.kube.services import Services
from trainshed_operator.runtime import clock
from trainshed_operator.workers.manifests import pod_defaults
from trainshed_operator.workers.manifests.template import InvalidJobError

FORMAT_VERSION = 1

# A job that waits looks ever more rarely: thousands may wait for days.
SHORTEST_INTERVAL = datetime.timedelta(seconds=2)
LONGEST_INTERVAL = datetime.timedelta(seconds=30)
LONGEST_INTERVAL_WITHOUT = datetime.timedelta(seconds=5)
INTERVAL_PER_TIME_WAITED = 0.25
SHARED_FOR_S = 1  # how old a list may be for such a look


class RuntimeKeeper:
    def __init__(self, services: Services) -> None:
        self.look_again_at: datetime.datetime | None = None
        self._services = services
        self._runtime: Runtime | None = None
        self._problem: str | None = None
        self._generation: int | None = None  # of the spec at the last look
        self._waiting_since: datetime.datetime | None = None
        self._unseen: str | None = None  # why it may be missing the cluster's default
        self._has_told = False

    async def attach(self, job: TrainJob, now: datetime.datetime) -> TrainJob:
        """The job with its runtime, or with the reason why it has none."""
        status, spec = job.status, job.spec
        if (
            status.controller.ending
            or spec.abort
            or (spec.suspend and not status.attempt)
            or (status.attempt and self._taken == status.runtime and not self._problem)
        ):
            self.look_again_at = None
        elif self._generation != job.generation or now >= (self.look_again_at or now):
            await self.look(job, SHARED_FOR_S if self._generation == job.generation else 0)
            self._waiting_since = self._waiting_since or now
            interval = (now - self._waiting_since) * INTERVAL_PER_TIME_WAITED
            longest = LONGEST_INTERVAL_WITHOUT if self._problem else LONGEST_INTERVAL
            self.look_again_at = now + min(max(interval, SHORTEST_INTERVAL), longest)
            self._tell(job)
        return self._attached(job)

    async def is_outdated(self, job: TrainJob, next_status: Status) -> bool:
        """Whether the job is about to start or to fail by a runtime that has just changed."""
        if job.status.attempt or job.status.controller.ending or job.spec.abort:
            return False
        if not (next_status.attempt or next_status.controller.ending):
            return False
        before = self._taken, self._problem
        await self.look(job)
        return before != (self._taken, self._problem)

    async def look(self, job: TrainJob, oldest_s: float = 0) -> TrainJob:
        """As `attach`, whenever the last look was."""
        since = clock.now() - oldest_s
        try:
            self._runtime, self._problem = await self._find(job, since), None
        except NoRuntimeError as error:
            self._runtime, self._problem = None, str(error)
        except ApiError as error:
            if error.is_outage:
                raise
            self._runtime = None
            self._problem = f"cannot keep the job's copy of its runtime: {error.message}"
        self._generation = job.generation
        return self._attached(job)

    @property
    def _taken(self) -> TakenRuntime | None:
        return self._runtime.taken if self._runtime else None

    def _tell(self, job: TrainJob) -> None:
        if self._unseen and not (self._runtime or self._has_told):
            self._has_told = True
            message = f"{self._unseen}, so the job gets none, even if one is the default"
            self._services.post_event(Event(job, "ClusterRuntimesUnread", message, warning=False))

    def _attached(self, job: TrainJob) -> TrainJob:
        if job.runtime is self._runtime and job.runtime_problem == self._problem:
            return job
        return dataclasses.replace(job, runtime=self._runtime, runtime_problem=self._problem)

    async def _find(self, job: TrainJob, since: float) -> Runtime | None:
        ref, had = job.spec.runtime_ref, job.status.runtime
        if job.status.attempt:
            return await self._copy_of(job, had, since) if had else None
        if ref and ref.name == NO_RUNTIME:
            return None
        # One that is deleted to be made anew must not cost the job its place in a queue.
        had = had if had and runtimes.answers(ref, had) else None
        try:
            current = await self._current(job, ref, since)
        except NoRuntimeError:
            if not had:
                raise
            current = None
        if current is None:
            return await self._copy_of(job, had, since) if had else None
        if self._runtime and self._runtime.taken == current.taken:
            return self._runtime
        return await self._store(job, current)

    async def _current(self, job: TrainJob, ref: RuntimeRef | None, since: float) -> Runtime | None:
        services, kinds = self._services, runtimes.kinds_for(ref)
        listings = await asyncio.gather(
            *(services.runtimes.get(services.client, kind, job.namespace, since) for kind in kinds)
        )
        denied = {k: one.obstacle for k, one in zip(kinds, listings, strict=True) if one.is_denied}
        # Only the right across the cluster is one that an administrator may mean to withhold.
        if NAMESPACED in denied:
            raise NoRuntimeError(
                f"{denied[NAMESPACED]}: have the administrator grant that, or set runtimeRef.name"
                f" to {NO_RUNTIME}"
            )
        try:
            body = runtimes.choose(ref, (i for one in listings for i in one.items), job.namespace)
        except NoRuntimeError as error:
            obstacles = [one.obstacle for one in listings if one.obstacle and ref]
            raise NoRuntimeError("; ".join([str(error), *obstacles])) from None
        if body is None:
            self._unseen = next(iter(denied.values()), None)
            return None
        found = Runtime.parse(body, job.child_prefix, by_default=ref is None)
        try:
            pod_defaults.check(found.spec, services.pod_settings)
        except InvalidJobError as error:
            raise NoRuntimeError(f"{found.taken} is invalid: {error}") from None
        return found

    async def _store(self, job: TrainJob, runtime: Runtime) -> Runtime:
        data = {"version": FORMAT_VERSION, "spec": runtime.spec.to_json()}
        await revisions.store(self._services.client, job, runtime.taken.revision, data)
        return runtime

    async def _copy_of(self, job: TrainJob, taken: TakenRuntime, since: float) -> Runtime:
        if self._runtime and self._runtime.taken == taken:
            return self._runtime
        if data := await revisions.load(self._services.client, job, taken.revision):
            if (version := data.get("version")) != FORMAT_VERSION:
                raise NoRuntimeError(
                    f"the job's copy of {taken} has format {version}: upgrade the operator"
                )
            return Runtime(taken, runtimes.read_spec(data["spec"]))
        with contextlib.suppress(NoRuntimeError):  # a backup may have left the copy out
            current = await self._current(job, RuntimeRef(name=taken.name, kind=taken.kind), since)
            if current and current.taken.digest == taken.digest:
                return await self._store(job, Runtime(taken, current.spec))
        raise NoRuntimeError(
            f"ControllerRevision {taken.revision}, the job's copy of {taken}, is gone: put the"
            " runtime back as it was, or abort the job and rerun it"
        )
