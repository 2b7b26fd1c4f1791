"""The cache of jobs, and on the leader their reconcilers, to which it routes every change."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from trainshed_operator.api import names
from trainshed_operator.api.job import NewerFormatError, TrainJob
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.observation import Ailment, NodeNotice
from trainshed_operator.kube.api.client import NotLeaderError
from trainshed_operator.kube.api.routes import NODES, Route
from trainshed_operator.kube.cache import restores
from trainshed_operator.kube.cache.pod_cache import PodCache, job_uid_of
from trainshed_operator.kube.cache.queue_positions import QueuePositions
from trainshed_operator.kube.cache.restores import RestoredError
from trainshed_operator.kube.reconcile.reconciler import Reconciler
from trainshed_operator.kube.services import Services
from trainshed_operator.runtime import clock, logs, tasks
from trainshed_operator.workers.observing import node_health, node_notices

logger = logging.getLogger(__name__)

Body = Mapping[str, Any]

REMEMBER_DELETED_S = 600  # longer than any answer or event can be late


class Jobs:
    def __init__(self, namespaces: Sequence[str | None]) -> None:
        self.namespaces = namespaces  # [None] stands for all
        self.pods = PodCache()
        self.positions = QueuePositions()
        self.notices: dict[str, NodeNotice] = {}  # of the nodes that have one
        self.ailments: dict[str, tuple[Ailment, ...]] = {}  # likewise
        self.restored = asyncio.Event()  # the API server has gone back, so no cache can be trusted
        self._services: Services | None = None  # while we lead
        # Every job is in one of these four, by UID.
        self._idle: dict[str, TrainJob] = {}
        self._reconcilers: dict[str, Reconciler] = {}
        self._unreadable: dict[str, int] = {}  # -> resource version
        self._deleted: dict[str, float] = {}  # -> when we learnt of it
        self._unreadable_pods: dict[str, int] = {}  # UID -> resource version
        self._tasks: set[asyncio.Task[None]] = set()
        self._latest_tasks: dict[tuple[str, str], asyncio.Task[None]] = {}  # by namespace and name

    def __len__(self) -> int:
        return len(self._idle) + len(self._reconcilers)

    def routes(self) -> list[Route]:
        """All that is cached."""
        found = [Route(kind, each) for each in self.namespaces for kind in (names.PLURAL, "pods")]
        return [*found, NODES] if self.positions.sees_nodes else found

    def on_job(self, body: Body, *, gone: bool = False) -> None:
        metadata = body["metadata"]
        if gone:
            self._forget(metadata["uid"])
        elif self.is_unseen(metadata):
            with logs.about(metadata["namespace"], metadata["name"]):
                self._take_in(body)

    def on_pod(self, body: Body, *, gone: bool = False) -> None:
        metadata = body["metadata"]
        self._unreadable_pods.pop(metadata["uid"], None)
        try:
            self.wake(self.pods.note(body, gone=gone))
        except Exception:  # what one tenant wrote must not hide the others
            logger.exception("cannot read pod %s/%s", metadata["namespace"], metadata["name"])
            if not gone:
                self._unreadable_pods[metadata["uid"]] = int(metadata["resourceVersion"])
        if gone and (job_uid := job_uid_of(metadata, gone=True)) and job_uid in self._deleted:
            self.pods.drop_tombstones(metadata["namespace"], job_uid, keep=())

    def on_node(self, body: Body, *, gone: bool = False) -> None:
        self.positions.note_node(body, gone=gone)
        name = body["metadata"]["name"]
        known = self.notices.pop(name, None)
        if not gone and (notice := node_notices.of_node(body)):
            self.notices[name] = notice
            if notice.given_at and notice != known:
                self._wake_jobs_on(name)
        self._note_ailments(name, () if gone else node_health.of_node(body))

    def keep_only_nodes(self, listed: Sequence[Body], list_version: str) -> None:
        for name in self.positions.keep_only_nodes(listed, list_version):
            self.notices.pop(name, None)
            self._note_ailments(name, ())

    def _note_ailments(self, node: str, ailments: tuple[Ailment, ...]) -> None:
        known = self.ailments.pop(node, ())
        if ailments:
            self.ailments[node] = ailments
        if ailments != known:
            self._wake_jobs_on(node)

    def _wake_jobs_on(self, node: str) -> None:
        """And those that avoid it, which may now return."""
        for uid, each in self._reconcilers.items():
            avoided = (entry.name for entry in each.job.status.avoided_nodes or ())
            pods = self.pods.of_job(each.job.namespace, uid).values()
            if node in avoided or any(pod.node == node for pod in pods):
                each.wake()

    def stale_pods(self, listed: Iterable[Body]) -> dict[tuple[str, str], set[str]]:
        """As `PodCache.find_stale`, but for those that we have seen and could not read."""

        def is_readable(metadata: Body) -> bool:
            return self._unreadable_pods.get(metadata["uid"], 0) < int(metadata["resourceVersion"])

        return self.pods.find_stale(item for item in listed if is_readable(item["metadata"]))

    def wake(self, uid: str | None) -> None:
        if uid in self._reconcilers:
            self._reconcilers[uid].wake()

    def is_unseen(self, metadata: Body) -> bool:
        uid = metadata["uid"]
        job = self._reconcilers[uid].job if uid in self._reconcilers else self._idle.get(uid)
        known = max(int(job.resource_version) if job else 0, self._unreadable.get(uid, 0))
        return known < int(metadata["resourceVersion"]) and uid not in self._deleted

    def versions(self, route: Route) -> dict[str, int]:
        """The lowest with which each object that we know, by UID, could still be listed."""
        if route.resource == "pods":
            return self.pods.versions(route.namespace) | self._unreadable_pods
        versions = {job.uid: int(job.resource_version) for job in self._all()}
        return versions | self._unreadable | dict.fromkeys(self._deleted, restores.NEVER_AGAIN)

    def keep_only(self, listed: Iterable[Body], list_version: str, namespace: str | None) -> None:
        """Forget the jobs whose deletion was missed."""
        existing = {item["metadata"]["uid"] for item in listed}
        for job in self._all():
            missing = namespace in (None, job.namespace) and job.uid not in existing
            if missing and int(job.resource_version) <= int(list_version):
                self._forget(job.uid)

    def tidy(self) -> None:
        """Drop what is of no more use, and give another go to any job whose task has died."""
        horizon = clock.now() - REMEMBER_DELETED_S
        self._deleted = {uid: time for uid, time in self._deleted.items() if time > horizon}
        self.pods.drop_orphaned_tombstones(self._idle.keys() | self._reconcilers.keys())
        for job in self._idle.values():  # a reconciler does this for its own
            self.pods.drop_tombstones(job.namespace, job.uid, _pod_names(job))
        self._adopt(list(self._idle.values()))

    def lead(self, services: Services) -> None:
        self._services = services
        self._adopt(list(self._idle.values()))

    async def stand_by(self) -> None:
        self._services = None
        reconcilers, self._reconcilers = self._reconcilers, {}
        self._idle |= {uid: reconciler.job for uid, reconciler in reconcilers.items()}
        await tasks.cancel(*self._tasks)

    def agents_in_use(self) -> set[tuple[str, str]]:
        """By namespace and hash."""
        named = ((job.namespace, job.status.controller.pods.agent) for job in self._all())
        return {(namespace, agent) for namespace, agent in named if agent}

    def queue_depth(self) -> int:
        return sum(each.queue.is_due for each in self._reconcilers.values())

    def stuck(self, now: float) -> Iterator[str]:
        for each in self._reconcilers.values():
            if each.watchdog.is_stuck(now):
                yield f"a pass over {each.job.namespace}/{each.job.name} does not end"

    def _all(self) -> list[TrainJob]:
        return [*self._idle.values(), *(each.job for each in self._reconcilers.values())]

    def _take_in(self, body: Body) -> None:
        metadata = body["metadata"]
        uid = metadata["uid"]
        try:
            if uid in self._reconcilers:
                self._reconcilers[uid].update(body)
            else:
                self._idle[uid] = job = TrainJob.parse(body)
                self._adopt([job])
        except Exception as error:  # what one tenant wrote must not hide the others
            where = metadata["namespace"], metadata["name"]
            is_a_bug = not isinstance(error, NewerFormatError | ValueError)
            logger.error("%s/%s is left alone: %s", *where, error, exc_info=is_a_bug)
            self._idle.pop(uid, None)
            self._unreadable[uid] = int(metadata["resourceVersion"])

    def _adopt(self, jobs: Iterable[TrainJob]) -> None:
        for job in jobs:
            if self._services and not job.deleting:
                with logs.about(job.namespace, job.name):
                    try:
                        self._start(Reconciler(job, self._services))
                    except Exception:  # a plug-in's, perhaps: it must not keep other jobs waiting
                        logger.exception("%s/%s cannot be taken on", job.namespace, job.name)

    def _start(self, reconciler: Reconciler) -> None:
        job = reconciler.job
        key = (job.namespace, job.name)
        task = asyncio.create_task(reconciler.run(self._latest_tasks.get(key)), name="/".join(key))
        del self._idle[job.uid]
        self._reconcilers[job.uid], self._latest_tasks[key] = reconciler, task
        self._tasks.add(task)
        task.add_done_callback(lambda _: self._note_end(task, reconciler))

    def _note_end(self, task: asyncio.Task[None], reconciler: Reconciler) -> None:
        job = reconciler.job
        self._tasks.discard(task)
        if self._latest_tasks.get((job.namespace, job.name)) is task:
            del self._latest_tasks[job.namespace, job.name]
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, NotLeaderError | RestoredError):
            logger.error("%s/%s: its task has died", job.namespace, job.name, exc_info=error)
        if self._reconcilers.get(job.uid) is reconciler:
            del self._reconcilers[job.uid]
            if reconciler.found_deleted:
                self._forget(job.uid)
            else:
                self._idle[job.uid] = job
            if isinstance(error, RestoredError):
                self.restored.set()

    def _forget(self, uid: str) -> None:
        self._deleted[uid] = clock.now()
        self._idle.pop(uid, None)
        self._unreadable.pop(uid, None)
        if reconciler := self._reconcilers.pop(uid, None):
            reconciler.stop()


def _pod_names(job: TrainJob) -> set[str]:
    pods = job.status.controller.pods
    members = (pod_set.pod_id(pods, slot) for slot in range(pods.count))
    return {f"{job.child_prefix}-{identifier}" for identifier in (*members, *pods.spares)}
