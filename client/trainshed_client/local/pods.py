"""Pods as processes. This does what the scheduler and the kubelet do in a cluster."""

import asyncio
import contextlib
import dataclasses
import datetime
import json
import os
import pathlib
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable

from trainshed.agent import paths as agent_paths
from trainshed.agent.process import processes
from trainshed.backends import devices
from trainshed.protocol import job as layout
from trainshed.protocol.messages import Assignment
from trainshed.protocol.wording import describe_ranks
from trainshed.runtime import local_run
from trainshed_client.local import keeper
from trainshed_client.local.adaptation import SETTINGS, Adaptation
from trainshed_client.local.host import Host
from trainshed_client.local.output import Output
from trainshed_operator.api.job import TrainJob
from trainshed_operator.controller import plan
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.observation import Loss, Pod, Stage
from trainshed_operator.workers.manifests import assets, pod_revision
from trainshed_operator.workers.observing import pod_loss


@dataclasses.dataclass
class _Process:
    lifeline: socket.socket
    gpus: list[str]
    mark: bytes = b""


class Pods:
    def __init__(
        self,
        adaptation: Adaptation,
        host: Host,
        key: bytes,
        output: Output,
        on_change: Callable[[], None],
    ) -> None:
        self.observed: dict[str, Pod] = {}
        self._adaptation = adaptation
        self._python = host.python
        self._free_gpus = list(host.gpus)
        self._key = key
        self._output = output
        self._on_change = on_change
        self._tree = processes.Tree()
        self._processes: dict[str, _Process] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def apply(self, action: plan.Action) -> None:
        if isinstance(action, plan.SendOrder):
            if action.order.assignment and action.pod in self._processes:
                self._processes[action.pod].mark = _mark(action.order.assignment)
            return
        if isinstance(action, plan.CreatePod):
            self.observed[action.name] = Pod(
                name=action.name,
                uid=action.name,
                stage=Stage.UNSCHEDULED,
                since=_now(),
                slot=action.slot,
            )
            self._on_change()
        elif isinstance(action, plan.LabelPod):
            self._update(action.name, slot=action.slot)
        elif action.name not in self._processes:
            del self.observed[action.name]
            self._on_change()
        else:
            self._processes[action.name].lifeline.close()
            if isinstance(action, plan.EndPod):
                self._update(action.name, told_to_end=True)
            else:
                self._update(action.name, deleted_by=_now())

    def start_those_that_fit(self, job: TrainJob) -> None:
        """A replacement may have to wait for the GPUs of the pod that it replaces."""
        needed = self._adaptation.gpus_per_pod
        for pod in list(self.observed.values()):
            if pod.stage is Stage.UNSCHEDULED and needed <= len(self._free_gpus):
                gpus, self._free_gpus = self._free_gpus[:needed], self._free_gpus[needed:]
                self._start(job, pod.name, gpus)

    def kill(self) -> None:
        for process in self._processes.values():
            process.lifeline.close()

    async def close(self) -> None:
        self.kill()
        await asyncio.gather(*self._tasks)

    def _start(self, job: TrainJob, name: str, gpus: list[str]) -> None:
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as theirs:
            root = pathlib.Path(tempfile.mkdtemp(prefix=f"trainshed-{name}-")).absolute()
            undo.callback(shutil.rmtree, root, ignore_errors=True)
            self._lay_out(root, job)
            # Held open, since the keeper removes the directory.
            last_words = undo.enter_context(open(root / "termination-log", "w+b"))
            port = undo.enter_context(_reserve_port()).getsockname()[1]
            near, far = socket.socketpair()
            process = _Process(undo.enter_context(near), gpus)
            theirs.enter_context(far)
            pipes = [self._output.open_pipe(lambda: process.mark) for _ in ("stdout", "stderr")]
            for pipe in pipes:
                theirs.callback(os.close, pipe)
            # -P: a file of the user's must not stand in for one of the standard library.
            argv = [sys.executable, "-P", keeper.__file__, str(far.fileno()), str(root)]
            child = self._tree.spawn(
                argv, os.environ, pathlib.Path(), pipes[0], pipes[1], [far.fileno()]
            )
            self._tree.spare(child.pid)
            theirs.close()
            start = {"python": self._python, "variables": self._variables(root, name, port, gpus)}
            near.sendall(json.dumps(start).encode() + b"\n")
            clean_up = undo.pop_all()

        async def outlive() -> None:
            with clean_up:
                code = await child.exit_code
                if code < 0:  # the keeper itself was killed, so its processes have come to us
                    await self._tree.kill_all()
                message = last_words.read().decode(errors="replace")
            self._free_gpus += self._processes.pop(name).gpus
            self._update(name, stage=Stage.ENDED, loss=_loss(code, message))
            if self.observed[name].deleted_by:
                del self.observed[name]

        self._processes[name] = process
        self._tasks.add(asyncio.create_task(outlive()))
        self._update(name, stage=Stage.RUNNING, since=_now(), ip=local_run.ADDRESS, port=port)

    def _lay_out(self, root: pathlib.Path, job: TrainJob) -> None:
        document = assets.document(job, SETTINGS, self._adaptation.trainer)
        for directory in ("job", "key", "scratch"):
            (root / directory).mkdir()
        (root / "job" / layout.AGENT_FILE).write_bytes(pod_revision.agent_archive())
        (root / "job" / layout.JOB_FILE).write_bytes(document.encode())
        (root / "key" / layout.KEY_FILE).write_bytes(self._key)

    def _variables(
        self, root: pathlib.Path, name: str, port: int, gpus: list[str]
    ) -> dict[str, str]:
        return self._adaptation.variables | {
            **({devices.VARIABLE: ",".join(gpus)} if gpus else {}),
            "TRAINSHED_TERMINATION_LOG": str(root / "termination-log"),
            agent_paths.ROOT_VARIABLE: str(root),
            layout.POD_NAME_VARIABLE: name,
            layout.NODE_NAME_VARIABLE: "localhost",
            layout.POD_IP_VARIABLE: local_run.ADDRESS,
            layout.PORT_VARIABLE: str(port),
        }

    def _update(self, name: str, **changes: object) -> None:
        self.observed[name] = dataclasses.replace(self.observed[name], **changes)  # type: ignore[arg-type]
        self._on_change()


def _reserve_port() -> socket.socket:
    """While this is open the kernel hands its port to no one, yet the agent may listen on it."""
    holder = socket.socket()
    holder.bind((local_run.ADDRESS, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


def _mark(place: Assignment) -> bytes:
    first, workers = place.rank_offset + place.first_rank, place.world_size // place.pod_count
    return f"[{describe_ranks(range(first, first + workers))}] ".encode()


def _loss(code: int, message: str) -> Loss | None:
    if code == 128 + signal.SIGTERM:  # as a kubelet takes a pod away
        return group.VANISHED
    ended = {"metadata": {}, "spec": {}, "status": {"phase": "Failed"}}
    return pod_loss.find(ended, {"exitCode": code if code >= 0 else 128 - code, "message": message})


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
