"""Gives back what a job holds in a queue or a gang scheduler, once it has no more use for it."""

import datetime
import logging
import re
from collections.abc import Awaitable

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import TERMINAL_STATES
from trainshed_operator.callbacks.schedulers import SchedulerCallback
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.observation import Observation, Pod, Stage
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.scaling import external_queue
from trainshed_operator.kube.api import client
from trainshed_operator.kube.api.client import ApiError
from trainshed_operator.kube.gangs.scheduling import Scheduling
from trainshed_operator.kube.services import Services

logger = logging.getLogger(__name__)

RETRY_INTERVAL = datetime.timedelta(seconds=5)
# A pod that outlasts its grace period by this much is not going to end.
OVERDUE = datetime.timedelta(seconds=60)
# Refusals that last while a queue keeps deleted pods for replacements: Kubernetes deletes a
# namespace's pods before all else, and a quota on their number counts ended ones too.
_DEADLOCK = re.compile("because it is being terminated|exceeded quota: .*count/pods")

Key = tuple[str, str]  # as in Pod.groups


class GroupRelease:
    def __init__(self, scheduling: Scheduling, services: Services) -> None:
        self.look_again_at: datetime.datetime | None = None
        self._scheduling = scheduling
        self._services = services
        self._unreleased: set[Key] = set()
        self._released: set[Key] = set()
        self._labelled: set[Key] = set()

    async def tend(self, job: TrainJob, observation: Observation, now: datetime.datetime) -> None:
        """Never raises an ApiError: the job's orders must not wait for a scheduler's webhook."""
        self.look_again_at = None
        pods: dict[Key, list[Pod]] = {}
        for pod in observation.pods.values():
            for key in pod.groups:
                if key[1].startswith(f"{job.child_prefix}-"):  # a name that we gave
                    pods.setdefault(key, []).append(pod)
        in_use = self._in_use(job, observation)
        self._note_groups(job, pods, in_use)
        for callback in self._scheduling.all(job):
            for key in sorted(
                key for key in self._unreleased | pods.keys() if key[0] == callback.name
            ):
                members = pods.get(key, [])
                if key not in in_use:
                    await self._try(job, self._release(callback, key[1], members), now)
                elif callback.finalizer:
                    await self._try(job, self._keep(job, callback, key[1], members, now), now)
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

    def _in_use(self, job: TrainJob, observation: Observation) -> set[Key]:
        status, keys = job.status, set[Key]()
        if not status.controller.pods.count:
            return keys
        refused = status.reason == Reason.PODS_REFUSED and _DEADLOCK.search(status.message)
        deadlocked = refused and all(pod.deleted_by for pod in observation.pods.values())
        for callback in self._scheduling.all(job):
            names = {callback.group_name()}
            if callback.exact_count and self._scheduling.counted_pods(observation):
                names.update(external_queue.lone_groups(job, observation).values())
            if not (deadlocked if callback.finalizer else status.state in TERMINAL_STATES):
                keys.update((callback.name, name) for name in names)
        return keys

    def _note_groups(self, job: TrainJob, pods: dict[Key, list[Pod]], in_use: set[Key]) -> None:
        """A group's object may be there with no pod, if the pods were refused."""
        if job.status.state not in TERMINAL_STATES:
            asked_for = {callback.name for callback in self._scheduling.asked_for(job)}
            current = {key for key in in_use if key[0] in asked_for}
            self._released -= current
            self._unreleased |= current
        self._unreleased |= pods.keys() - self._released
        self._released &= pods.keys()
        self._labelled &= in_use

    async def _release(self, callback: SchedulerCallback, name: str, pods: list[Pod]) -> bool:
        """Whether to look again."""
        key, held = (callback.name, name), _holds_any(callback, pods)
        # The scheduler may make its object just after we found none, so its finalizers decide.
        if key in self._unreleased or held:
            await self._scheduling.api(callback).delete(name)
            self._unreleased.discard(key)
            self._released.add(key)
        return held

    async def _keep(
        self,
        job: TrainJob,
        callback: SchedulerCallback,
        name: str,
        pods: list[Pod],
        now: datetime.datetime,
    ) -> bool:
        """Tell an object that its scheduler has made whose it is, and how the job has ended."""
        key, api = (callback.name, name), self._scheduling.api(callback)
        ending = job.status.controller.ending
        if ending and all(pod.deleted_by for pod in pods):
            return await self._release(callback, name, pods)
        if not _holds_any(callback, pods):
            return False
        # It is not made before its pods are, and there is a pass for each batch of those.
        pod_set = job.status.controller.pods
        due = key not in self._labelled and pod_set.seen_serial >= pod_set.base_serial
        if due and await api.patch(name, {"metadata": callback.group_metadata()}):
            self._labelled.add(key)
        # Deleting the object would take the pods, and their logs, with it.
        if not ending or any(pod.node and pod.stage is not Stage.ENDED for pod in pods):
            return False
        found = await api.get(name)
        if found and (status := callback.final_status(found, f"{now:%Y-%m-%dT%H:%M:%SZ}")):
            version = {"resourceVersion": found["metadata"]["resourceVersion"]}
            await api.patch(name, {"metadata": version, "status": status}, "/status")
        return True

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
            where = client.path("pods", job.namespace, pod.name) + "/status"
            body = {"metadata": {"uid": pod.uid}, "status": status}
            await self._services.client.find("PATCH", where, body)
        return bool(leaving)

    async def _is_silent(self, pod: Pod) -> bool:
        return pod.node is not None and await self._services.nodes.is_silent(pod.node)


def _holds_any(callback: SchedulerCallback, pods: list[Pod]) -> bool:
    return any(callback.finalizer in pod.finalizers for pod in pods)
