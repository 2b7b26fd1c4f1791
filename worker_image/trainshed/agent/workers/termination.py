"""Ends a worker's processes with SIGTERM, and gives them the time that they can use."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from trainshed.agent.ipc.channel import EXIT_WAIT_S, Channel
from trainshed.agent.process import open_files, processes, sigterm
from trainshed.ipc.activity import Activity

GRACE_S = 30.0  # as torchrun gives. The operator waits three times as long for a stop.

_SAVE_WAIT_S = 20.0  # of that, what may pass before a program that handles the signal gets it
_POLL_S = 0.01
_FRESH_S = 5.0  # a file that has not changed for so long is merely open
_FRESH_BESIDE_COLLECTIVE_S = 0.5
_BETWEEN_FILES_S = 0.1
_FLUSH_WAIT_S = 1.0
# How long a program must be seen so before it is taken to have nothing to finish.
_IN_COLLECTIVE_S = 0.03
_ASLEEP_S = 0.5
_ON_DEVICE_S = 2.0
_UNSEEN_S = 5.0


class Termination:
    """`root` leads the worker's session. `on_signal` is called just before the signal is sent."""

    def __init__(
        self,
        root: int,
        get_channels: Callable[[], Sequence[Channel]],
        is_drained: Callable[[], bool],
        on_signal: Callable[[], None],
    ) -> None:
        self._root = root
        self._get_channels = get_channels
        self._is_drained = is_drained
        self._on_signal = on_signal
        self._stuck_since: dict[tuple[int, float], float] = {}

    def plan(self) -> sigterm.Plan:
        return sigterm.plan(self._root, [channel.pid for channel in self._get_channels()])

    async def drain(self) -> None:
        """All ranks are alive, so a handler can do all that it likes. Others keep the deadline."""
        plan = self.plan()
        if not plan.is_handled:
            await within(GRACE_S, self.await_saves())
            plan = self.plan()
        # A handler's `report()` could not run within another.
        reporting = [one for one in self._get_channels() if processes.handles_sigterm(one.pid)]
        await asyncio.gather(*(channel.hold_reports() for channel in reporting))
        self._signal(plan, plan.programs)
        for channel in reporting:
            channel.release_reports()
        while any(map(processes.is_running, plan.programs)) and not self._is_drained():
            await asyncio.sleep(_POLL_S)
        await self._finish(plan)
        await _gone(plan.bystanders)
        await within(GRACE_S, self.await_saves())  # of the processes that a program has left

    async def stop(self) -> None:
        """Return when all that is left may be killed."""
        await within(GRACE_S, self._stop())

    async def await_saves(self, *, by_files_alone: bool = False) -> None:
        quiet_at = 0.0
        while True:
            by_files_alone |= self._is_drained()  # it only waits, though perhaps within a `save`
            looks = () if by_files_alone else (channel.look() for channel in self._get_channels())
            activities = await asyncio.gather(*looks)
            if Activity.SAVING in activities or await self._is_writing(
                Activity.COLLECTIVE in activities
            ):
                quiet_at = time.monotonic() + _BETWEEN_FILES_S
            elif time.monotonic() >= quiet_at:
                return
            await asyncio.sleep(_POLL_S)

    async def _stop(self) -> None:
        # Saves come first: Lightning's handler makes a collective call, which would end one.
        has_saved = await within(_SAVE_WAIT_S, self.await_saves())
        plan = self.plan()
        if not (has_saved or plan.is_handled):
            await self.await_saves()
        failed = [one.pid for one in self._get_channels() if one.failure]  # it has had its time
        told = [pid for pid in plan.programs if not (pid in failed or self._has_ended(pid))]
        waiting = list(filter(processes.handles_sigterm, told))
        if not (waiting or any(map(processes.handles_sigterm, plan.traps + plan.held))):
            return
        self._signal(plan, told)
        while waiting := [pid for pid in waiting if await self._can_use_time(pid)]:
            await asyncio.sleep(_POLL_S)
        await self.await_saves()
        await self._finish(plan)

    def _signal(self, plan: sigterm.Plan, programs: Iterable[int]) -> None:
        self._on_signal()
        plan.hold()
        sigterm.send([*plan.traps, *programs], signal.SIGTERM)

    async def _finish(self, plan: sigterm.Plan) -> None:
        """The programs are gone, or have nothing left to do."""
        sigterm.send(filter(processes.is_running, plan.programs), signal.SIGKILL)
        await _gone(plan.programs)
        await within(_FLUSH_WAIT_S, _gone(list(filter(processes.reads_a_pipe, plan.bystanders))))
        plan.release()
        await _gone(plan.traps + plan.held)

    def _channel_of(self, pid: int) -> Channel | None:
        return next((channel for channel in self._get_channels() if channel.pid == pid), None)

    def _has_ended(self, pid: int) -> bool:
        """Whether the program's own code has, though its process may be there."""
        channel = self._channel_of(pid)
        if not channel:
            return False
        return self._is_drained() or bool(channel.failure and channel.failure.collateral)

    async def _can_use_time(self, pid: int) -> bool:
        if not processes.is_running(pid) or self._has_ended(pid):
            return False
        timeout_s, now = await self._timeout_s(pid), time.monotonic()
        since = self._stuck_since.get((pid, timeout_s), now)
        self._stuck_since = {key: at for key, at in self._stuck_since.items() if key[0] != pid}
        self._stuck_since[pid, timeout_s] = since
        return now - since < timeout_s

    async def _timeout_s(self, pid: int) -> float:
        """How long it may stay as it is now."""
        channel = self._channel_of(pid)
        activity = await channel.look() if channel else None
        if activity in (Activity.FREE, Activity.SAVING) or not (
            channel or processes.is_python(pid)
        ):
            return GRACE_S
        if activity is Activity.COLLECTIVE:
            return _IN_COLLECTIVE_S
        if activity is Activity.DEVICE:
            return _ON_DEVICE_S
        if channel and channel.failure:
            return EXIT_WAIT_S
        if channel:
            states = [thread.state for thread in processes.threads(pid)]
            is_busy = not {"R", "D"}.isdisjoint(states[:1] if activity else states)
            return GRACE_S if is_busy else _ASLEEP_S
        # A program's child, such as `mp.spawn`'s, can only be seen from outside.
        return _ASLEEP_S if processes.waits_for_a_lock(pid) else _UNSEEN_S

    async def _is_writing(self, beside_collective: bool) -> bool:
        programs = [channel.pid for channel in self._get_channels()]
        pids = [process.pid for process in processes.family(self._root, programs)]
        fresh_s = _FRESH_BESIDE_COLLECTIVE_S if beside_collective else _FRESH_S
        return bool(pids) and await asyncio.to_thread(open_files.is_writing, pids, fresh_s)


async def within(timeout_s: float, work: Awaitable[None]) -> bool:
    """Whether it was done in time."""
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(work, timeout_s)
        return True
    return False


async def _gone(pids: Sequence[int]) -> None:
    while any(map(processes.is_running, pids)):
        await asyncio.sleep(_POLL_S / 4)
