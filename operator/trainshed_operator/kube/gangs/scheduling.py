"""One job's way into its queue and its gang scheduler, as their callbacks describe it."""

import dataclasses
import datetime
import decimal
import hashlib
import json
from collections.abc import Iterator, Sequence

from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import Phase
from trainshed_operator.callbacks.schedulers import SchedulerCallback, base
from trainshed_operator.callbacks.views import TrainRunContext
from trainshed_operator.controller import plan
from trainshed_operator.controller.core.observation import (
    Observation,
    Pod,
    PodRevision,
    Refusal,
    Stage,
)
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Body
from trainshed_operator.kube.gangs.group_api import GroupApi
from trainshed_operator.kube.services import Services
from trainshed_operator.workers.manifests import pod_defaults, pod_manifest, template
from trainshed_operator.workers.observing import needs

# A waiting group's object is read ever more rarely: thousands may wait for days.
SHORTEST_INTERVAL = datetime.timedelta(seconds=1)
LONGEST_INTERVAL = datetime.timedelta(seconds=60)
INTERVAL_PER_TIME_WAITED = 0.25


class Scheduling:
    def __init__(self, job: TrainJob, services: Services) -> None:
        self.look_again_at: datetime.datetime | None = None
        self._services = services
        self._context = TrainRunContext(job)
        self._callbacks = [kind(self._context) for kind in services.schedulers]
        self._apis = {
            kind.name: GroupApi(services.client, kind, job.namespace)
            for kind in services.schedulers
        }
        self._message: str | None = None
        self._message_is_about: object = None
        self._counted_revision: str | None = None  # its hash, if a queue counts the pods
        self._told_of: TrainJob | None = None  # the job that the callbacks' context was made from

    def all(self, job: TrainJob) -> list[SchedulerCallback]:
        if job is not self._told_of:
            self._context.job = pod_defaults.for_queueing(job, self._services.pod_settings)
            self._told_of = job
        return self._callbacks

    def asked_for(self, job: TrainJob) -> list[SchedulerCallback]:
        callbacks = self.all(job)
        name = _scheduler_name(self._context.job)
        gang_scheduler = self._services.gang_schedulers.get(name, name)
        return [callback for callback in callbacks if callback.is_asked_for(gang_scheduler)]

    def api(self, callback: SchedulerCallback) -> GroupApi:
        return self._apis[callback.name]

    def counted_pods(self, observation: Observation) -> list[Pod]:
        """Those that keep a replacement out of a queue with an exact count until they end."""
        if observation.pod_revision.exact_count:
            return list(observation.pods.values())
        exact = {callback.name for callback in self._callbacks if callback.exact_count}
        return [p for p in observation.pods.values() if any(name in exact for name, _ in p.groups)]

    async def observe(
        self, job: TrainJob, observation: Observation, now: datetime.datetime
    ) -> Observation:
        callbacks = self.asked_for(job)
        if callbacks:
            pod_revision = held_by(callbacks, observation.pod_revision)
            observation = dataclasses.replace(observation, pod_revision=pod_revision)
        counted = self.counted_pods(observation) or observation.pod_revision.exact_count
        self._counted_revision = observation.pod_revision.hash if counted else None
        controller = job.status.controller
        waiting = [
            p for p in observation.pods.values() if p.stage is Stage.UNSCHEDULED and not p.loss
        ]
        obstacles = {pod.obstacle for pod in waiting}
        current = observation.pod_revision.hash == controller.pods.revision
        if not (callbacks and obstacles and current and controller.phase is Phase.PLACING):
            self.look_again_at = None
            return observation

        about = (controller.pods.revision, obstacles)  # a lifted gate changes the obstacle
        if about != self._message_is_about or now >= (self.look_again_at or now):
            interval = (now - (controller.since or now)) * INTERVAL_PER_TIME_WAITED
            self.look_again_at = now + min(max(interval, SHORTEST_INTERVAL), LONGEST_INTERVAL)
            self._message = await self._ask_why(job, callbacks, waiting[0].name)
            self._message_is_about = about
        message = self._message
        if message is None and obstacles == {None}:
            scheduler = _scheduler_name(self._context.job)
            message = f"the scheduler {scheduler} has not looked at the pods yet"
        return dataclasses.replace(observation, queue_message=message)

    async def objection(self, job: TrainJob) -> Refusal | None:
        """Why no pod should be made. Edits do not end a job that has run: they can be undone."""
        for callback in self.asked_for(job):
            if conflict := callback.conflict():
                return Refusal(conflict, invalid=not job.status.attempt, reason=Reason.UNSUPPORTED)
            if not await self.api(callback).is_served():
                message = (
                    f"the job asks for {callback.title}, which is not installed: the cluster serves"
                    f" no {callback.plural}.{callback.api_group} ({' or '.join(callback.versions)})"
                )
                return Refusal(message, invalid=False, reason=Reason.SCHEDULER_MISSING)
        if self._counted_revision not in (None, job.status.controller.pods.revision):
            # A pod made now, beside those that train, would be in another queue or in none.
            message = "the job's queue was edited: undo that, or suspend and resume the job"
            return Refusal(message, invalid=False, reason=Reason.UNSUPPORTED)
        return None

    def check_pod(self, job: TrainJob, pod: Body) -> Refusal | None:
        for callback in self.asked_for(job):
            if message := callback.check_pod(pod):
                return Refusal(message, invalid=False, reason=Reason.SCHEDULER_MISSING)
        return None

    def build_pods(self, job: TrainJob, wanted: Sequence[plan.CreatePod]) -> Iterator[Body]:
        """They may share one `spec`."""
        settings, callbacks = self._services.pod_settings, self.asked_for(job)
        model = pod_manifest.build(job, settings, wanted[0].slot, wanted[0].name)
        for each in wanted:
            pod = pod_manifest.build_from(model, job, settings, each.slot, each.name)
            for callback in callbacks:
                for field, entries in callback.pod_metadata(each.slot).items():
                    template.mapping(pod, "metadata", field).update(entries)
            if callbacks:  # the pods are the record of which groups there are to release
                groups = (f"{callback.name}={callback.group_name()}" for callback in callbacks)
                pod["metadata"]["annotations"][names.GROUPS_ANNOTATION] = ",".join(groups)
            yield pod

    async def create_group(self, job: TrainJob, callback: SchedulerCallback, pod: Body) -> None:
        """`pod` is a member as the API server has it: with its defaults and its overhead."""
        resources = {
            name: f"{decimal.Decimal(thousandths * callback.min_pods) / 1000:f}"
            for name, thousandths in needs.of_pod(pod["spec"]).requests
            if name != "pods"
        }
        gang = base.GangNeeds(resources, pod["spec"].get("priorityClassName"))
        if spec := callback.group_spec(gang):
            metadata = pod_manifest.ownership(job) | {"name": callback.group_name()}
            await self.api(callback).create(metadata, spec)

    async def _ask_why(
        self, job: TrainJob, callbacks: list[SchedulerCallback], pod_name: str
    ) -> str | None:
        """Also fixes a group object under which the pods would wait for ever."""
        messages = []
        for callback in callbacks:
            api, name = self.api(callback), callback.group_name()
            try:
                group = await api.get(name)
                if group is None and not callback.finalizer:
                    where = client.path("pods", job.namespace, pod_name)
                    if pod := await self._services.client.find("GET", where):
                        await self.create_group(job, callback, pod)
                elif group and callback.is_spent(group):
                    await api.delete(name)
                messages.append(callback.explain(group))
            except ApiError as error:
                messages.append(f"cannot get at {callback.title}'s {callback.kind} {name}: {error}")
        return next(filter(None, messages), None)


def held_by(callbacks: list[SchedulerCallback], pod_revision: PodRevision) -> PodRevision:
    """A group cannot change its size or its queue, so a change of either replaces all pods."""
    terms = [(callback.name, callback.min_pods, dict(callback.terms())) for callback in callbacks]
    digest = hashlib.sha256(json.dumps([pod_revision.hash, terms], sort_keys=True).encode())
    return dataclasses.replace(
        pod_revision,
        hash=digest.hexdigest()[: len(pod_revision.hash)],
        held=True,
        exact_count=any(callback.exact_count for callback in callbacks),
        conflict=next(filter(None, (callback.conflict() for callback in callbacks)), None),
    )


def _scheduler_name(job: TrainJob) -> str:
    name = base.look_up(job.spec.pod_template, "spec", "schedulerName")
    return name if name and isinstance(name, str) else "default-scheduler"
