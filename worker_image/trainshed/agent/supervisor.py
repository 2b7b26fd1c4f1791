"""Follows orders: keeps one attempt at a time, and knows the state to report."""

import asyncio
import contextlib
import dataclasses
import signal
from collections.abc import Callable, Iterator

from trainshed import errors
from trainshed.agent import log
from trainshed.agent.attempt import Attempt
from trainshed.agent.collective import server
from trainshed.agent.files.manager import WorkDirManager
from trainshed.agent.parts import Parts
from trainshed.agent.pod import Pod
from trainshed.agent.preparation.preparer import Preparer
from trainshed.agent.process import processes
from trainshed.agent.recording import Recorder
from trainshed.agent.replicas.gateway import Gateway
from trainshed.agent.standby.pool import Pool
from trainshed.protocol import stream
from trainshed.protocol.job import EXIT_ORDERED, EXIT_WEDGED
from trainshed.protocol.messages import AgentState, Order


class Supervisor:
    def __init__(self, pod: Pod, tree: processes.Tree, recorder: Recorder) -> None:
        self._attempt: Attempt | None = None
        self.workdir = WorkDirManager(pod, self._refresh, self._fail_attempt)
        self._preparer = Preparer(pod, tree, self._refresh, self.workdir.directories.copies)
        self.standbys = Pool(pod, tree, self._preparer.task, self._refresh)
        self._watchers: list[Callable[[AgentState], None]] = []
        self._terminating = False
        self._exit: tuple[int, str] | None = None
        self._changed = asyncio.Event()
        self.gateway = Gateway(pod, tree, self._fail_attempt)
        self._parts = Parts(
            pod, tree, self.gateway, self.workdir, self.standbys, self._preparer, recorder
        )
        self._state = self._look()

    async def run(self) -> tuple[int, str]:
        """Return the exit code and the termination message, once no worker is left."""
        while True:
            if unfit := self._preparer.node_error:  # no worker has run here
                return unfit.exit_code, str(unfit)
            if self._attempt and self._attempt.task.done():
                try:
                    self._attempt.task.result()
                except processes.UnkillableError as error:
                    return EXIT_WEDGED, str(error)
            if self._exit and (self._attempt is None or self._attempt.task.done()):
                await self.workdir.storing.flush()
                if self._exit[0] == 0:
                    await self.workdir.tidy()
                return self._exit
            await self._changed.wait()

    def handle_order(self, order: Order) -> None:
        self._preparer.note(order)
        self._parts.recorder.note_attempts(order.attempts)
        if order.lighthouse:
            self.gateway.follow(order.lighthouse)
        if order.teacher and self._state.phase in ("idle", "ended"):
            self.standbys.follow(order.teacher)
            self.workdir.directories.follow(order.teacher)
        if order.attempt < self._state.attempt:
            return
        if order.verb in ("run", "stop"):
            self.workdir.expect(order.attempt)
        if order.verb == "exit":
            self._exit = self._exit or (0 if order.succeeded else EXIT_ORDERED, "")
        elif order.attempt > self._state.attempt and not self._exit:
            assignment = order.assignment if order.verb == "run" else None
            self._attempt = Attempt(
                self._parts, order.attempt, assignment, self._attempt, self._refresh
            )
        if self._attempt and order.verb == "drain" and order.notice:
            self._attempt.drain(order.notice)
        elif self._attempt and order.verb == "continue":
            self._attempt.withdraw_drain(order.generation)
        elif self._attempt and order.verb != "run":
            self._attempt.stop(hung=order.hung, is_last=order.verb == "exit")
        self._refresh()

    def terminate(self) -> None:
        if self._terminating:
            return
        log.say("the pod is terminating")
        self._terminating = True
        self._exit = self._exit or (128 + signal.SIGTERM, "")
        self._refresh()
        self.standbys.close()  # the workers may need the memory for their last save
        if self._attempt:
            self._attempt.terminate()

    @contextlib.contextmanager
    def watched_by(self, watcher: Callable[[AgentState], None]) -> Iterator[None]:
        """Give `watcher` the state now, and whenever it changes."""
        watcher(self._state)
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    async def collective_server_for(self, attempt: int) -> server.CollectiveServer | None:
        """None unless this pod leads `attempt`. A peer may get its order before we do."""
        while self._attempt is None or self._attempt.number < attempt:
            await self._changed.wait()
        return self._attempt.collective_server if self._attempt.number == attempt else None

    async def meet_checker(self, link: stream.Stream) -> None:
        await self._preparer.checker.serve(link)

    def _fail_attempt(self, error: errors.PermanentError) -> None:
        if self._attempt:
            self._attempt.fail_for_good(error)

    def _look(self) -> AgentState:
        preparation = self._preparer.state
        idle = AgentState(warming=self.standbys.is_warming or bool(preparation.doing))
        state = self._attempt.state() if self._attempt else idle
        state = dataclasses.replace(state, standby=self.standbys.state, preparation=preparation)
        if self._terminating:
            return dataclasses.replace(state, phase="terminating", wary=True)
        return state

    def _refresh(self) -> None:
        state = self._look()
        if state != self._state:
            self._state = state
            for watcher in self._watchers:
                watcher(state)
        self._changed.set()
        self._changed = asyncio.Event()
