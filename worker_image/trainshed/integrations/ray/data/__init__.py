"""Ray Data for a job: a Ray cluster made of its own pods, and each worker's shards.

Importing this does not import Ray.
"""

from trainshed.integrations.ray.data.cluster import ensure_cluster, leave_cluster
from trainshed.integrations.ray.data.sharding import for_job, get_dataset_shard, shards

__all__ = ["ensure_cluster", "for_job", "get_dataset_shard", "leave_cluster", "shards"]
