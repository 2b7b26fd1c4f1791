"""Gives back what a job holds in a queue or a gang scheduler, once it has no more use for it."""

import datetime
import logging
from collections.abc import Awaitable

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import TERMINAL_STATES
from trainshed_operator.callbacks.schedulers import SchedulerCallback
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.observation import Observation, Pod, Stage
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError, Body
from trainshed_operator.kube.gangs.scheduling import Scheduling
from trainshed_operator.kube.services import Services

logger = logging.getLogger(__name__)

RETRY_INTERVAL = datetime.timedelta(seconds=5)
# A pod that outlasts its grace period by this much is not going to end.
OVERDUE = datetime.timedelta(seconds=60)


class GroupRelease:
    def __init__(self, scheduling: Scheduling, services: Services) -> None:
        self.look_again_at: datetime.datetime | None = None
        self._scheduling = scheduling
        self._services = services
        self._unreleased: set[tuple[str, str]] = set()  # as in Pod.groups
        self._released: set[tuple[str, str]] = set()
        self._told_of_end: set[str] = set()

    async def tend(self, job: TrainJob, observation: Observation, now: datetime.datetime) -> None:
        """Never raises an ApiError: the job's orders must not wait for a scheduler's webhook."""
        self.look_again_at = None
        pods: dict[tuple[str, str], list[Pod]] = {}
        for pod in observation.pods.values():
            for key in pod.groups:
                pods.setdefault(key, []).append(pod)
        self._note_groups(job, pods)
        for callback in self._scheduling.all(job):
            known = self._unreleased | pods.keys()
            for name in sorted(name for scheduler, name in known if scheduler == callback.name):
                members = pods.get((callback.name, name), [])
                await self._try(job, self._release_if_due(job, callback, name, members), now)
        if counted := self._scheduling.counted_pods(observation):
            await self._try(job, self._write_off(job, observation, counted, now), now)

    async def close(self, job: TrainJob) -> None:
        """The job is deleted. `orphaned_groups` makes up for it if this fails."""
        for callback in self._scheduling.all(job):
            for scheduler, name in self._unreleased:
                if scheduler == callback.name and callback.finalizer:  # the job owns the others
                    try:
                        await self._scheduling.api(callback).delete(name)
                    except ApiError as error:
                        logger.warning("%s/%s: %s", job.namespace, job.name, error)

    async def _try(self, job: TrainJob, work: Awaitable[bool], now: datetime.datetime) -> None:
        try:
            unfinished = await work
        except ApiError as error:
            logger.warning("%s/%s: will retry: %s", job.namespace, job.name, error)
            unfinished = True
        if unfinished:
            self.look_again_at = now + RETRY_INTERVAL

    def _note_groups(self, job: TrainJob, pods: dict[tuple[str, str], list[Pod]]) -> None:
        """A group's object may be there with no pod, if the pods were refused."""
        if job.status.controller.pods.count and job.status.state not in TERMINAL_STATES:
            current = {(c.name, c.group_name()) for c in self._scheduling.asked_for(job)}
            self._released -= current
            self._unreleased |= current
        for key in [key for key in pods if not key[1].startswith(f"{job.child_prefix}-")]:
            del pods[key]  # not a name that we gave
        self._unreleased |= pods.keys() - self._released
        self._released &= pods.keys()

    async def _release_if_due(
        self, job: TrainJob, callback: SchedulerCallback, name: str, pods: list[Pod]
    ) -> bool:
        """Whether to look again."""
        key, controller = (callback.name, name), job.status.controller
        held = [pod for pod in pods if callback.finalizer in pod.finalizers]
        if controller.pods.count and name == callback.group_name():
            over = controller.ending if callback.finalizer else job.status.state in TERMINAL_STATES
            if not over:
                return False
            if callback.finalizer and any(not pod.deleted_by for pod in pods):
                # Deleting the object would take the pods, and their logs, with it.
                await self._tell_of_end(job, callback, held)
                return False
        # The scheduler may make its object just after we found none, so its finalizers decide.
        if key in self._unreleased or held:
            await self._scheduling.api(callback).delete(name)
            self._unreleased.discard(key)
            self._released.add(key)
        return bool(held)

    async def _tell_of_end(
        self, job: TrainJob, callback: SchedulerCallback, pods: list[Pod]
    ) -> None:
        untold = [pod for pod in pods if pod.uid not in self._told_of_end]
        annotations = {"annotations": dict(callback.final_annotations)}
        await client.in_batches(
            self._patch(job, pod, "", {"metadata": {"uid": pod.uid, **annotations}})
            for pod in untold
        )
        self._told_of_end.update(pod.uid for pod in untold)

    async def _write_off(
        self, job: TrainJob, observation: Observation, pods: list[Pod], now: datetime.datetime
    ) -> bool:
        """Fail the pods that no kubelet will: they hold their places in the group until then.

        Returns whether there are others that may yet come to that.
        """
        leaving = [p for p in pods if p.node and p.stage is not Stage.ENDED]
        if not job.status.controller.ending:
            leaving = [pod for pod in leaving if pod.deleted_by]
            members = group.members(job, job.status, observation) if leaving else []
            draining = {member.name for member in members}
            leaving = [pod for pod in leaving if pod.name not in draining]
        for pod in leaving:
            agent = observation.agents.get(pod.name)
            if pod.deleted_by and now >= pod.deleted_by + OVERDUE:
                why = "it has outlasted its grace period"
            elif not (agent and agent.connected) and await self._is_silent(pod):
                why = "its node is silent"
            else:
                continue
            status = {"phase": "Failed", "message": f"written off by trainshed: {why}"}
            await self._patch(job, pod, "/status", {"metadata": {"uid": pod.uid}, "status": status})
        return bool(leaving)

    async def _is_silent(self, pod: Pod) -> bool:
        return pod.node is not None and await self._services.nodes.is_silent(pod.node)

    async def _patch(self, job: TrainJob, pod: Pod, subresource: str, body: Body) -> None:
        where = client.path("pods", job.namespace, pod.name) + subresource
        await self._services.client.find("PATCH", where, body)
