"""Runs one job's hooks so that a plug-in that blocks stalls that job alone.

The built-in callbacks run on the event loop, ahead of the plug-ins, so no plug-in can keep back an
Event or leave a deleted job's metrics behind.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import logging
import threading
import time
from collections.abc import Callable, Sequence

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import Phase, State
from trainshed_operator.callbacks.dispatcher import Dispatcher
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.kube.services import Services

logger = logging.getLogger(__name__)

BLOCKED_AFTER_S = 10.0  # a plug-in's hook that is this much overdue is named
FAREWELL_S = 2.0  # how long a deleted job, and so its namesake, waits for one
_LOOK_EVERY_S = 0.5


class HookRunner:
    def __init__(
        self,
        job: TrainJob,
        services: Services,
        is_gone: Callable[[], bool],
        wake: Callable[[], None],
    ) -> None:
        self.dispatcher = Dispatcher(job, services.plugins, services.may_act)
        self._built_in = Dispatcher(job, services.built_in_callbacks, services.may_act)
        self._has_plugins = bool(services.plugins)
        self._is_gone = is_gone
        self._wake = wake
        self._drop_claim = functools.partial(services.positions.claim, job.uid, None)
        self._one_at_a_time = threading.Lock()
        self._given_up = False
        self._sequence_fired = 0

    @classmethod
    async def start(
        cls,
        job: TrainJob,
        services: Services,
        is_gone: Callable[[], bool] = lambda: False,
        wake: Callable[[], None] = lambda: None,
    ) -> "HookRunner":
        runner = cls(job, services, is_gone, wake)
        runner._built_in.open()
        await runner._run_plugins(runner.dispatcher.open)
        return runner

    def owes(self, job: TrainJob) -> bool:
        hooks = job.status.controller.hooks
        return bool(hooks.pending) and hooks.sequence != self._sequence_fired

    async def fire_pending(self, job: TrainJob, members: Sequence[Member]) -> None:
        hooks = job.status.controller.hooks
        await self.fire([Hook(name) for name in hooks.pending], job, members, hooks.previous_state)
        self._sequence_fired = hooks.sequence

    async def fire(
        self,
        hooks: Sequence[Hook],
        job: TrainJob,
        members: Sequence[Member],
        previous_state: State | None = None,
    ) -> None:
        self._built_in.fire(hooks, job, members, previous_state)
        await self._run_plugins(lambda: self.dispatcher.fire(hooks, job, members, previous_state))

    async def close(self, job: TrainJob) -> None:
        """The job was deleted. With no finalizer to hold it, these hooks run at most once."""
        self._is_gone = lambda: True
        controller, hooks = job.status.controller, []
        if job.status.state and not controller.ending:
            hooks = [Hook.BEFORE_CONTROLLER_ABORT, Hook.ABANDON_BLOCK]
            if controller.phase not in (Phase.DOWN, Phase.SELECTING):
                hooks += [Hook.BEFORE_GROUP_ABORT, Hook.AFTER_GROUP_ABORT]

        def take_leave(dispatcher: Dispatcher) -> None:
            dispatcher.fire(hooks, job, (), None)
            dispatcher.close()

        take_leave(self._built_in)
        if self._has_plugins:
            await self._wait_for(self._spawn(lambda: take_leave(self.dispatcher)))

    async def _run_plugins(self, function: Callable[[], None]) -> None:
        if self._has_plugins and not self._given_up:
            await self._wait_for(self._spawn(function))
        if self._given_up:  # so that the pass stops short of what the hook stood before
            self.dispatcher.error = "the job was deleted while a callback was blocked"

    def _spawn(self, function: Callable[[], None]) -> asyncio.Future[None]:
        """On a thread of its own: blocked plug-ins would exhaust a pool, and hold up our exit."""
        outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

        def call() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    with self._one_at_a_time:  # a hook that we gave up on may still be running
                        function()
                except Exception as error:
                    outcome.set_exception(error)
                else:
                    outcome.set_result(None)

        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(call,), name="hooks", daemon=True).start()
        return asyncio.wrap_future(outcome)

    async def _wait_for(self, outcome: asyncio.Future[None]) -> None:
        last_wanted = time.monotonic()
        named = False
        while not (self._given_up or await _ends_soon(outcome)):
            now, hook = time.monotonic(), self.dispatcher.running
            if not self._is_gone():
                last_wanted = now
            elif now - last_wanted >= FAREWELL_S:
                logger.warning("not waiting for callback %s: its job is deleted", hook)
                self._given_up = True
            if hook and not named and now - self.dispatcher.due >= BLOCKED_AFTER_S:
                named = True
                self._built_in.tell_of_block(hook)
                self._drop_claim()  # or others would go on giving way to a job that cannot move
        if named:
            self._built_in.tell_of_block(None)
            self._wake()  # the next pass claims its place again
        if outcome.done():
            outcome.result()


async def _ends_soon(outcome: asyncio.Future[None]) -> bool:
    try:
        await asyncio.wait([outcome], timeout=_LOOK_EVERY_S)
    except asyncio.CancelledError:
        outcome.cancel()  # or its thread would report to a loop that may have closed
        raise
    return outcome.done()
