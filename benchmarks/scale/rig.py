"""What a stage works with: a control plane of its own, simulated nodes, and the operator."""

import asyncio
import base64
import contextlib
import os
import subprocess
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import psutil

from benchmarks.scale import api
from benchmarks.scale.api import TRAIN_JOBS, Api, Body
from benchmarks.scale.nodes import Nodes
from benchmarks.scale.operators import Operator
from tests.e2e import operator_process
from tests.e2e.cluster import ROOT, kubectl
from trainshed_operator.app import master_key
from trainshed_operator.workers.keys import Keys

IMAGE = "example.com/train:1"

# Without the node controllers, which would evict the pods of nodes that send no heartbeats.
_CONTROLLERS = (
    "kube-controller-manager",
    "--controllers=job-controller,garbage-collector-controller",
    "--kube-api-qps=100000",
    "--kube-api-burst=100000",
    "--concurrent-job-syncs=16",
    "--leader-elect=false",
    "--secure-port=0",
)


class Rig:
    def __init__(self, client: Api, tasks: asyncio.TaskGroup) -> None:
        self.api = client
        self.nodes = Nodes(client)
        self.agents = self.nodes.agents
        self.background = [tasks.create_task(self.nodes.watch_forever())]
        self._tasks = tasks

    async def start_operator(self) -> Operator:
        """With the chart's rights and no more."""
        directory = Path(os.environ["SANDBOX_DIR"], "operator")
        directory.mkdir()
        self.kubeconfig = operator_process.service_account_kubeconfig(directory)
        operator = Operator(self.kubeconfig, port=8080)
        await operator.wait_to_lead()
        return operator

    async def start_nodes(self, *, brief: bool = False) -> None:
        where = f"/api/v1/namespaces/{operator_process.NAMESPACE}/secrets/{master_key.SECRET_NAME}"
        keys = Keys(base64.b64decode((await self.api.call("GET", where))["data"]["key"]))
        self.background.append(self._tasks.create_task(self.nodes.run_forever(keys, brief=brief)))

    async def create(self, path: str, jobs: Iterable[Body], pods: int) -> float:
        """Apply the jobs at once. Returns the seconds until that many pods exist."""
        began = time.monotonic()
        await api.each(self.api.call("POST", path, job) for job in jobs)
        await api.until(lambda: len(self.nodes.pods) >= pods, f"{pods} pods to be created")
        return time.monotonic() - began

    async def wait_until_training(self, pods: int) -> None:
        agents = self.agents.by_address.values()
        await api.until(lambda: sum(bool(a.started_at) for a in agents) >= pods, "all to start")

    async def statuses(self) -> list[Body]:
        return [job["status"] for job in (await self.api.call("GET", TRAIN_JOBS))["items"]]


@contextlib.asynccontextmanager
async def set_up(pods: int) -> AsyncIterator[Rig]:
    kubectl("apply", "--server-side", "-f", str(ROOT / "crds"))
    kubectl("wait", "--for=condition=Established", "-f", str(ROOT / "crds"))
    log = _replace_controllers()
    async with contextlib.aclosing(Api()) as client, asyncio.TaskGroup() as tasks:
        rig = Rig(client, tasks)
        await rig.nodes.register(pods)
        await api.until(lambda: "Caches are synced" in log.read_text(), "the controllers to start")
        yield rig
        for child in psutil.Process().children():  # or the operator would redial the agents
            child.kill()
        for task in rig.background:
            task.cancel()


def train_job(name: str, pods: int) -> Body:
    spec = {
        "image": IMAGE,
        "command": ["torchrun", "train.py"],
        "scalingConfig": {"numWorkers": pods, "useGpu": True},
        "runConfig": {"failureConfig": {"maxFailures": -1}},
    }
    metadata = {"name": name}
    version = "trainshed.dev/v1alpha1"
    return {"apiVersion": version, "kind": "TrainJob", "metadata": metadata, "spec": spec}


def control_plane_cpu_s() -> float:
    return sum(sum(each.cpu_times()[:2]) for each in _daemons("kube-apiserver", "etcd"))


def _replace_controllers() -> Path:
    """The sandbox's own are frozen, since it takes a daemon's exit for a failure."""
    for daemon in _daemons("kube-controller-manager", "kube-scheduler"):
        daemon.suspend()
    log = Path(os.environ["SANDBOX_DIR"], "log", "unlimited-controllers")
    with log.open("w") as output:
        command = [*_CONTROLLERS, f"--kubeconfig={os.environ['KUBECONFIG']}"]
        subprocess.Popen(command, stdout=output, stderr=output)
    return log


def _daemons(*programs: str) -> list[psutil.Process]:
    """The sandbox has its own pid namespace, so no other process can be seen from it."""
    everyone = psutil.process_iter(["name"])
    return [process for process in everyone if process.info["name"] in programs]
