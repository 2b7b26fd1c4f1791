"""A worker's place in its job."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

from trainshed.runtime import attempt_config, ranks

if TYPE_CHECKING:
    from trainshed.training.options import StorageContext

_run_name: str | None = None


@dataclasses.dataclass(frozen=True)
class TrainContext:
    """The defaults describe a program that runs outside any job."""

    _experiment_name: str = attempt_config.RUN_NAME_OUTSIDE_JOB
    _world_size: int = 1
    _world_rank: int = 0
    _local_world_size: int = 1
    _local_rank: int = 0
    _node_rank: int = 0
    _context_args: dict[str, Any] = dataclasses.field(default_factory=dict)
    _replica_group: int = 0
    _replica_group_count: int = 1

    def get_experiment_name(self) -> str:
        return _run_name or self._experiment_name

    def get_world_size(self) -> int:
        return self._world_size

    def get_world_rank(self) -> int:
        return self._world_rank

    def get_local_world_size(self) -> int:
        """The number of workers in this pod."""
        return self._local_world_size

    def get_local_rank(self) -> int:
        return self._local_rank

    def get_node_rank(self) -> int:
        """The rank of this pod. A pod sees only its own GPUs, so it counts as a node."""
        return self._node_rank

    def get_replica_group(self) -> int:
        """Which replica group this worker is in. Without torchft, all workers are group 0."""
        return self._replica_group

    def get_replica_group_count(self) -> int:
        return self._replica_group_count

    def get_replica_group_size(self) -> int:
        """The number of workers in each group: those that meet in `report` and collectives."""
        return self._world_size // self._replica_group_count

    def get_replica_rank(self) -> int:
        """This worker's rank in its replica group."""
        return self._world_rank % self.get_replica_group_size()

    def get_context_args(self) -> dict[str, Any]:
        """What the operator's `before_init_train_context` hooks gave this worker."""
        return self._context_args

    def get_storage(self) -> "StorageContext":
        """Where the run directory is."""
        from trainshed.training import api  # few programs that ask for their rank need it

        return api.get_storage()


def name_run(name: str) -> None:
    """A driver script may name the run where the spec does not."""
    global _run_name
    _run_name = name


@functools.cache
def get_context() -> TrainContext:
    """This worker's context. It is also right in the processes that a worker starts."""
    config = attempt_config.current()
    if config is None:
        return TrainContext()
    job, place = config.job, config.assignment
    local_rank = ranks.current().local_rank
    args = place.context_args
    group, groups = (place.replica.index, place.replica.count) if place.replica else (0, 1)
    return TrainContext(
        _experiment_name=job.run_name or job.default_run_name,
        _world_size=place.world_size * groups,
        _world_rank=place.rank_offset + place.first_rank + local_rank,
        _local_world_size=config.local_world_size,
        _local_rank=local_rank,
        _node_rank=group * place.pod_count + place.pod_rank,
        _context_args=args[local_rank] if local_rank < len(args) else {},
        _replica_group=group,
        _replica_group_count=groups,
    )
