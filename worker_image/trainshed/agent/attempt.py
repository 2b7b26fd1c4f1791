"""One attempt in one pod: join the group, run the workers, and leave nothing behind."""

import asyncio
import dataclasses
import functools
import time
from collections.abc import Callable

from trainshed import errors
from trainshed.agent import log, network, starting
from trainshed.agent.collective import peers
from trainshed.agent.collective.server import CollectiveServer
from trainshed.agent.diagnostics import hangs
from trainshed.agent.launch import launcher_watch, spawning
from trainshed.agent.parts import Parts
from trainshed.agent.process import shared_memory
from trainshed.agent.switchboard import Switchboard
from trainshed.agent.workers.draining import Draining
from trainshed.agent.workers.worker import Worker
from trainshed.ipc.packets import Kind, Packet
from trainshed.launchers import sync_points
from trainshed.protocol.messages import AgentState, Assignment, DrainKind, Failure, Notice, Progress
from trainshed.protocol.wording import describe_ranks
from trainshed.runtime import failures, temporary
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.workdir.exchange.directory import COPY_LOST
from trainshed.workdir.io_thread import SUPERSEDED

FIRST_STEP_WAIT_S = 30.0  # the longest that the pod's other work gives way to a restart


class Attempt:
    """Starts at once, but does nothing until `previous` has ended.

    With no `assignment`, it stands for an attempt that was stopped before it ran here.
    """

    def __init__(
        self,
        parts: Parts,
        number: int,
        assignment: Assignment | None,
        previous: "Attempt | None",
        on_change: Callable[[], None],
    ) -> None:
        self.number = number
        self._parts = parts
        self._pod = pod = parts.pod
        self._tree, self._workdir, self._standbys = parts.tree, parts.workdir, parts.standbys
        self._offset = assignment.rank_offset if assignment else 0  # outside, ranks are the world's
        self._previous = previous
        self._on_change = on_change
        self._workers: list[Worker] = []
        self._own_failure: Failure | None = None
        self._all_started = self._workers_gone = False
        self._hung = self._is_last = self._is_leaving = False
        self._draining = Draining(self._workers, on_change)
        self._monitor = hangs.Monitor(on_change, self._offset)
        self._stopping = asyncio.Event()
        self._starting: asyncio.TimerHandle | None = None
        self._membership: peers.Membership | None = None
        self.config: AttemptConfig | None = None
        self._board = Switchboard(self, parts, self._workers, self._draining, on_change)
        self.collective_server: CollectiveServer | None = None
        if assignment:
            self.config = AttemptConfig(job=pod.job, attempt=number, assignment=assignment)
            if assignment.pod_rank == 0:
                self.collective_server = CollectiveServer(
                    assignment.world_size,
                    lambda: network.free_port(pod.ip),
                    on_change,
                    self._lose_peer,
                )
        if previous:
            previous.stop()
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(lambda _: on_change())

    def state(self) -> AgentState:
        ended = self.task.done() and not self.task.cancelled() and not self.task.exception()
        succeeded, failure = ended and self._succeeded(), self._failure()
        by_own_fault = failure and not failure.collateral
        work_dir = self._workdir.state(self.number)
        return AgentState(
            attempt=self.number,
            phase="ended" if ended else "running",
            succeeded=succeeded,
            failure=failure,
            drain=self._draining.kind,
            continued=self._draining.continued,
            drained=ended and self._draining.begun and not (succeeded or by_own_fault),
            rescuing=self._board.rescues.is_slow and not ended,
            clean_up=None if ended or self._draining.signalled else self._board.clean_ups.stage,
            progressed=self._monitor.progressed,
            quiet=self._monitor.quiet and not ended and work_dir.stage != "saving",
            ranks=self._monitor.ranks,
            work_dir=work_dir,
            in_step=self._board.progress.in_step,
            storage_problem=self._board.progress.storage_problem,
            progress=self._progress(),
            steps=self._board.progress.steps,
            worker_times=[
                dataclasses.replace(times, rank=times.rank + self._offset)
                for times in self._board.progress.worker_times
            ],
        )

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(self, *, hung: bool = False, is_last: bool = False) -> None:
        self._hung |= hung
        self._is_last |= is_last
        self._stopping.set()

    def drain(self, notice: Notice) -> None:
        """The collective server tells every pod. The operator and the kubelet keep the deadline."""
        if self._stopping.is_set():
            return
        self._draining.begun = True
        if self._all_started:
            self.to_server(Packet(Kind.NOTICE, dataclasses.asdict(notice)))
        else:
            self.stop()

    def withdraw_drain(self, generation: int) -> None:
        self.to_server(Packet(Kind.CONTINUE, {"generation": generation}))

    def terminate(self) -> None:
        """This pod is going away. The drain does not wait for the operator, which may be down."""
        self._is_leaving = True
        if not self._workers_gone:
            self._draining.note_termination()
        if config := self.config:
            deadline = time.time() + config.assignment.drain_timeout_s
            ranks = [rank + self._offset for rank in config.ranks]
            self.drain(Notice(deadline=deadline, ranks_by_node={self._pod.node: ranks}))

    def fail_for_good(self, error: errors.PermanentError) -> None:
        if not self._stopping.is_set():
            self._is_last |= error.reason == SUPERSEDED  # a rescue would write in another's run
            self._fail(error.reason, error.summary, permanent=True)

    def end_start(self) -> None:
        if self._starting:
            self._starting.cancel()
            self._starting = None
            self._give_way(False)

    def _give_way(self, is_starting: bool) -> None:
        """New standbys, uploads and spares would take the CPUs and links that a restart needs."""
        self._standbys.hold(is_starting)
        self._workdir.hold(is_starting)

    def _progress(self) -> Progress | None:
        warning = self.collective_server.warning if self.collective_server else None
        if self._monitor.quiet and (waiting := self._board.router.waiting_ranks()):
            warning = f"{describe_ranks(waiting)} must wait until rank 0 calls the training API too"
        if warning:
            return dataclasses.replace(self._board.progress.run or Progress(), warning=warning)
        return self._board.progress.run

    def _failure(self) -> Failure | None:
        found = filter(None, [self._own_failure, *(worker.failure() for worker in self._workers)])
        # An exception that is still on its way up explains a hang, though it is told of later.
        first = min(found, key=lambda f: (f.collateral, f.reason == "Hang", f.time), default=None)
        return first and dataclasses.replace(first, rank=first.rank + self._offset)

    def _succeeded(self) -> bool:
        ran = self._all_started and not (self._own_failure and not self._own_failure.collateral)
        return (
            ran
            and not self._draining.cut_short
            and all(worker.succeeded() for worker in self._workers)
        )

    def _may_restart_at_once(self) -> bool:
        """Whether the next attempt can take the files from the pods. Replica groups need none."""
        is_plain = bool(self.config and not self.config.assignment.replica)
        is_over = self._succeeded() or self._draining.begun or self._is_last or self._is_leaving
        return is_plain and self._all_started and not is_over

    async def _run(self) -> None:
        if self._previous:
            await self._previous.task
            self._previous._leave_group()
            self._previous = None
        self._workdir.note_attempt(self.number)
        if self.config is None or self._stopping.is_set():
            return
        leftovers = shared_memory.Leftovers(self._pod.private_shm)
        working = asyncio.create_task(self._work(self.config))
        working.add_done_callback(lambda _: self.stop())
        await self._stopping.wait()
        await _cancel(working)
        self.end_start()
        if self._membership and not self._workers:
            self._membership.close()  # so that the others do not start without us
            self._workdir.storing.note_alone()
        self._workdir.storing.halt(may_defer=self._may_restart_at_once())
        # Only the look at a hang comes before the rescue. Any other runs beside it.
        rescue = self._rescue() if self._hung else asyncio.create_task(self._rescue())
        hang = await self._monitor.note_stop(
            self._workers, self._board.channels, self._board.stacks, hung=self._hung
        )
        self._own_failure = hang or self._own_failure
        if (raised := self._board.clean_ups.failure) and not self._draining.signalled:
            own = self._own_failure
            if not (own and own.permanent) and not (own and raised.collateral):
                self._own_failure = raised
        await rescue
        leftovers.note_use(self._tree.descendants)
        faults = self.collective_server.faults if self.collective_server else {}
        limit_s = 0 if self._is_last else self.config.assignment.rescue_timeout_s
        clean_up = functools.partial(self._board.clean_ups.wait, limit_s)
        await asyncio.gather(*(worker.stop(faults, clean_up) for worker in self._workers))
        await self._tree.kill_all()
        await asyncio.gather(*(worker.close() for worker in self._workers))
        await self._draining.close()
        self._workers_gone = True
        self._board.channels.close()
        if not self._succeeded():
            self._standbys.end()
        await leftovers.remove()
        await asyncio.to_thread(temporary.clear, self._pod.config_file, keep=self._succeeded())
        try:
            reported = bool(self._board.progress.run and self._board.progress.run.checkpoint)
            await self._workdir.save(
                finished=self._succeeded(),
                has_checkpoint=reported,
                may_defer=self._may_restart_at_once(),
            )
        except errors.PermanentError as error:
            self._fail(error.reason, error.summary, permanent=True)
        log.say(f"attempt {self.number} {self._outcome()}")

    async def _rescue(self) -> None:
        if self.config and not self._is_last:
            await self._board.rescues.run(self.config.assignment.rescue_timeout_s)

    async def _work(self, config: AttemptConfig) -> None:
        try:
            if config.assignment.has_stepped:
                loop = asyncio.get_running_loop()
                self._starting = loop.call_later(FIRST_STEP_WAIT_S, self.end_start)
                self._give_way(True)
            if config.assignment.pod_rank == 0:
                self._parts.recorder.note_lead()
            await self._parts.preparer.wait()
            self._pod.prepare(config)
            self._board.channels.listen(self._pod.config_file)
            await self._workdir.claim(config)
            if config.assignment.pod_rank == 0:  # in a shared directory, the others find its work
                await self._parts.preparer.set_up()
            self._membership = peers.Membership(
                self._pod, config, self._board.deliver, self._lose_leader
            )
            master_port = await self._membership.join(self.collective_server)
            await self._parts.preparer.set_up()
            await self._workdir.restore(config, self.to_server)
            await starting.start_workers(self._parts, config, master_port, self._add_worker)
            self._all_started = True
        except errors.PermanentError as error:
            later, passes = failures.later_attempt(error), error.reason == COPY_LOST
            self._fail(
                error.reason,
                error.summary,
                detail=error.detail,
                collateral=passes,
                permanent=not passes,
                later_attempt=later,
            )
        except peers.JoinError as error:
            self._fail("LeaderUnreachable", str(error), collateral=True)
        except OSError as error:
            self._fail("StartError", f"could not be started: {failures.headline(error)}")
        else:
            await self._await_workers()

    async def _await_workers(self) -> None:
        board = self._board
        watching = asyncio.create_task(
            self._monitor.watch(
                self._workers, board.router, board.progress, board.channels, board.stacks
            )
        )
        assert self.config
        guarding = asyncio.create_task(
            launcher_watch.watch(self._pod, self.config, self._tree, self.fail_rank)
        )
        try:
            await asyncio.gather(*(self._see_out(*each) for each in enumerate(self._workers)))
        finally:
            watching.cancel()
            guarding.cancel()
        if self.collective_server and self._draining.begun:
            # If this pod left now, it would take the server along.
            await self.collective_server.emptied.wait()

    async def _see_out(self, local_rank: int, worker: Worker) -> None:
        await worker.wait()
        if self._pod.job.command and worker.succeeded():
            count = sync_points.completed(self._pod.scratch, self.number, local_rank)
            self.to_server(Packet(Kind.ABSENT, {"rank": worker.rank, "count": count}))

    def _add_worker(self, process: spawning.Process, ranks: range, marked: bool) -> None:
        assert self._membership
        worker = Worker(
            process,
            ranks,
            self._board.channels,
            marked=marked,
            to_server=self._membership.send,
            on_failure=self._on_failure,
        )
        self._workers.append(worker)
        self._workers.sort(key=lambda worker: worker.rank)

    def to_server(self, packet: Packet) -> None:
        if self._membership:
            self._membership.send(packet)

    def begin_drain(self, kind: DrainKind) -> None:
        if self._all_started:
            self._draining.begin(kind)
        else:
            self._draining.begun = True
            self.stop()

    def _lose_leader(self, summary: str) -> None:
        self._workdir.storing.note_alone()
        self._lose("LeaderLost", summary)

    def _lose_peer(self, summary: str) -> None:
        self._lose("PeerLost", summary)

    def _lose(self, reason: str, summary: str) -> None:
        # After SIGTERM, the workers may be saving their work without the others.
        if not (self._stopping.is_set() or self._draining.signalled):
            self._fail(reason, summary, collateral=True)

    def _fail(
        self,
        reason: str,
        summary: str,
        *,
        detail: str = "",
        collateral: bool = False,
        permanent: bool = False,
        later_attempt: int = 0,
    ) -> None:
        assert self.config
        self._own_failure = Failure(
            rank=self.config.assignment.first_rank,
            reason=reason,
            summary=summary,
            detail=detail,
            time=time.time(),
            collateral=collateral,
            permanent=permanent,
            later_attempt=later_attempt,
        )
        self._on_failure()

    def fail_rank(self, failure: Failure) -> None:
        if not (self._own_failure or self._draining.signalled or self._stopping.is_set()):
            self._own_failure = failure
            self._on_failure()

    def _on_failure(self) -> None:
        self._on_change()
        self.stop()

    def _leave_group(self) -> None:
        """Not before the next attempt: other pods may still be running this one."""
        if self._membership:
            self._membership.close()
        if self.collective_server:
            self.collective_server.close()

    def _outcome(self) -> str:
        if failure := self._failure():
            return f"failed in this pod: rank {failure.rank} {failure.summary}"
        if self._succeeded():
            return "succeeded"
        return "was drained" if self._draining.begun else "was stopped"


async def _cancel(task: asyncio.Task[None]) -> None:
    # Before Python 3.12, `asyncio.wait_for` can swallow a cancellation.
    while task.cancel():
        await asyncio.wait([task], timeout=0.05)
    if not task.cancelled():
        task.result()
