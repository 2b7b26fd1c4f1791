"""What hooks are given to look at."""

import dataclasses
from collections.abc import Sequence

from trainshed.protocol.messages import Failure, WorkerTimes
from trainshed_operator.api.job import TrainJob
from trainshed_operator.controller.core import group, pod_set
from trainshed_operator.controller.core.group import Member


@dataclasses.dataclass
class TrainRunContext:
    job: TrainJob  # always the job as last stored; read it, never change it


@dataclasses.dataclass(frozen=True)
class Worker:
    world_rank: int
    local_rank: int
    pod: str
    node: str | None
    ip: str | None


@dataclasses.dataclass(frozen=True)
class WorkerGroupContext:
    """A group whose pods may not exist yet, or any more."""

    num_workers: int
    pod_names: list[str]

    @classmethod
    def of(cls, job: TrainJob) -> "WorkerGroupContext":
        pods = job.status.controller.pods
        names = [pod_set.pod_name(job.child_prefix, pods, slot) for slot in range(pods.count)]
        return cls(job.status.workers, names)


@dataclasses.dataclass(frozen=True)
class WorkerGroup:
    attempt: int
    workers: list[Worker]  # in rank order

    def __len__(self) -> int:
        return len(self.workers)

    def get_workers(self) -> list[Worker]:
        return self.workers

    @classmethod
    def of(cls, job: TrainJob, members: Sequence[Member]) -> "WorkerGroup":
        per_pod = job.status.workers_per_pod or 1
        workers = [
            Worker(pod_rank * per_pod + local, local, m.name, m.node, m.pod.ip if m.pod else None)
            for pod_rank, m in enumerate(group.in_rank_order(members))
            for local in range(per_pod)
        ]
        return cls(job.status.attempt, workers)


@dataclasses.dataclass(frozen=True)
class ReplicaGroup(WorkerGroup):
    index: int

    @classmethod
    def hooked(cls, job: TrainJob, members: Sequence[Member]) -> "ReplicaGroup":
        """The one that the pending hooks are about."""
        replicas = job.status.controller.replicas
        assert replicas
        pods = {member.name for member in members if member.replica_group == replicas.hooked}
        workers = [worker for worker in WorkerGroup.of(job, members).workers if worker.pod in pods]
        return cls(replicas.attempt_of(replicas.hooked), workers, replicas.hooked)


@dataclasses.dataclass(frozen=True)
class WorkerGroupPollStatus:
    finished: bool  # every rank has ended, well or not
    errors: dict[int, Failure]  # by rank
    lost_pods: list[str]
    worker_times: list[WorkerTimes]  # as the agents tell them

    @classmethod
    def of(cls, members: Sequence[Member]) -> "WorkerGroupPollStatus":
        return cls(
            finished=all(member.settled for member in members),
            errors={member.failure.rank: member.failure for member in members if member.failure},
            lost_pods=[member.name for member in members if member.loss],
            worker_times=[times for m in members if m.state for times in m.state.worker_times],
        )
