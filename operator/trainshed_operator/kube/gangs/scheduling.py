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
from trainshed_operator.callbacks.events import Event
from trainshed_operator.callbacks.schedulers import SchedulerCallback, base
from trainshed_operator.callbacks.views import TrainRunContext
from trainshed_operator.controller import plan
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.observation import (
    Observation,
    Pod,
    PodRevision,
    Refusal,
    Stage,
)
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.verdict import Verdict
from trainshed_operator.controller.scaling import external_queue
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
        self._verdict = Verdict()
        self._message_is_about: object = None
        self._observation: Observation | None = None
        self._imposed: dict[str, bool] = {}  # whether a queue takes pods that do not ask for it
        self._regrouped: str | None = None  # the warning, once a scheduler has broken up our gang
        self._counted_revision: str | None = None  # its hash, if a queue counts the pods
        self._told_of: TrainJob | None = None  # the job that the callbacks' context was made from

    def all(self, job: TrainJob) -> list[SchedulerCallback]:
        if job is not self._told_of:
            self._context.job = pod_defaults.for_queueing(job, self._services.pod_settings)
            self._told_of = job
        return self._callbacks

    def asked_for(self, job: TrainJob) -> list[SchedulerCallback]:
        callbacks = self.all(job)
        return [c for c in callbacks if self._imposed.get(c.name) or self._is_named(c)]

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
        self._note_imposed(job, observation)
        callbacks = self.asked_for(job)
        if callbacks:
            pod_revision = held_by(callbacks, job, observation.pod_revision)
            if self._regrouped and not pod_revision.exact_count:
                # Or part of the gang could hold its room for ever.
                pod_revision = dataclasses.replace(pod_revision, held=False)
            observation = dataclasses.replace(observation, pod_revision=pod_revision)
        self._observation = observation
        counted = self.counted_pods(observation) or observation.pod_revision.exact_count
        self._counted_revision = observation.pod_revision.hash if counted else None
        controller = job.status.controller
        current = observation.pod_revision.hash == controller.pods.revision
        if not (callbacks and current and controller.phase is Phase.PLACING):
            self.look_again_at = None
            return observation

        pods = [pod for pod in observation.pods.values() if not pod.loss]
        obstacles = {(p.gated, p.obstacle) for p in pods if p.stage is Stage.UNSCHEDULED}
        about = (controller.since, controller.pods.last_serial, obstacles)
        if about != self._message_is_about or (self.look_again_at and now >= self.look_again_at):
            interval = (now - (controller.since or now)) * INTERVAL_PER_TIME_WAITED
            interval = min(max(interval, SHORTEST_INTERVAL), LONGEST_INTERVAL)
            self.look_again_at = now + interval if obstacles else None
            await self._ask(
                job, observation, callbacks, min(pods, key=lambda p: p.stage, default=None)
            )
            self._message_is_about = about
        message = self._regrouped or self._message
        if message is None and obstacles == {(False, None)}:
            scheduler = base.scheduler_name(self._context.job)
            message = f"the scheduler {scheduler} has not looked at the pods yet"
        return dataclasses.replace(observation, queue_message=message, verdict=self._verdict)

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

    def for_dry_run(self, job: TrainJob, pod: Body) -> Body:
        """A group's object is made from what the dry run returns, so it cannot come first."""
        named = {c.group_annotation for c in self.asked_for(job) if c.checks_group}
        annotations = {k: v for k, v in pod["metadata"]["annotations"].items() if k not in named}
        return pod | {"metadata": pod["metadata"] | {"annotations": annotations}}

    def check_pod(self, job: TrainJob, pod: Body) -> Refusal | None:
        """Only a dry run shows whether a queue takes pods that do not ask for it."""
        for callback in self._unnamed_queues(job):
            taken = callback.finalizer in pod["metadata"].get("finalizers", ())
            if self._impose(job, callback, taken=taken):
                takes = "takes" if taken else "does not take"
                news = f"{callback.title} {takes} this namespace's pods by default"
                return Refusal(news, invalid=False, reason=Reason.QUEUED)
        for callback in self.asked_for(job):
            if message := callback.check_pod(pod):
                return Refusal(message, invalid=False, reason=Reason.SCHEDULER_MISSING)
        return None

    def build_pods(self, job: TrainJob, wanted: Sequence[plan.CreatePod]) -> Iterator[Body]:
        """They may share one `spec`."""
        settings, callbacks = self._services.pod_settings, self.asked_for(job)
        model = pod_manifest.build(job, settings, wanted[0].slot, wanted[0].name)
        lone = external_queue.lone_groups(job, self._observation) if self._observation else {}
        for each in wanted:
            pod = pod_manifest.build_from(model, job, settings, each.slot, each.name)
            groups = []
            for callback in callbacks:
                if callback.exact_count and each.name in lone:
                    name, metadata = lone[each.name], callback.lone_metadata(lone[each.name])
                else:
                    name, metadata = callback.group_name(), callback.pod_metadata(each.slot)
                for field, entries in metadata.items():
                    template.mapping(pod, "metadata", field).update(entries)
                groups.append(f"{callback.name}={name}")
            if groups:  # the pods are the record of which groups there are to release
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

    def _is_named(self, callback: SchedulerCallback) -> bool:
        name = base.scheduler_name(self._context.job)
        return callback.is_asked_for(self._services.gang_schedulers.get(name, name))

    def _unnamed_queues(self, job: TrainJob) -> list[SchedulerCallback]:
        return [each for each in self.all(job) if each.finalizer and not self._is_named(each)]

    def _note_imposed(self, job: TrainJob, observation: Observation) -> None:
        """The pods tell a new operator, and tell of a default queue that came after the dry run."""
        for callback in self._unnamed_queues(job):
            for pod in (p for p in observation.pods.values() if callback.finalizer in p.finalizers):
                if callback.name in dict(pod.groups):
                    self._imposed.setdefault(callback.name, True)
                elif pod.gated and not pod.loss:
                    self._impose(job, callback, taken=True)

    def _impose(self, job: TrainJob, callback: SchedulerCallback, *, taken: bool) -> bool:
        """Whether that is news. It replaces all pods, so it waits for any that hold files."""
        if job.status.controller.file_holders:
            return False
        before = self._imposed.get(callback.name, False)
        self._imposed[callback.name] = taken
        return taken != before

    async def _ask(
        self,
        job: TrainJob,
        observation: Observation,
        callbacks: list[SchedulerCallback],
        pod: Pod | None,
    ) -> None:
        """Also fixes a group object under which the pods would wait for ever."""
        messages, self._verdict = [], Verdict()
        for callback in callbacks:
            api, name = self.api(callback), callback.group_name()
            try:
                found = await api.get(name)
                if pod and not callback.finalizer and (callback.group_annotation or not found):
                    await self._check_gang(job, callback, pod, exists=found is not None)
                elif found and callback.is_spent(found):
                    await api.delete(name)
                messages.append(callback.explain(found))
                if found and callback.exact_count:
                    self._verdict = callback.verdict(found)
                    if not messages[-1] and (lone := _awaited_lone_group(job, observation)):
                        messages.append(await self._ask_about_lone(callback, lone))
            except ApiError as error:
                messages.append(f"cannot get at {callback.title}'s {callback.kind} {name}: {error}")
        self._message = next(filter(None, messages), None)

    async def _ask_about_lone(self, callback: SchedulerCallback, name: str) -> str | None:
        found = await self.api(callback).get(name)
        if found and callback.verdict(found).unadmitted:
            self._verdict = dataclasses.replace(self._verdict, unadmitted=True)
        return callback.explain(found) if found else None

    async def _check_gang(
        self, job: TrainJob, callback: SchedulerCallback, pod: Pod, *, exists: bool
    ) -> None:
        body = await self._services.client.find("GET", client.path("pods", job.namespace, pod.name))
        if body is None:
            return
        if not exists and pod.stage is Stage.UNSCHEDULED:
            await self.create_group(job, callback, body)
        given = dict(pod.groups).get(callback.name)
        named = body["metadata"].get("annotations", {}).get(callback.group_annotation, given)
        if given and named != given and not self._regrouped:
            self._regrouped = (
                f"{callback.title} has moved pod {pod.name} from the job's {callback.kind} to"
                f" {named}, so it places the pods one by one:"
                f" upgrade {callback.title}"
            )
            self._services.post_event(Event(job, "Regrouped", self._regrouped, warning=True))


def held_by(
    callbacks: list[SchedulerCallback], job: TrainJob, pod_revision: PodRevision
) -> PodRevision:
    """A group cannot change its size or its queue, so a change of either replaces all pods.

    But if pods can queue alone beside it, it serves for as long as the job may be that large.
    """

    def of_size(size: int) -> PodRevision:
        terms = [
            (c.name, size if c.takes_lone_pods() else c.min_pods, dict(c.terms()))
            for c in callbacks
        ]
        digest = hashlib.sha256(json.dumps([pod_revision.hash, terms], sort_keys=True).encode())
        return dataclasses.replace(
            pod_revision,
            hash=digest.hexdigest()[: len(pod_revision.hash)],
            held=True,
            exact_count=size if any(callback.exact_count for callback in callbacks) else 0,
            conflict=next(filter(None, (callback.conflict() for callback in callbacks)), None),
        )

    pods, bounds = job.status.controller.pods, callbacks[0].bounds
    queued = pods.count and (pods.group_size or pods.count)
    if bounds.least != queued and 0 < queued <= bounds.most:
        kept = of_size(queued)
        if kept.hash == pods.revision:
            return kept
    return of_size(bounds.least)


def _awaited_lone_group(job: TrainJob, observation: Observation) -> str | None:
    """That of a pod which the job cannot start without."""
    gated = (m.pod for m in group.members(job, job.status, observation) if m.pod and m.pod.gated)
    return next(filter(None, (external_queue.lone_group(job, pod) for pod in gated)), None)
