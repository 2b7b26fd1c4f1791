"""Keeps what may hold credentials out of a job's status, in a ControllerRevision that it owns.

Kubernetes' own roles let those read one who can read the pods, which show the same values. They let
no user change one. A Secret would need the right to read every tenant's Secrets.
"""

from trainshed_operator.api.job import TrainJob
from trainshed_operator.kube.api.client import Body, Client
from trainshed_operator.workers.manifests import pod_manifest


async def store(api: Client, job: TrainJob, name: str, data: Body) -> None:
    metadata = pod_manifest.ownership(job) | {"name": name}
    header = {"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": metadata}
    await api.create(_path(job), header | {"revision": 1, "data": data})


async def load(api: Client, job: TrainJob, name: str) -> Body | None:
    found = await api.find("GET", f"{_path(job)}/{name}")
    return found["data"] if found else None


def _path(job: TrainJob) -> str:
    return f"/apis/apps/v1/namespaces/{job.namespace}/controllerrevisions"
