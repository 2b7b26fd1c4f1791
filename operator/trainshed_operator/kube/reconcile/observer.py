"""Gathers the controller's observation of one job."""

import dataclasses
import datetime
from collections.abc import Callable

from trainshed_operator.api import names
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import TERMINAL_STATES, Phase
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.observation import Observation, Pod, PodRevision, Stage
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Body
from trainshed_operator.kube.cache import node_leases
from trainshed_operator.kube.services import Services
from trainshed_operator.workers.agents import link
from trainshed_operator.workers.manifests import pod_revision, storage
from trainshed_operator.workers.observing import node_notices, pod_loss, pod_status

# How often the Events of a pod that is slow to start are read.
EVENT_INTERVAL = datetime.timedelta(seconds=5)
# A pod may have been scheduled to a node that had just died. This is how soon and often we ask.
SLOW_START = datetime.timedelta(seconds=10)


class Observer:
    def __init__(
        self,
        job: TrainJob,
        services: Services,
        on_change: Callable[[], None],
        on_progress: Callable[[], None],
    ) -> None:
        key = services.keys.for_job(job.uid)
        self.links = link.Links(job, key, on_change, services.may_act, on_progress)
        self.look_again_at: datetime.datetime | None = None
        self._services = services
        self.watched_since = datetime.datetime.now(datetime.UTC)
        self._pod_revision: tuple[object, PodRevision] | None = None
        self._trusts_cache = False
        self._events_read_at = self.watched_since
        self._latest_event: tuple[str, Body] | None = None

    def doubt_cache(self) -> None:
        """Pods may exist that we have not heard of: another operator wrote, or a call broke."""
        self._trusts_cache = False

    async def observe(self, job: TrainJob, now: datetime.datetime) -> Observation:
        observation = self._from_cache(job)
        if not self._trusts_cache and job.status.state not in TERMINAL_STATES:
            expected = group.members(job, job.status, observation)
            expected += group.spares(job, job.status, observation)
            if any(member.pod is None for member in expected):
                await self._list_pods(job)
                observation = self._from_cache(job)
            self._trusts_cache = True
        self.look_again_at = None
        if job.status.controller.ending:
            return observation
        observation = await self._with_lost_nodes(observation, now)
        starting = any(pod_status.needs_events(pod) for pod in observation.pods.values())
        if starting and job.status.controller.phase in (Phase.PLACING, Phase.TRAINING):
            return await self._with_events(job, observation, now)
        return observation

    def _from_cache(self, job: TrainJob) -> Observation:
        services = self._services
        made_from = (job.generation, job.runtime, job.runtime_problem)
        if self._pod_revision is None or self._pod_revision[0] != made_from:
            self._pod_revision = (
                made_from,
                pod_revision.of(job, services.pod_settings, services.keys),
            )
        pods = services.pods.of_job(job.namespace, job.uid)
        pods |= node_notices.reclaimed(pods, services.notices)
        if job.status.controller.default_storage:
            self.links.show_paths_of(job)
            pods = {name: _with_storage_explained(job, pod) for name, pod in pods.items()}
        return Observation(
            pod_revision=self._pod_revision[1],
            start_timeout=services.start_timeout,
            watched_since=self.watched_since,
            pods=pods,
            agents=self.links.follow(pods),
            notices=services.notices,
            ailments=services.ailments,
            position=services.positions.of_job(job.uid),
        )

    async def _list_pods(self, job: TrainJob) -> None:
        selector = {"labelSelector": f"{names.JOB_UID_LABEL}={job.uid}"}
        items, _ = await self._services.client.list(client.path("pods", job.namespace), selector)
        for item in items:
            self._services.pods.note(item)

    def _look_again(self, moment: datetime.datetime) -> None:
        self.look_again_at = min(moment, self.look_again_at or moment)

    async def _with_lost_nodes(
        self, observation: Observation, now: datetime.datetime
    ) -> Observation:
        """A pod that we cannot hear from is lost if the API server has not heard from its node."""
        lost = {}
        for name, pod in observation.pods.items():
            agent = observation.agents.get(name)
            is_heard = agent and agent.connected
            if pod.is_lost or not pod.node or pod.stage > Stage.RUNNING or is_heard:
                continue
            slow_start = pod.stage is Stage.STARTING and now >= pod.since + SLOW_START
            if (agent and agent.problem) or slow_start:
                if await self._services.nodes.is_silent(pod.node):
                    lost[name] = dataclasses.replace(pod, loss=pod_loss.NODE_SILENT)
                self._look_again(now + (SLOW_START if slow_start else node_leases.FRESH_FOR))
            elif pod.stage is Stage.STARTING:
                self._look_again(pod.since + SLOW_START)
        return dataclasses.replace(observation, pods={**observation.pods, **lost})

    async def _with_events(
        self, job: TrainJob, observation: Observation, now: datetime.datetime
    ) -> Observation:
        timed = job.status.controller.stuck and job.status.controller.stuck.pod
        pods = filter(pod_status.needs_events, observation.pods.values())
        pod = min(pods, key=lambda pod: (pod.name != timed, pod.name))
        if now >= max(pod.since, self._events_read_at) + EVENT_INTERVAL:
            self._events_read_at = now
            await self._read_latest_event(job, pod)
        self._look_again(max(pod.since, self._events_read_at) + EVENT_INTERVAL)
        if not self._latest_event or self._latest_event[0] != pod.uid:
            return observation
        explained = pod_status.with_latest_event(pod, self._latest_event[1])
        return dataclasses.replace(observation, pods={**observation.pods, pod.name: explained})

    async def _read_latest_event(self, job: TrainJob, pod: Pod) -> None:
        selector = {"fieldSelector": f"involvedObject.uid={pod.uid}"}
        try:
            events, _ = await self._services.client.list(
                client.path("events", job.namespace), selector
            )
        except ApiError:  # the job can do without the explanation
            return
        if events:
            latest = max(events, key=lambda event: int(event["metadata"]["resourceVersion"]))
            self._latest_event = pod.uid, latest


def _with_storage_explained(job: TrainJob, pod: Pod) -> Pod:
    if not pod.obstacle:
        return pod
    return dataclasses.replace(pod, obstacle=storage.explain(job, pod.obstacle))
