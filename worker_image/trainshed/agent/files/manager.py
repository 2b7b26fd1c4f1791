"""Keeps the working directory through each attempt, and knows what to tell the operator of it."""

import asyncio
import collections
import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from trainshed import errors
from trainshed.agent import log
from trainshed.agent.files.directories import Directories
from trainshed.agent.files.storing import RETRY_INTERVAL_S, Storing, is_set_within
from trainshed.agent.pod import Pod
from trainshed.ipc.packets import Kind, Packet
from trainshed.protocol.messages import Files, WorkDir, WorkDirStage
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir import levels, tree, unkept_models
from trainshed.workdir.exchange import timing
from trainshed.workdir.io_thread import SUPERSEDED, IoThread
from trainshed.workdir.placement import Mode
from trainshed.workdir.reads import Reads

NOTICEABLE_S = 1.0  # the status tells of a call that takes longer
TIDYING_TIMEOUT_S = 20.0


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
        self._is_held = False
        self._state = WorkDir()
        self._watching: asyncio.Task[None] | None = None
        self._workers_gone = asyncio.Event()
        self._problems: dict[str, str | None] = {}  # of each thread
        on_problem = functools.partial(self._note_problem, "storage")
        self._io = IoThread(on_problem)
        self._looks = IoThread(
            functools.partial(self._note_problem, "looks")
        )  # no upload holds it up
        self._reads: Reads | None = None  # in rank 0's pod, which speaks for the job
        self._unkept_models: tree.Tree = {}
        self._began_ns = time.time_ns()
        self._saved_steps: list[int] = []  # of the attempt's checkpoints, in order
        self._mail: dict[Kind, asyncio.Queue[Packet]] = {}  # from the collective server
        self.directories = Directories(pod, self._io.check_cancelled)
        self._strategy = self.directories.work
        self.storing = Storing(self._strategy, self._io, self._note_stored, on_problem, on_failure)

    def state(self, attempt: int) -> WorkDir:
        if attempt == self._attempt:
            return self._state
        behind, problem = self._state.behind, self._state.problem
        return WorkDir(
            unsaved=self._state.unsaved, behind=behind, problem=problem if behind else None
        )

    def expect(self, attempt: int) -> None:
        """It cannot begin without this pod, so its claim does not shut this pod out."""
        self._strategy.latest_attempt = max(attempt, self._strategy.latest_attempt)

    def note_attempt(self, number: int) -> None:
        """The pod has left the group of the one before, whether or not it runs this one."""
        self.expect(number)
        self.storing.note_alone()

    def hold(self, is_held: bool) -> None:
        """Meanwhile nothing is stored, and no spare copies anything."""
        self._is_held = is_held
        self.directories.work.exchange.hold(is_held)

    def note_saved(self, step: int) -> None:
        self._saved_steps.append(step)
        self._strategy.level = len(self._saved_steps)
        self._note_stored()

    def deliver(self, packet: Packet) -> None:
        if packet.kind is Kind.STORED:
            self.storing.note_common(**packet.fields)
        else:
            self._mail[packet.kind].put_nowait(packet)

    async def claim(self, config: AttemptConfig) -> None:
        """Before the pod joins its attempt."""
        self.storing.give_way()
        self._state = dataclasses.replace(self.state(config.attempt), problem=None)
        self._attempt, self._saved_steps, self._problems = config.attempt, [], {}
        self._mail = collections.defaultdict(asyncio.Queue)
        if config.assignment.pod_rank == 0:
            with self._restoring():
                await self._io.through_outages(lambda: self._strategy.claim(config))

    async def restore(self, config: AttemptConfig, send: Callable[[Packet], None]) -> None:
        """Once every pod has joined. It returns when the workers may start."""
        directories, io, rank = self.directories, self._io, config.assignment.first_rank
        with self._restoring():
            # In that thread, it comes after the end of an upload that was cancelled.
            offer = await io.through_outages(lambda: directories.offer(config))
            send(Packet(Kind.OFFER, {"rank": rank}, [offer]))
            if rank == 0:
                offers = (await self._mail[Kind.OFFER].get()).parts
                made = await io.through_outages(lambda: directories.plan(config, offers))
                send(Packet(Kind.PLAN, parts=[made]))
            [plan] = (await self._mail[Kind.PLAN].get()).parts
            is_needed = await io.through_outages(lambda: directories.restore(config, plan))
        self._unkept_models = {}
        self._close_reads()
        self._refresh("idle")
        if rank == 0:
            self._say_found()
        if is_needed:  # also since a slow download would run into the process group's timeout
            send(Packet(Kind.RESTORED, {"ranks": list(config.ranks)}))
            await self._mail[Kind.RESTORED].get()
        if rank == 0:
            await io.once(self._watch_reads)
        directories.begin()
        self._refresh("changing" if self._strategy.copies else "idle")
        self.storing.begin(
            lambda span, is_last: send(
                Packet(Kind.STORED, {"rank": rank, "span": span, "is_last": is_last})
            )
        )
        self._workers_gone = asyncio.Event()
        self._watching = asyncio.create_task(self._watch())

    async def save(self, *, finished: bool, has_checkpoint: bool, may_defer: bool) -> None:
        """Once the workers are gone. Raises `PermanentError` if their files cannot be kept.

        If it `may_defer`, a large save goes on after it has returned.
        """
        watching, self._watching = self._watching, None
        if not (watching or self.storing.is_behind):
            return
        self._workers_gone.set()
        timer = self._say_soon("saving")
        try:
            if watching:
                await watching
                await self._look_last()
            await self.storing.finish(finished=finished, may_defer=may_defer and bool(watching))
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
        try:
            await asyncio.wait_for(self._io.once(self._tidy), TIDYING_TIMEOUT_S)
        except errors.PermanentError as error:
            log.say(f"files that the job needs no more may be left: {error.summary}")
        except asyncio.TimeoutError:
            why = f"removing them took over {TIDYING_TIMEOUT_S:.0f} s"
            log.say(f"files that the job needs no more may be left: {why}")

    def _tidy(self) -> None:
        self.directories.close(self.resume_dirs)
        if self.resume_dirs and self._strategy.copies:
            self._strategy.common_level = levels.LAST
            self._strategy.look(is_last=True)
            self._strategy.save(finished=True)

    def _watch_reads(self) -> None:
        """Not before the other pods have what they need of this one's files."""
        self._reads = Reads(self._strategy.root, self._strategy.earlier)

    def _close_reads(self) -> None:
        if self._reads:
            self._reads.close()
        self._reads = None

    def _find_unkept_models(self) -> tree.Tree:
        if self._pod.placement.mode is Mode.UNMANAGED or self._pod.job.pod_local_mounts is None:
            return {}
        scope = self._strategy.scope
        caches = (scope.caches or frozenset()) - tree.SYSTEM
        found = unkept_models.find("/", scope.foreign | caches, self._began_ns)
        return {path: entry for path, entry in found.items() if not scope.covers(path)}

    async def _look_last(self) -> None:
        try:
            await self._looks.once(lambda: self.directories.look(is_last=True))
            self._note_problem("looks", None)
        except errors.PermanentError:
            if self._strategy.copies:  # or else no file depends on it
                raise

    async def _watch(self) -> None:
        pause_s = timing.LOOK_INTERVAL_S
        while not await is_set_within(self._workers_gone, pause_s):
            try:
                if await self._looks.once(self.directories.look) and not self._is_held:
                    self.storing.start()
                pause_s = timing.next_pause(pause_s, self._strategy.scan_s)
                self._note_problem("looks", None)
            except errors.PermanentError as error:
                if error.reason == SUPERSEDED:
                    self._on_failure(error)
                    return
                pause_s = RETRY_INTERVAL_S
                self._note_problem("looks", error.summary)
            self._refresh(self._state.stage)

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        timer = self._say_soon("restoring")
        try:
            yield
        finally:
            timer.cancel()
            self._problems = {}
            self._update(stage="idle", problem=None)

    def _say_soon(self, stage: WorkDirStage) -> asyncio.TimerHandle:
        loop = asyncio.get_running_loop()
        return loop.call_later(NOTICEABLE_S, lambda: self._update(stage=stage))

    def _say_found(self) -> None:
        found, attempt = self._strategy.found, f"attempt {self._attempt}"
        if found.files:
            whose = (
                f"job {found.inherited_from}"
                if found.inherited_from and self._attempt == 1
                else "earlier attempts"
            )
            log.say(f"{attempt} can resume from the working directory of {whose}: {found.files}")
        elif found.path:
            log.say(f"{attempt} starts in a fresh working directory, kept in {found.path}")
        elif found.files is not None and self._attempt > 1:
            log.say(f"{attempt} starts in a fresh working directory, which no storage keeps")

    def _note_problem(self, thread: str, problem: str | None) -> None:
        if problem and not self._state.problem:
            log.say(f"{problem}; trying again")
        if problem or self._problems.get(thread):
            self._problems[thread] = problem
            problem = next(filter(None, self._problems.values()), None)
            is_at_risk = problem or not self._strategy.copies
            unsaved = tree.summarize(self._strategy.unsaved()) if is_at_risk else None
            self._update(problem=problem, unsaved=unsaved)

    def _note_stored(self) -> None:
        steps, strategy = self._saved_steps, self._strategy
        level = strategy.common_level if strategy.copies else len(steps) * bool(self._pod.kept_dir)
        level = max(min(level, len(steps)), 0)
        self._update(
            behind=self.storing.is_behind,
            saved_step=steps[-1] if steps else None,
            durable_step=steps[level - 1] if level else None,
        )

    def _refresh(self, stage: WorkDirStage, *, is_final: bool = False) -> None:
        strategy, before = self._strategy, self._state.unsaved
        uploading = strategy.copies and not self._state.problem
        unsaved = tree.summarize(({} if uploading else strategy.unsaved()) | self._unkept_models)
        read = self._reads.newest(strategy.opened()) if self._reads else None
        if read and not (self._state.read or self.resume_dirs):  # an adapter names its own choice
            log.say(f"attempt {self._attempt} resumes from {read}")
        self._update(
            stage=stage,
            behind=self.storing.is_behind,
            warning=strategy.found.warning,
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
