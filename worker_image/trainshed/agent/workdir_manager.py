"""Keeps the working directory through each attempt, and knows what to tell the operator of it."""

import asyncio
import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Callable
from typing import Any

from trainshed import errors
from trainshed.agent import log
from trainshed.agent.pod import Pod
from trainshed.protocol.messages import Files, WorkDir, WorkDirStage
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import tree, unkept_models
from trainshed.workdir.ephemeral import Ephemeral
from trainshed.workdir.io_thread import SUPERSEDED, IoThread
from trainshed.workdir.mirror import timing
from trainshed.workdir.mirror.sync import Mirror
from trainshed.workdir.placement import Mode
from trainshed.workdir.reads import Reads
from trainshed.workdir.shared import Shared
from trainshed.workdir.strategy import Strategy

NOTICEABLE_S = 1.0  # the status tells of a call that takes longer
RETRY_INTERVAL_S = 5.0
# Storage that is full or refuses may be mended, and meanwhile the pod holds the only copy.
REFUSAL_TIMEOUT_S = 600.0
TIDYING_TIMEOUT_S = 20.0

_STRATEGIES = {
    Mode.SHARED: Shared,
    Mode.MIRROR: Mirror,
    Mode.EPHEMERAL: Ephemeral,
    Mode.UNMANAGED: Strategy,
}


class WorkDirManager:
    def __init__(
        self,
        pod: Pod,
        on_change: Callable[[], None],
        on_failure: Callable[[errors.PermanentError], None],
    ) -> None:
        self.resume_dirs: set[str] = set()  # the adapters' records, which success makes needless
        self._pod = pod
        self._on_change = on_change
        self._on_failure = on_failure
        self._attempt = 0
        self._state = WorkDir()
        self._watching: asyncio.Task[None] | None = None
        self._workers_gone = asyncio.Event()
        self._io = IoThread(self._note_problem)
        self._reads: Reads | None = None  # in rank 0's pod, which speaks for the job
        self._unkept_models: tree.Tree = {}
        self._began_ns = time.time_ns()
        place = pod.placement
        scope = tree.Scope.of_program(place.path, pod.job.keep_paths, place.foreign, os.environ)
        self._strategy = _STRATEGIES[place.mode](
            pod.job, place.path, scope, self._io.check_cancelled, log.say
        )

    def state(self, attempt: int) -> WorkDir:
        return self._state if attempt == self._attempt else WorkDir(unsaved=self._state.unsaved)

    async def claim(self, config: AttemptConfig) -> None:
        """Before the pod joins its attempt."""
        self._attempt, self._state = config.attempt, WorkDir(unsaved=self._state.unsaved)
        if config.assignment.pod_rank == 0:
            await self._wait("restoring", lambda: self._strategy.claim(config))

    async def restore(self, config: AttemptConfig) -> None:
        """Once every pod has joined, and so has saved what the last attempt wrote."""
        await self._wait("restoring", lambda: self._restore(config))
        self._refresh("changing" if self._strategy.copies else "idle")
        self._workers_gone = asyncio.Event()
        self._watching = asyncio.create_task(self._watch())
        if config.assignment.pod_rank == 0:
            self._say_found()

    async def save(self, *, finished: bool, has_checkpoint: bool) -> None:
        """Once the workers are gone. Raises `PermanentError` if their files cannot be kept."""
        watching, self._watching = self._watching, None
        if not watching:
            return
        self._workers_gone.set()
        timer = self._say_soon("saving")
        try:
            await watching
            await self._save(finished)
            # What a program has reported as a checkpoint, it may well have left lying about.
            if finished and self._reads and not has_checkpoint:
                self._unkept_models = await asyncio.to_thread(self._find_unkept_models)
        finally:
            timer.cancel()
            self._refresh("idle", is_final=True)
            if self._reads:
                self._reads.close()

    async def tidy(self) -> None:
        """Once the whole job has succeeded. Until then, a restart may need the adapters' files."""
        if not self.resume_dirs:
            return
        with contextlib.suppress(errors.PermanentError, asyncio.TimeoutError):
            await asyncio.wait_for(self._io.once(self._remove_resume_dirs), TIDYING_TIMEOUT_S)

    def _remove_resume_dirs(self) -> None:
        for path in self.resume_dirs:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):  # another run may have its own there
                os.rmdir(os.path.dirname(path))
        if self._strategy.copies:
            self._strategy.save(finished=True)

    def _restore(self, config: AttemptConfig) -> None:
        self._strategy.restore(config)
        if self._reads:  # of an attempt that was stopped as it began
            self._reads.close()
        leads, self._unkept_models = config.assignment.pod_rank == 0, {}
        self._reads = Reads(self._strategy.root, self._strategy.earlier) if leads else None

    def _find_unkept_models(self) -> tree.Tree:
        if self._pod.placement.mode is Mode.UNMANAGED or self._pod.job.pod_local_mounts is None:
            return {}
        scope = self._strategy.scope
        caches = (scope.caches or frozenset()) - tree.SYSTEM
        found = unkept_models.find("/", scope.foreign | caches, self._began_ns)
        return {path: entry for path, entry in found.items() if not scope.covers(path)}

    async def _save(self, finished: bool) -> None:
        deadline = time.monotonic() + REFUSAL_TIMEOUT_S
        while True:
            try:
                await self._io.through_outages(lambda: self._strategy.save(finished=finished))
                self._update(problem=None)
                return
            except errors.PermanentError as error:
                if not self._strategy.copies:
                    return  # no file depends on it
                self._note_problem(error.summary)
                if error.reason == SUPERSEDED or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(RETRY_INTERVAL_S)

    async def _watch(self) -> None:
        pause_s = timing.LOOK_INTERVAL_S
        while not await _is_set_within(self._workers_gone, pause_s):
            try:
                await self._io.once(self._strategy.look)
                pause_s = timing.next_pause(pause_s, self._strategy.scan_s)
                self._update(problem=None)
            except errors.PermanentError as error:
                if error.reason == SUPERSEDED:
                    self._on_failure(error)
                    return
                pause_s = RETRY_INTERVAL_S
                self._note_problem(error.summary)
            self._refresh(self._state.stage)

    async def _wait(self, stage: WorkDirStage, call: Callable[[], None]) -> None:
        timer = self._say_soon(stage)
        try:
            await self._io.through_outages(call)
        finally:
            timer.cancel()
            self._update(stage="idle", problem=None)

    def _say_soon(self, stage: WorkDirStage) -> asyncio.TimerHandle:
        loop = asyncio.get_running_loop()
        return loop.call_later(NOTICEABLE_S, lambda: self._update(stage=stage))

    def _say_found(self) -> None:
        found, attempt = self._strategy.found, f"attempt {self._attempt}"
        if found.files:
            whose = f"job {found.inherited_from}" if found.inherited_from else "earlier attempts"
            log.say(f"{attempt} can resume from the working directory of {whose}: {found.files}")
        elif found.path:
            log.say(f"{attempt} starts in a fresh working directory, kept in {found.path}")
        elif found.files is not None and self._attempt > 1:
            log.say(f"{attempt} starts in a fresh working directory, which no storage keeps")

    def _note_problem(self, problem: str) -> None:
        if not self._state.problem:
            log.say(f"{problem}; trying again")
        self._update(problem=problem, unsaved=tree.summarize(self._strategy.unsaved()))

    def _refresh(self, stage: WorkDirStage, *, is_final: bool = False) -> None:
        strategy, before = self._strategy, self._state.unsaved
        uploading = strategy.copies and not self._state.problem
        unsaved = tree.summarize(({} if uploading else strategy.unsaved()) | self._unkept_models)
        read = self._reads.newest() if self._reads else None
        if read and not self._state.read:
            log.say(f"attempt {self._attempt} resumes from {read}")
        self._update(
            stage=stage,
            unsaved=before if _is_much_the_same(before, unsaved) and not is_final else unsaved,
            path=strategy.found.path,
            run_path=strategy.found.run_path,
            found=strategy.found.files,
            read=read,
            inherited_from=strategy.found.inherited_from,
            # For want of an optimizer to go by, any file that it writes may come of training.
            trained=is_final and strategy.was_written(),
        )

    def _update(self, **fields: Any) -> None:
        if (state := dataclasses.replace(self._state, **fields)) != self._state:
            self._state = state
            self._on_change()


def _is_much_the_same(one: Files | None, other: Files | None) -> bool:
    """A log that grows is no reason to write the job's status."""
    if not (one and other):
        return False
    pairs = (one.count, other.count), (one.size, other.size)
    return one.paths == other.paths and all(abs(a - b) <= a / 10 for a, b in pairs)


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
