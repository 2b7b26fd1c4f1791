"""How long Kubernetes' own Job controller needs to create the fleet's pods."""

import argparse
import uuid

from benchmarks.scale import rig, targets
from benchmarks.scale.api import Body
from benchmarks.scale.figures import Figures
from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.spec import Spec
from trainshed_operator.api.status import Status
from trainshed_operator.workers.manifests import pod_manifest
from trainshed_operator.workers.manifests.settings import PodSettings

JOBS = "/apis/batch/v1/namespaces/default/jobs"


async def measure(options: argparse.Namespace, figures: Figures) -> None:
    size, pods = options.pods, options.jobs * options.pods
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    jobs = [
        {"metadata": {"name": name}, "spec": spec | {"template": _our_pod(name, size)}}
        for name in (f"job-{number}" for number in range(options.jobs))
    ]
    async with rig.set_up(pods) as cluster:
        before = rig.control_plane_cpu_s()
        seconds = await cluster.create(JOBS, jobs, pods)
        spent = f"CPU s: API server and etcd {rig.control_plane_cpu_s() - before:.1f}"
        figures.note(targets.CREATION, seconds, spent)


def _our_pod(name: str, size: int) -> Body:
    spec = Spec.model_validate(rig.train_job(name, size)["spec"])
    status = Status(image=rig.IMAGE)
    job = TrainJob(name=name, namespace="default", uid=str(uuid.uuid4()), spec=spec, status=status)
    pod = pod_manifest.build(job, PodSettings(), 0, name)
    metadata = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    return {"metadata": metadata, "spec": pod["spec"]}
