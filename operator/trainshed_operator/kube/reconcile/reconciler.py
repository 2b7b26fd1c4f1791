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
from trainshed_operator.controller import deferrable, machine, orders, plan
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Observation, Refusal
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, NotLeaderError
from trainshed_operator.kube.cache.restores import RestoredError
from trainshed_operator.kube.gangs.group_release import GroupRelease
from trainshed_operator.kube.gangs.scheduling import Scheduling
from trainshed_operator.kube.reconcile import storage_requests
from trainshed_operator.kube.reconcile.hook_runner import HookRunner
from trainshed_operator.kube.reconcile.observer import Observer
from trainshed_operator.kube.reconcile.pod_writer import Change, PodWriter
from trainshed_operator.kube.reconcile.runtime_keeper import RuntimeKeeper
from trainshed_operator.kube.reconcile.work_queue import WorkQueue
from trainshed_operator.kube.services import Services
from trainshed_operator.runtime import own_metrics
from trainshed_operator.runtime.watchdog import Watchdog

logger = logging.getLogger(__name__)

FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 5.0
CREATIONS_PER_PASS = 256  # so that an abort or a deletion is seen while a large job is being made


class Reconciler:
    def __init__(self, job: TrainJob, services: Services) -> None:
        self.job = job
        self.queue = WorkQueue(services.progress_limit)
        self.watchdog = Watchdog()
        self.found_deleted = False
        self._services = services
        # With no way back to us, so that a deleted job is freed without a full collection.
        self._observer = Observer(job, services, self.queue.wake, self.queue.wake_for_progress)
        self._runtime = RuntimeKeeper(services)
        self._scheduling = Scheduling(job, services)
        self._groups = GroupRelease(self._scheduling, services)
        self._writer = PodWriter(services, self._scheduling)
        self._refusal: Refusal | None = None

    def wake(self) -> None:
        self.queue.wake()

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
        if names.STORAGE_REQUEST_LABEL in self.job.labels:
            await storage_requests.answer(self.job, self._services)
            return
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
                with self.queue.one_pass(), self.watchdog.running():
                    wake_at = await self._pass(hooks)
            except (NotLeaderError, RestoredError):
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
                await self.queue.sleep((wake_at - _now()).total_seconds() if wake_at else None)

    async def _pass(self, hooks: HookRunner) -> datetime.datetime | None:
        self._check_lease()  # observing dials the agents
        job, dispatcher = await self._runtime.attach(self.job, _now()), hooks.dispatcher
        observation = await self._observer.observe(job, _now())
        observation = await self._scheduling.observe(job, observation, _now())
        members = group.members(job, job.status, observation)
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
        step = machine.step(job, observation, _now())
        if await self._runtime.is_outdated(job, step.status):
            return _now()
        if self._must_write(job.status, step.status):
            self.wake()  # the next transition may be due already
            if (written := await self._write(job, step.status)) is None:
                return None
            job = written
        self._services.positions.claim(job.uid, step.claim)
        self._refusal = dispatcher.error = None  # the stored status has taken them in

        await self._run_hooks(hooks, job, observation)
        if dispatcher.error:  # what the hook stood before must not happen
            self.wake()
            return None
        await self._groups.tend(job, observation, _now())
        await self._act(job, step.actions, dispatcher.context_args)
        parts = (self._observer, self._runtime, self._scheduling, self._groups)
        timers = [part.look_again_at for part in parts]
        return min(filter(None, (step.wake_at, *timers)), default=None)

    def _must_write(self, stored: Status, new: Status) -> bool:
        if new == stored:
            return False
        return not deferrable.is_only_progress(stored, new) or self.queue.may_write_progress()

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
            raise RestoredError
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
        with self.watchdog.paused():  # a plug-in that blocks is no reason to be restarted
            yield

    def _log_failed_pass(self, error: Exception) -> None:
        job = self.job
        trace = not isinstance(error, ApiError)
        logger.warning("%s/%s: will retry: %s", job.namespace, job.name, error, exc_info=trace)


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
