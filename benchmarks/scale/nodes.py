"""Simulated nodes and scheduler: they bind each pod, write its status and give it an agent."""

import asyncio
import datetime
import ipaddress
import itertools
import subprocess
from collections.abc import Awaitable, Callable

from benchmarks.scale import api
from benchmarks.scale.agents import Agent, Agents
from benchmarks.scale.api import PODS, Api, Body
from trainshed_operator.api import names
from trainshed_operator.workers.keys import Keys

PODS_PER_NODE = 8
POD_NETWORK = ipaddress.ip_network("10.128.0.0/9")
_NODES = "/api/v1/nodes"


class Nodes:
    def __init__(self, client: Api) -> None:
        self.agents = Agents()
        self.pods: set[str] = set()
        self._api = client
        self._unbound: asyncio.Queue[Body] = asyncio.Queue()
        self._endings: asyncio.Queue[Callable[[], Awaitable[object]]] = asyncio.Queue()
        self._names: list[str] = []
        self._numbers = itertools.count()

    async def register(self, pods: int) -> None:
        room = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(PODS_PER_NODE)}
        status = {"capacity": room, "allocatable": room}
        self._names = [f"node-{number}" for number in range(-(-pods // PODS_PER_NODE))]

        async def add(name: str) -> None:
            await self._api.call("POST", _NODES, {"metadata": {"name": name}, "status": status})
            # A new node is tainted as not ready, and every job would try to leave it.
            await self._api.call("PATCH", f"{_NODES}/{name}", {"spec": {"taints": None}})

        await api.each(map(add, self._names))

    async def watch_forever(self) -> None:
        async for change, pod in self._api.watch(PODS):
            name = pod["metadata"]["name"]
            if change == "ADDED":
                self.pods.add(name)
                self._unbound.put_nowait(pod["metadata"])
            elif change == "DELETED":
                self.pods.discard(name)

    async def run_forever(self, keys: Keys, *, brief: bool = False) -> None:
        """Until this is called, pods only pile up."""

        async def start_pods() -> None:
            while True:
                await self._start(await self._unbound.get(), keys, brief)

        async def end_pods() -> None:
            while True:
                await (await self._endings.get())()

        # In the sandbox's own network, every address of the range becomes a loopback address.
        subprocess.run(["ip", "route", "add", "local", str(POD_NETWORK), "dev", "lo"], check=True)
        await self.agents.listen()
        await asyncio.gather(end_pods(), *(start_pods() for _ in range(api.CALLS_AT_ONCE)))

    async def _start(self, metadata: Body, keys: Keys, brief: bool) -> None:
        def end() -> None:
            del self.agents.by_address[address]
            ended = _status(address, "Succeeded", {"terminated": {"exitCode": 0}})
            self._endings.put_nowait(lambda: self._api.find("PATCH", f"{where}/status", ended))

        name, labels, number = metadata["name"], metadata["labels"], next(self._numbers)
        where, address = f"{PODS}/{name}", str(POD_NETWORK[number + 1])
        agent = Agent(name, keys.for_job(labels[names.JOB_UID_LABEL]), end, brief=brief)
        self.agents.by_address[address] = agent
        self.agents.by_job[labels[names.JOB_NAME_LABEL]].append(agent)
        node = self._names[number // PODS_PER_NODE % len(self._names)]
        binding = {"metadata": {"name": name}, "target": {"name": node}}
        await self._api.call("POST", f"{where}/binding", binding)
        running = _status(address, "Running", {"running": {"startedAt": _now()}})
        await self._api.call("PATCH", f"{where}/status", running)


def _status(address: str, phase: str, state: Body) -> Body:
    """With the fields that a kubelet writes, so that the pod is as large as a real one."""
    container = {
        "name": names.TRAINER_CONTAINER,
        "image": "example.com/train:1",
        "imageID": f"example.com/train@sha256:{'0' * 64}",
        "containerID": f"containerd://{'0' * 64}",
        "ready": True,
        "started": True,
        "restartCount": 0,
        "state": state,
    }
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": _now()} for kind in kinds]
    status = {"phase": phase, "conditions": conditions, "containerStatuses": [container]}
    return {"status": status | {"podIP": address, "podIPs": [{"ip": address}], "startTime": _now()}}


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
