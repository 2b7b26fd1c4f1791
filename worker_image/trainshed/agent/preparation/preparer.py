"""Takes the pod through its preparation, and has it agree with the job's other pods.

Every pod finds out a commit and the packages' versions for itself, so none waits for another. The
operator pins the first answer in the status, and a pod that found something else does it again.
"""

import asyncio
import contextlib
import dataclasses
import functools
import os
import shlex
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from trainshed import errors
from trainshed.agent import log
from trainshed.agent.pod import Pod
from trainshed.agent.preparation import commands
from trainshed.agent.process import processes
from trainshed.checkpoints import outages
from trainshed.protocol import gpus
from trainshed.protocol.checks import Checks, Copy
from trainshed.protocol.messages import Order, Pins, Preparation
from trainshed.workdir.io_thread import IoThread
from trainshed.workdir.placement import Mode

if TYPE_CHECKING:
    from trainshed.agent.preparation.checker import Checker
    from trainshed.agent.preparation.installing import Installation

_SPARES_RETRY_S = 120.0
_FETCHING, _INSTALLING = "fetching the code", "installing the dependencies"
_SETTING_UP = "running the set-up command"
_CHECKING = "checking its GPUs"


class Preparer:
    def __init__(
        self,
        pod: Pod,
        tree: processes.Tree,
        on_change: Callable[[], None],
        copies: Callable[[], list[Copy]],
    ) -> None:
        job = pod.job
        takes_time = job.snapshot or job.git_url or job.has_environment
        self.state = Preparation(doing=_FETCHING if takes_time else None, checks=Checks())
        self._pod, self._tree, self._on_change, self._copies = pod, tree, on_change, copies
        self._io = IoThread(self._note_outage, "fetch the code")
        self._pinned: Pins | None = None  # until the first order
        self._ordered = asyncio.Event()
        self._error: errors.PermanentError | None = None
        self._setting_up: asyncio.Task[None] | None = None
        self._checking: asyncio.Task[None] | None = None
        self.node_error: gpus.NodeError | None = None  # with this, the agent must exit
        self._is_spare, self._needed = False, asyncio.Event()
        self.task = asyncio.create_task(self._keep_preparing())

    def note(self, order: Order) -> None:
        self._pinned = order.pins
        self._is_spare |= order.teacher is not None
        self._ordered.set()
        if order.trial:
            self.checker.follow(order.trial)
        elif order.verb in ("run", "exit") and self.state.checks and self.state.checks.check:
            self.checker.stop()

    @functools.cached_property
    def checker(self) -> "Checker":
        from trainshed.agent.preparation.checker import Checker

        def tell(told: Checks) -> None:
            self._update(checks=dataclasses.replace(told, copies=self._copies()))

        return Checker(self._pod, self._tree, self._grant, tell)

    @property
    def _grant(self) -> gpus.Grant:
        job, given = self._pod.job, gpus.Grant.of(os.environ)
        return given if given.number else gpus.Grant(job.gpus_per_worker * job.workers_per_pod)

    async def wait(self) -> None:
        """Raises `PermanentError` if the pod cannot run the job."""
        self._needed.set()
        await asyncio.shield(self.task)
        if self._error:
            raise self._error

    async def set_up(self) -> None:
        """What is left to do in the working directory, which must be there. It is done once."""
        if self._pod.job.has_environment:
            self._setting_up = self._setting_up or asyncio.create_task(self._set_up())
            await asyncio.shield(self._setting_up)
        await self._check_gpus()

    async def _keep_preparing(self) -> None:
        """A spare's failure holds nothing up, and must not end the job days later."""
        while True:
            try:
                await self._prepare()
                self._error = None
            except errors.PermanentError as error:
                self._error = error
            except OSError as error:
                self._error = errors.PermanentError("StartError", f"could not be prepared: {error}")
            self._update(checks=Checks(stage="unable" if self._error else "ready"))
            if self._error:
                log.say(f"this pod {self._error.summary}")
            if not (self._error and self._is_spare) or self._needed.is_set():
                break
            self._setting_up = self._checking = None
            self._update(doing=f"about to try again, since it {self._error.summary}")
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._needed.wait(), _SPARES_RETRY_S)
        self._update(doing=self._error and f"unable to run the job, since it {self._error.summary}")

    async def _prepare(self) -> None:
        pod, job = self._pod, self._pod.job
        if job.git_url:
            from trainshed.agent.preparation import git

            await self._agree(
                "commit", functools.partial(git.clone, pod, self._tree, self._note_outage)
            )
            pod.delivery.add(await self._io.once(lambda: git.read(pod)))
        elif job.snapshot:
            from trainshed.code import stored

            pod.delivery.add(await self._io.through_outages(lambda: stored.of_job(job)))
        if job.has_packages:
            self._update(doing=_INSTALLING)
            await self._agree("packages", self._installation.run)
        elif job.has_environment:
            await self._io.once(self._installation.lay_bare)
        await self._io.through_outages(self._write_files)
        if pod.placement.mode is not Mode.SHARED:
            await self.set_up()
        elif not job.setup:  # which might install another torch
            await self._check_gpus()

    async def _check_gpus(self) -> None:
        grant = self._grant
        if grant.number and not gpus.is_check_off(os.environ):
            self._checking = self._checking or asyncio.create_task(self._try_gpus(grant))
            await asyncio.shield(self._checking)

    async def _try_gpus(self, grant: gpus.Grant) -> None:
        from trainshed.agent.preparation import gpu_check

        self._update(doing=_CHECKING)
        try:
            if warning := await gpu_check.run(self._pod, self._tree, grant):
                log.say(warning)
                self._update(warning="; ".join(filter(None, (self.state.warning, warning))))
        except gpus.NodeError as error:
            self.node_error = error
            self._on_change()
            await asyncio.Future()  # if the attempt ended, it would be judged before the pod is
        self._update(doing=None)

    async def _agree(self, name: str, find: Callable[[Any], Awaitable[Any]]) -> None:
        """`find` is given the pinned value, if there is one yet."""
        await self._ordered.wait()
        given = getattr(self._pinned, name)
        found = await find(given)
        self._update(found=dataclasses.replace(self.state.found, **{name: found}))
        while (pinned := getattr(self._pinned, name)) is None:
            self._ordered.clear()
            await self._ordered.wait()
        if given is None and pinned != found:
            log.say(f"another pod has pinned the {name} differently, so this one starts over")
            await find(pinned)

    @functools.cached_property
    def _installation(self) -> "Installation":
        from trainshed.agent.preparation.installing import Installation

        return Installation(self._pod, self._tree, self._io, lambda w: self._update(warning=w))

    def _write_files(self) -> None:
        try:
            self._pod.write_files(self._io.check_cancelled)
        except OSError as error:  # otherwise the first attempt meets it too, and reports it
            if self._pod.job.setup or outages.is_outage(error):
                raise

    async def _set_up(self) -> None:
        await self._io.through_outages(self._installation.place_built)
        if not (argv := self._pod.job.setup):
            return
        log.say(f"{_SETTING_UP}: {shlex.join(argv)}")
        self._update(doing=_SETTING_UP)
        self._pod.work_dir.mkdir(parents=True, exist_ok=True)
        variables = {**os.environ, "PWD": str(self._pod.work_dir)}
        outcome = await commands.run(self._tree, argv, variables, self._pod.work_dir)
        self._update(doing=None)
        if outcome.code:
            summary = f"failed in the set-up command: {outcome.complaint}"
            raise errors.PermanentError("SetupFailed", summary, outcome.output)

    def _note_outage(self, problem: str) -> None:
        if (doing := f"waiting, since it {problem}") != self.state.doing:
            log.say(f"{problem}; trying again")
            self._update(doing=doing)

    def _update(self, **fields: Any) -> None:
        if (state := dataclasses.replace(self.state, **fields)) != self.state:
            self.state = state
            self._on_change()
