"""One job's reconcile loop: observe, step, write the status, run its hooks, act.

Each job has a task of its own, so passes of one job never overlap, changes during a pass coalesce
into the next, and a job that is slow or broken holds up no other.
"""

import asyncio
import contextlib
import dataclasses
import datetime
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from trainshed.protocol.messages import Order
from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import TERMINAL_STATES, Phase, Status
from trainshed_operator.controller import batching, machine, orders, plan
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Observation, Refusal
from trainshed_operator.kube import client, clock, own_metrics
from trainshed_operator.kube.client import ApiError, NotLeaderError
from trainshed_operator.kube.group_release import GroupRelease
from trainshed_operator.kube.hook_runner import HookRunner
from trainshed_operator.kube.observer import Observer
from trainshed_operator.kube.pace import Pace
from trainshed_operator.kube.pod_writer import Change, PodWriter
from trainshed_operator.kube.rationing import Ticket
from trainshed_operator.kube.rewinds import GoneBackError
from trainshed_operator.kube.scheduling import Scheduling
from trainshed_operator.kube.services import Services

logger = logging.getLogger(__name__)

FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 5.0
CREATIONS_PER_PASS = 256  # so that an abort or a deletion is seen while a large job is being made


class Reconciler:
    def __init__(self, job: TrainJob, services: Services) -> None:
        self.job = job
        self.pace = Pace(Ticket(services.progress_passes, services.client.precedence.is_claimed))
        self.found_deleted = False
        self._services = services
        # With no way back to us, so that a deleted job is freed without a full collection.
        self._observer = Observer(job, services, self.pace.wake, self.pace.wake_for_progress)
        self._scheduling = Scheduling(job, services)
        self._groups = GroupRelease(self._scheduling, services)
        self._writer = PodWriter(services, self._scheduling)
        self._refusal: Refusal | None = None
        # The steps inside writes that may have landed, by the number of the hooks that each stores.
        self._unanswered: dict[int, list[TrainJob]] = {}
        self._progress_write = Ticket(services.progress_writes, services.client.is_busy)

    def wake(self) -> None:
        self.pace.wake()

    def update(self, body: Mapping[str, Any]) -> None:
        if int(body["metadata"]["resourceVersion"]) > int(self.job.resource_version):
            job = TrainJob.parse(body)
            if job.status.controller.pods != self.job.status.controller.pods:
                self._observer.doubt_cache()
            self.job = job
            self.wake()

    def stop(self) -> None:
        """The job is gone. The garbage collector removes what it owned."""
        self.found_deleted = True
        self.wake()

    async def run(self, after: asyncio.Task[None] | None) -> None:
        """Reconcile until the job is deleted, once the task of a deleted namesake has ended."""
        if after:
            await asyncio.wait([after])
        self._check_lease()
        hooks = await HookRunner.start(self.job, self._services, self._is_gone, self.wake)
        try:
            await self._pass_until_deleted(hooks)
            self._check_lease()
            # Or they would hold their GPUs through a drain that no one wants.
            self._observer.links.send_all(Order(verb="exit", attempt=self.job.status.attempt))
        finally:
            self._observer.links.close()
            self._services.positions.claim(self.job.uid, None)
        try:
            await self._groups.close(self.job)
        except NotLeaderError:
            raise
        except Exception:  # a plug-in's, perhaps: the job's metrics must still go
            logger.exception("%s/%s: cannot release its group", self.job.namespace, self.job.name)
        self._check_lease()
        await hooks.close(self.job)

    async def _pass_until_deleted(self, hooks: HookRunner) -> None:
        retry_s, logged = FIRST_RETRY_S, None
        while not self._is_gone():
            try:
                with self.pace.one_pass():
                    wake_at = await self._pass(hooks)
            except (NotLeaderError, GoneBackError):
                raise
            except Exception as error:
                own_metrics.RECONCILE_ERRORS.inc()
                if repr(error) != logged:
                    self._log_failed_pass(error)
                self._observer.doubt_cache()
                await asyncio.sleep(retry_s)
                self.wake()  # only now, since a back-off is no wait in the queue
                retry_s, logged = min(retry_s * 2, LONGEST_RETRY_S), repr(error)
            else:
                retry_s, logged = FIRST_RETRY_S, None
                await self.pace.sleep((wake_at - _now()).total_seconds() if wake_at else None)

    async def _pass(self, hooks: HookRunner) -> datetime.datetime | None:
        self._check_lease()  # observing dials the agents
        job, dispatcher = self.job, hooks.dispatcher
        observation = await self._observer.observe(job, _now())
        observation = await self._scheduling.observe(job, observation, _now())
        members = group.members(job, job.status, observation)
        for passing in self._unanswered.pop(job.status.controller.hooks.sequence, ()):
            await self._run_hooks(hooks, passing, observation)
        if hooks.owes(job):
            await self._fire_pending(hooks, job, members)
            return _now()  # they may have taken a while, so look again
        if job.status.controller.phase in (Phase.TRAINING, Phase.DRAINING, Phase.STOPPING):
            with self._running_hooks():
                await hooks.fire([Hook.AFTER_POLL], job, members)

        observation = dataclasses.replace(
            observation,
            refusal=self._refusal,
            callback_error=dispatcher.error,
            callback_selector=dispatcher.selector,
        )
        *earlier, step = self._steps(job, observation)
        write_at = self._put_off_until(job, step.status)
        if step.status != job.status and write_at is None:
            self.wake()  # the next transition may be due already
            passed = [dataclasses.replace(job, status=each.status) for each in earlier]
            try:
                with self._precedence_for(job, step.status):
                    written = await self._write(job, step.status)
            except ApiError:
                owing = [each for each in passed if hooks.owes(each)]
                self._unanswered[step.status.controller.hooks.sequence] = owing
                raise
            if written is None:
                return None
            self._unanswered.clear()
            for passing in passed:
                await self._run_hooks(hooks, passing, observation)
            job = written
        self._services.positions.claim(job.uid, step.claim)
        self._refusal = dispatcher.error = None  # the stored status has taken them in

        await self._run_hooks(hooks, job, observation)
        if dispatcher.error:  # what the hook stood before must not happen
            self.wake()
            return None
        await self._groups.tend(job, observation, _now())
        await self._act(job, step.actions, dispatcher.context_args)
        timers = [part.look_again_at for part in (self._observer, self._scheduling, self._groups)]
        return min(filter(None, (step.wake_at, write_at, *timers)), default=None)

    def _steps(self, job: TrainJob, observation: Observation) -> list[machine.Step]:
        """A plug-in's hook may have an answer for the next step, and a crash must not skip it."""
        if self._services.plugins:
            return [machine.step(job, observation, _now())]
        hurried = self._services.client.is_behind()
        return batching.steps(job, observation, _now(), hurried=hurried)

    def _put_off_until(self, job: TrainJob, status: Status) -> datetime.datetime | None:
        if status == job.status or not batching.can_wait(job.status, status):
            return None
        wait_s = self._progress_write.wait_s(clock.now())
        return _now() + datetime.timedelta(seconds=wait_s) if wait_s else None

    def _precedence_for(
        self, job: TrainJob, status: Status
    ) -> contextlib.AbstractContextManager[None]:
        if batching.can_wait(job.status, status):
            return contextlib.nullcontext()
        return self._services.client.precedence.for_transition()

    async def _write(self, job: TrainJob, status: Status) -> TrainJob | None:
        """None if the job has changed since it was read."""
        where = client.path(names.PLURAL, job.namespace, job.name)
        metadata = {"name": job.name, "uid": job.uid, "resourceVersion": job.resource_version}
        body = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata}
        try:
            stored = await self._services.client.call(
                "PUT", f"{where}/status", body | {"status": status.to_json()}
            )
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            await self._read_again(where)
            if self.job.resource_version == job.resource_version and not self.found_deleted:
                raise  # nothing has changed, so the same write would be refused at once
            return None
        if status.state is not job.status.state:
            logger.info("%s/%s is %s: %s", job.namespace, job.name, status.state, status.message)
        version = stored["metadata"]["resourceVersion"]
        written = dataclasses.replace(job, status=status, resource_version=version)
        if int(version) >= int(self.job.resource_version):
            self.job = written
        return written

    async def _read_again(self, where: str) -> None:
        known = int(self.job.resource_version)
        try:
            body = await self._services.client.call("GET", where)
        except ApiError as error:
            if error.code != 404:
                raise
            self.stop()
            return
        if body["metadata"]["uid"] != self.job.uid:
            self.stop()
        elif int(body["metadata"]["resourceVersion"]) < known:
            raise GoneBackError
        else:
            self.update(body)

    async def _run_hooks(self, hooks: HookRunner, job: TrainJob, observation: Observation) -> None:
        members = group.members(job, job.status, observation)
        counted_on = {m.name for m in members + group.spares(job, job.status, observation)}
        self._services.pods.drop_tombstones(job.namespace, job.uid, counted_on)
        if hooks.owes(job):
            await self._fire_pending(hooks, job, members)
        elif job.status.state not in TERMINAL_STATES and not job.status.controller.ending:
            with self._running_hooks():
                await hooks.fire([Hook.AFTER_STATE_UPDATE], job, members, job.status.state)

    async def _fire_pending(
        self, hooks: HookRunner, job: TrainJob, members: Sequence[group.Member]
    ) -> None:
        with self._running_hooks():
            await hooks.fire_pending(job, members)
        self._observer.watched_since = _now()

    async def _act(
        self, job: TrainJob, actions: Sequence[plan.Action], context_args: Mapping[str, list[Any]]
    ) -> None:
        for action in actions:
            if isinstance(action, plan.SendOrder):
                order = orders.with_context_args(action.order, job.status, context_args)
                self._check_lease()
                self._observer.links.send(action.pod, order)
        creations = [action for action in actions if isinstance(action, plan.CreatePod)]
        try:
            await self._writer.change(job, [a for a in actions if isinstance(a, Change)])
        except ApiError:  # a pod that cannot be deleted must not keep its replacement away
            await self._create(job, creations)
            raise
        await self._create(job, creations)

    async def _create(self, job: TrainJob, creations: Sequence[plan.CreatePod]) -> None:
        if creations:
            self._refusal = await self._writer.create(job, creations[:CREATIONS_PER_PASS])
            self.wake()

    def _is_gone(self) -> bool:
        return self.found_deleted or self.job.deleting

    def _check_lease(self) -> None:
        if not self._services.may_act():
            raise NotLeaderError

    @contextlib.contextmanager
    def _running_hooks(self) -> Iterator[None]:
        self._check_lease()
        with self.pace.in_hooks():
            yield

    def _log_failed_pass(self, error: Exception) -> None:
        job = self.job
        trace = not isinstance(error, ApiError)
        logger.warning("%s/%s: will retry: %s", job.namespace, job.name, error, exc_info=trace)


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
