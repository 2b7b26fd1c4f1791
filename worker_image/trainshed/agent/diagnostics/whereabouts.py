"""Where each of a pod's ranks is, and what it waits for: the reports that the operator judges.

A look only asks. It sends no signal, which would wake a frozen process or cut a native wait short.
So a rank that cannot answer is shown where it last did, until its attempt is being stopped.
"""

import asyncio
import collections
import dataclasses
import os
import re
import signal
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trainshed.agent import log
from trainshed.agent.diagnostics import sources, stacks
from trainshed.agent.ipc.channel import Channel
from trainshed.agent.process import processes
from trainshed.agent.workers.worker import Worker
from trainshed.ipc import probe
from trainshed.protocol import stalls, typed
from trainshed.protocol.messages import Failure
from trainshed.protocol.stalls import Position, RankReport
from trainshed.runtime import failures

_ANSWER_WAIT_S = 1.0
_LATE_STACK_S = 0.25  # for a process that did not answer
_POLL_S = 0.002
_WATCH_S = 0.3  # to tell a thread that spins from one that polls
_WAITED_S = 1.0  # a rank whose connection merely breaks fails sooner
_LIBRARY_CODE = (f"{os.sep}lib{os.sep}python", "<frozen")
_PYTHONS_WAITS = (f"{os.sep}threading.py", f"{os.sep}queue.py")
_TORCH_CALL = re.compile(
    r'(?:distributed/distributed_c10d|integrations/torch/process_group)\.py", line \d+, in (\w+)'
)
_GPU_DRIVER = re.compile(rb"^(_?nv|uvm_|os_acquire_|amdgpu_|kfd_|dma_fence_)")


class _Rank(NamedTuple):
    number: int
    worker: Worker | None  # None if a launcher or a worker has started it
    program: Channel | None
    earlier: Channel | None = None  # the program that had its process group, and has ended


class Survey:
    """`programs` are those that have had a process group, by their rank in it."""

    def __init__(
        self,
        workers: Sequence[Worker],
        programs: Mapping[int, Channel],
        taker: stacks.StackTaker,
        rank_offset: int,
    ) -> None:
        self._workers, self._taker, self._offset = workers, taker, rank_offset
        self._ranks = _find_ranks(workers, programs, taker)
        self._stopped: list[processes.Status] = []
        self._pythons: list[stacks.Python] = []
        self._wakings: dict[int, bytes] = {}
        self._asked_at = time.monotonic()

    async def look(self) -> list[RankReport]:
        return await self._with_stacks(await self._ask(_WATCH_S))

    async def look_last(self, *, is_quiet: bool) -> list[RankReport]:
        """The workers are about to be killed, so a signal can do no more harm."""
        if any(_is_the_cause(worker.failure()) for worker in self._workers):
            return []  # the cause is known, and the restart must not wait
        reports = await self._ask(0)
        if is_quiet and any(report.is_stale for report in reports):
            await self._take_stacks()
        return await self._with_stacks(reports)

    async def look_at_hang(self) -> tuple[list[RankReport], Failure]:
        """Also log every Python stack. The failure only says that this pod was hung."""
        log.say("no rank has made progress within hangTimeoutS; the Python stacks follow")
        # No pod kills its workers sooner, or the others' would leave their calls before being seen.
        seen_by_all = time.monotonic() + _ANSWER_WAIT_S + _LATE_STACK_S
        reports = await self._ask(_WATCH_S)
        await self._take_stacks()
        reports = await self._with_stacks(reports)
        await self._log_stacks()
        await asyncio.sleep(seen_by_all - time.monotonic())
        for process in self._stopped:
            processes.send(process.pid, signal.SIGCONT)
        first = min(reports, key=lambda report: report.state == "finished")
        return reports, Failure(
            rank=first.rank - self._offset,
            reason="Hang",
            summary=f"hung at {first.place}" if first.place else "hung",
            detail=first.stack,
            time=time.time(),
        )

    async def _ask(self, watch_s: float) -> list[RankReport]:
        if any(worker.is_running for worker in self._workers):
            found = filter(None, map(processes.status, self._taker.tree.descendants()))
            self._stopped = [process for process in found if process.state in "Tt"]
        frozen = {process.pid for process in self._stopped}
        asked = [one.program for one in self._ranks if one.program]
        asked = [program for program in asked if program.pid not in frozen]
        deadline = time.monotonic() + _ANSWER_WAIT_S
        while (asked := list(filter(self._is_awaited, asked))) and time.monotonic() < deadline:
            for program in asked:
                program.probe(locate=True)
            await asyncio.sleep(_POLL_S)
        pids = [rank.program.pid for rank in self._ranks if rank.program]
        self._wakings = {pid: _count_wakings(pid) for pid in pids}
        await asyncio.sleep(watch_s)
        return list(map(self._report, self._ranks))

    def _is_awaited(self, program: Channel) -> bool:
        told = program.last_probe
        return not (program.closed.is_set() or told.is_last) and told.located_at < self._asked_at

    def _report(self, rank: _Rank) -> RankReport:
        program, state = rank.program, self._state(rank)
        told = program.last_probe if program else probe.ProbeResult()
        is_stale = state == "frozen" or bool(program and self._is_awaited(program))
        fields = rank.earlier.last_probe.position if rank.earlier else told.position
        position = typed.read(Position, fields) if fields and not is_stale else None
        has_left = bool(rank.earlier) or told.is_last  # its script may go on
        return RankReport(
            rank=rank.number + self._offset,
            state=state,
            position=position and self._in_the_job(position, has_left=has_left),
            has_waited=told.idle_s >= _WAITED_S,
            is_stale=is_stale and state != "failed",
        )

    def _in_the_job(self, position: Position, *, has_left: bool) -> Position:
        """Each replica group has ranks and process groups of its own."""
        offset = self._offset
        return dataclasses.replace(
            position,
            groups=[dataclasses.replace(one, id=f"{one.id}@{offset}") for one in position.groups],
            peers=[dataclasses.replace(one, rank=one.rank + offset) for one in position.peers],
            has_left=position.has_left or has_left,
        )

    def _state(self, rank: _Rank) -> stalls.State:
        worker, program = rank.worker, rank.program
        told = program.last_probe if program else probe.ProbeResult()
        if _failure(rank) or told.has_failed or (worker and worker.exit_code):
            return "failed"
        is_gone = bool(program and program.closed.is_set())
        is_ending = told.is_last and not (is_gone and worker)
        if told.has_finished or is_ending or (worker and not worker.is_running):
            return "finished"
        if program and is_gone and not worker:  # its launcher kills it when a peer has failed
            return "active"
        pid = program.pid if program and not is_gone else worker.pid if worker else 0
        if any(process.pid == pid for process in self._stopped):
            return "frozen"
        now = processes.status(pid)
        if now and now.state == "D" and _GPU_DRIVER.search(processes.read(pid, "wchan")):
            return "wedged"
        if any(
            pid in processes.ancestors(process.pid, pid)
            or (worker and process.session == worker.pid)
            for process in self._stopped
        ):
            return "hampered"
        if program and self._is_awaited(program):
            return "silent"
        # gloo waits for a lock, and CUDA spins. Python's own locks are those of queues and threads.
        is_native = not told.frames.partition("\0")[0].endswith(_PYTHONS_WAITS)
        is_held = bool(now and now.state == "R") or processes.waits_for_a_lock(pid)
        is_still = told.is_still and self._wakings.get(pid) == _count_wakings(pid)
        return "blocked" if is_still and is_native and is_held else "active"

    async def _take_stacks(self) -> None:
        self._pythons = await self._taker.take(
            forks=True, gil_wait_s=_ANSWER_WAIT_S, busy_wait_s=_LATE_STACK_S
        )

    async def _with_stacks(self, reports: list[RankReport]) -> list[RankReport]:
        exact = {one.channel: one.threads[0][1] for one in self._pythons if one.threads}
        shown = _rarest(list(zip(self._ranks, reports, strict=True)))
        seen = [_frames(rank, report, exact) for rank, report in shown]
        read: sources.Sources = {}
        if any(
            frames and report.has_waited for frames, (_, report) in zip(seen, shown, strict=True)
        ):
            read = await self._taker.read_files(file for frames in seen for file, _, _ in frames)
        return [
            self._with_stack(rank, report, frames, read, is_exact=rank.program in exact)
            for frames, (rank, report) in zip(seen, shown, strict=True)
        ]

    def _with_stack(
        self,
        rank: _Rank,
        report: RankReport,
        frames: list[stacks.Frame],
        read: sources.Sources,
        *,
        is_exact: bool,
    ) -> RankReport:
        place, foreign = "", (self._taker.library, *_LIBRARY_CODE)
        own = [frame for frame in frames if not any(part in frame[0] for part in foreign)] or frames
        if frames:
            file, line, function = own[-1]
            place = f"{os.path.basename(file)}:{line} in {function}"
            text = stacks.format_frames(frames[frames.index(own[0]) :], read)
        elif failure := _failure(rank):
            text = failure.detail
        else:
            text = rank.worker.stderr.tail() if rank.worker and report.state != "finished" else ""
        is_stale = report.is_stale and not is_exact
        is_there = bool(frames and not is_stale) or report.state == "failed"
        inside = _TORCH_CALL.search(text) if is_there else None
        return dataclasses.replace(
            report,
            inside=inside[1] if inside else "",
            place=place,
            stack=_shorten(failures.as_detail(text)),
            is_stale=is_stale,
        )

    async def _log_stacks(self) -> None:
        pythons, taker = self._pythons, self._taker
        read = await taker.read_sources(pythons)
        has_several = len(self._workers) > 1 or len({one.rank for one in pythons} - {None}) > 1
        for python in pythons:
            mark = f"[rank {python.rank}] " if has_several and python.rank is not None else ""
            heading = f"Process {python.pid}{python.note and ': '}{python.note}\n"
            lines = (heading + taker.format(python.threads, read)).splitlines(keepends=True)
            text = "".join(mark + line for line in lines)
            log.write(log.STDERR, text.encode(errors="replace"))


def _find_ranks(
    workers: Sequence[Worker], programs: Mapping[int, Channel], taker: stacks.StackTaker
) -> list[_Rank]:
    found = {number: _Rank(number, None, program) for number, program in programs.items()}
    for worker in workers:
        program, grouped = worker.channel, programs.get(worker.rank)
        if program and program.last_probe.is_launcher:
            # Its ranks that have yet to form a group. Their own children come later.
            for python in taker.find() if worker.is_running else ():
                if python.rank is not None and python.channel not in (None, program):
                    found.setdefault(python.rank, _Rank(python.rank, None, python.channel))
            if found:
                continue
        if grouped and not grouped.closed.is_set() and grouped is not program:
            continue  # the worker's child stands for it
        if program is grouped or program not in programs.values():
            earlier = None if grouped is program else grouped
            found[worker.rank] = _Rank(worker.rank, worker, program, earlier)
    return [found[number] for number in sorted(found)]


def _count_wakings(pid: int) -> bytes:
    """Of its main thread."""
    return processes.field(pid, "voluntary_ctxt_switches")


def _is_the_cause(failure: Failure | None) -> bool:
    """An exit may have missed a call, and an abort may be a watchdog's or gloo's."""
    if not failure or failure.collateral:
        return False
    is_raised = failure.reason == "Exception" and "gloo" not in failure.summary
    return is_raised or failure.summary.endswith(("SIGKILL", "SIGSEGV"))


def _failure(rank: _Rank) -> Failure | None:
    told = (one.failure for one in (rank.earlier, rank.program) if one)
    return next(filter(None, told), None) or (rank.worker.failure() if rank.worker else None)


def _frames(
    rank: _Rank, report: RankReport, exact: Mapping[Channel | None, list[stacks.Frame]]
) -> list[stacks.Frame]:
    """The main thread's, from the outermost. Those of one that has raised or ended tell nothing."""
    program = rank.program
    if not program or report.state == "finished" or program.failure or program.last_probe.is_last:
        return []
    is_better = report.is_stale and program in exact
    return (exact[program] if is_better else probe.read_frames(program.last_probe.frames))[::-1]


def _rarest(found: list[tuple[_Rank, RankReport]]) -> list[tuple[_Rank, RankReport]]:
    """If the pod has too many to tell of, those that are least like the others."""

    def likeness(report: RankReport) -> str:
        groups = report.position.groups if report.position else []
        return repr((report.state, [(group.begun, group.calls) for group in groups]))

    counts = collections.Counter(likeness(report) for _, report in found)
    return sorted(found, key=lambda pair: counts[likeness(pair[1])])[: stalls.MAX_RANKS]


def _shorten(text: str) -> str:
    """To its last whole lines."""
    end = text[-stalls.MAX_STACK_CHARACTERS :]
    return end if end == text else end.partition("\n")[2]
