"""The pod's part in a check of the nodes: it meets each partner, and has a process measure."""

import asyncio
import contextlib
import dataclasses
import json
import os
import secrets
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

from trainshed.agent import log, network
from trainshed.agent.launch import environment
from trainshed.agent.pod import Pod
from trainshed.agent.preparation import check_process, commands, gpu_check, gpu_probe
from trainshed.agent.process import processes
from trainshed.protocol import checks, framing, gpus, stream
from trainshed.protocol.checks import Checks, Device, Partner, Reading, Trial


class _Limits(NamedTuple):
    """In seconds."""

    start: float
    devices: float
    link: float


_PLAIN, _WITH_TORCH = _Limits(15, 10, 5), _Limits(120, 60, 60)
_MEETING_S = 10.0
_GRACE_S = 2 * check_process.EXIT_S  # the process keeps its limits itself, unless it is frozen
_IDLE_S = 300


class _Process:
    """It lasts for all rounds, so that torch is imported once."""

    def __init__(self, pod: Pod, tree: processes.Tree, backend: str, gpu_count: int) -> None:
        self.medium: str | None = None  # until it has started
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        argv = [gpu_check.interpreter(pod), "-m", check_process.__name__]
        argv += [str(theirs.fileno()), backend, str(gpu_count)]
        # The workers' settings for gloo and NCCL, but neither their start-up nor their files.
        variables = environment.for_any_attempt(pod, os.environ)
        variables["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        self._task = asyncio.create_task(commands.run(tree, argv, variables, pod.library, theirs))
        self._task.add_done_callback(lambda _: theirs.close())

    async def ask(self, timeout_s: float, **request: Any) -> Any:
        loop = asyncio.get_running_loop()
        self._socket.send(json.dumps(request | {"timeout_s": timeout_s}).encode())
        receiving = loop.sock_recv(self._socket, check_process.MAX_MESSAGE_BYTES)
        if answer := await asyncio.wait_for(receiving, timeout_s + _GRACE_S):
            return json.loads(answer)
        raise EOFError

    def close(self) -> None:
        self._task.cancel()
        self._socket.close()


class Checker:
    def __init__(
        self, pod: Pod, tree: processes.Tree, grant: gpus.Grant, tell: Callable[[Checks], None]
    ) -> None:
        self._pod, self._tree, self._grant, self._tell = pod, tree, grant, tell
        is_off = gpus.is_check_off(os.environ) or gpus.are_hidden(os.environ)
        self._gpu_count = 0 if is_off else grant.number
        self._backend = self._choose_backend()
        self._limits = _WITH_TORCH if self._backend else _PLAIN
        patience_s = sum(self._limits) + _MEETING_S + 3 * _GRACE_S
        self._told = Checks(stage="ready", patience_s=patience_s)
        self._trial: Trial | None = None
        self._task: asyncio.Task[None] | None = None
        self._process: _Process | None = None
        # By check and round. The partner may get its order before this pod does.
        self._callers: dict[tuple[int, int], asyncio.Future[stream.Stream]] = {}

    def follow(self, trial: Trial) -> None:
        if trial.check != self._told.check:
            self._told = dataclasses.replace(self._told, check=trial.check, readings=[])
            self._tell(self._told)
        elif self._trial and trial.round <= self._trial.round:
            return
        previous, self._trial = self._task, trial
        self._task = asyncio.create_task(self._take_part(trial, previous))

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._end_process()

    async def serve(self, link: stream.Stream) -> None:
        """Hold a partner's call for as long as a round can take."""
        called = await link.receive()
        key = called.get("check", 0), called.get("round", 0)
        try:
            if not (caller := self._caller(key)).done():  # or this pod has given up waiting
                caller.set_result(link)
                await asyncio.sleep(self._told.patience_s)
        finally:
            self._callers.pop(key, None)

    def _choose_backend(self) -> str:
        """The one that training would use. Without GPUs that is plain TCP, with any library."""
        job = self._pod.job
        if job.framework in gpu_probe.TRIALS.keys() - {"torch"}:
            return ""
        if self._gpu_count:
            return job.backend or ("gloo" if self._grant.is_mig else "nccl")
        return job.backend if job.backend and "nccl" not in job.backend else ""

    def _caller(self, key: tuple[int, int]) -> asyncio.Future[stream.Stream]:
        return self._callers.setdefault(key, asyncio.get_running_loop().create_future())

    async def _take_part(self, trial: Trial, previous: asyncio.Task[None] | None) -> None:
        if previous:
            previous.cancel()
            await asyncio.wait([previous])
        with_whom = f"with pod {trial.partner.pod}" if trial.partner else "alone"
        log.say(f"checking this pod, in round {trial.round} {with_whom}")
        reading = await self._measure(trial)
        readings = [*self._told.readings, reading][: checks.MAX_ROUNDS]
        self._told = dataclasses.replace(self._told, readings=readings)
        for _ in range(_IDLE_S):  # meanwhile, other pods' saves may arrive
            self._tell(self._told)
            await asyncio.sleep(1)
        self._end_process()  # the pod may have become a spare

    async def _measure(self, trial: Trial) -> Reading:
        if not (partner := trial.partner):
            return await self._try_devices(trial)
        # At once, so that a link that is down can be told from a partner that is slow to start.
        meeting = asyncio.create_task(asyncio.wait_for(self._meet(trial, partner), _MEETING_S))
        try:
            reading = await self._try_devices(trial)
            try:
                with contextlib.closing(await meeting) as link:
                    agreed = await self._agree(link, partner, reading)
            except stream.ERRORS as error:
                why = f"the agents' connection failed: {str(error) or type(error).__name__}"
                return dataclasses.replace(reading, partner=partner.pod, error=why)
        finally:
            meeting.cancel()
        return await self._try_link(reading, partner, agreed) if agreed else reading

    def _leads(self, partner: Partner) -> bool:
        return self._pod.name < partner.pod

    async def _meet(self, trial: Trial, partner: Partner) -> stream.Stream:
        if self._leads(partner):
            return await self._caller((trial.check, trial.round))
        role = framing.Role.CHECKER
        link = await stream.dial(
            partner.host, partner.port, key=self._pod.key, pod=partner.pod, role=role
        )
        link.send({"check": trial.check, "round": trial.round})
        return link

    async def _agree(
        self, link: stream.Stream, partner: Partner, reading: Reading
    ) -> dict[str, Any] | None:
        """Where the two processes meet, once both are ready. None if either cannot."""
        is_fit = bool(reading.devices) and not any(device.error for device in reading.devices)
        ours = {
            "medium": reading.medium if is_fit else None,
            "host": self._pod.ip,
            "port": network.free_port(self._pod.ip),
            "token": secrets.token_hex(),
        }
        link.send(ours)
        patience_s = self._limits.start + self._limits.devices + 2 * _GRACE_S
        theirs = await asyncio.wait_for(link.receive(), patience_s)
        if not is_fit or theirs.get("medium") != reading.medium:
            return None
        return (ours if self._leads(partner) else theirs) | {"leads": self._leads(partner)}

    async def _try_devices(self, trial: Trial) -> Reading:
        process = self._process or _Process(self._pod, self._tree, self._backend, self._gpu_count)
        self._process = process
        process.medium = process.medium or await self._ask(self._limits.start, test="start")
        found = await self._ask(self._limits.devices, test="devices")
        devices = [Device(**each) for each in found or ()]
        if self._grant.is_share:
            devices = [dataclasses.replace(device, speed=0) for device in devices]
        return Reading(round=trial.round, devices=devices, medium=process.medium or checks.TCP)

    async def _try_link(
        self, reading: Reading, partner: Partner, agreed: dict[str, Any]
    ) -> Reading:
        found = await self._ask(self._limits.link, test="link", meeting=agreed)
        return dataclasses.replace(reading, partner=partner.pod, **found) if found else reading

    async def _ask(self, timeout_s: float, **request: Any) -> Any:
        """None if the process is gone or late. It uses no device, so that is no evidence."""
        answer = None
        try:
            answer = self._process and await self._process.ask(timeout_s, **request)
        except stream.ERRORS:
            log.say("the check's process has ended, or does not answer")
        finally:
            if answer is None:
                self._end_process()
        return answer

    def _end_process(self) -> None:
        if self._process:
            self._process.close()
            self._process = None
