"""Takes each of an attempt's packets, from a program or the collective server, where it belongs."""

import contextlib
from collections.abc import Callable
from typing import Protocol

from trainshed.agent.diagnostics import stacks
from trainshed.agent.ipc.channel import Channel
from trainshed.agent.ipc.channels import Channels
from trainshed.agent.ipc.progress import PodProgress
from trainshed.agent.ipc.rpc import Router
from trainshed.agent.parts import Parts
from trainshed.agent.workers.clean_ups import CleanUps
from trainshed.agent.workers.draining import Draining
from trainshed.agent.workers.rescues import Rescues
from trainshed.agent.workers.worker import Worker
from trainshed.ipc.packets import Kind, Packet, Pattern
from trainshed.launchers import sync_points
from trainshed.protocol.messages import DrainKind, Failure
from trainshed.runtime.attempt_config import AttemptConfig


class Owner(Protocol):
    number: int
    config: AttemptConfig | None

    @property
    def is_stopping(self) -> bool: ...

    def to_server(self, packet: Packet) -> None: ...

    def begin_drain(self, kind: DrainKind) -> None: ...

    def fail_rank(self, failure: Failure) -> None: ...

    def end_start(self) -> None: ...


class Switchboard:
    def __init__(
        self,
        attempt: Owner,
        parts: Parts,
        workers: list[Worker],
        draining: Draining,
        on_change: Callable[[], None],
    ) -> None:
        self.channels = Channels(self._receive)
        self.router = Router()
        self.progress = PodProgress()
        self.rescues = Rescues(on_change)
        self.clean_ups = CleanUps(workers, on_change)
        self.stacks = stacks.StackTaker(parts.pod, parts.tree, self.channels)
        self._attempt = attempt
        self._pod, self._gateway, self._recorder = parts.pod, parts.gateway, parts.recorder
        self._workdir, self._standbys = parts.workdir, parts.standbys
        self._workers = workers
        self._draining = draining
        self._on_change = on_change
        self._absence: dict[str, int] | None = None  # the fields of the latest ABSENT

    def _receive(self, program: Channel, packet: Packet | None) -> None:
        """What a program says that concerns more than its worker. None if it has gone."""
        if packet is None:
            self.router.remove(program)
            self.rescues.note(program, "over")
            self.clean_ups.note(program, {})
            self._gateway.leave_election(program)
            self.progress.note_storage(program, busy=False, problem=None)
            return
        match packet.kind:
            case Kind.HELLO:
                self.router.add(packet.fields["rank"], program)
            case Kind.PROGRESS:
                self.progress.note(**packet.fields)
                if packet.fields["progress"]:  # times alone go with the monitor's next sample
                    self._on_change()
            case Kind.STEPS:
                self.progress.note_steps(program, packet.fields)
                if packet.fields["count"]:
                    self._attempt.end_start()
                self._on_change()
            case Kind.METRICS:
                self._recorder.note_metrics(self._attempt.number, packet.fields["rows"])
            case Kind.STORAGE:
                self.progress.note_storage(program, **packet.fields)
                self._on_change()
            case Kind.IN_STEP:
                self.progress.in_step = True
                self._on_change()
            case Kind.FATAL:
                self._attempt.fail_rank(Failure(**packet.fields))
            case Kind.ELECTION if packet.fields:
                self._gateway.ask_election(program, **packet.fields)
            case Kind.ELECTION:
                self._gateway.leave_election(program)
            case Kind.POD_STACKS if self._attempt.config:
                self.stacks.answer(program, self._attempt.config)
            case Kind.IMPORTS:
                self._standbys.note_record(program.pid, packet.parts[0])
            case Kind.UNFIT:
                self._standbys.note_unfit(program.pid, packet.fields)
            case Kind.RESCUE:
                self.rescues.note(program, **packet.fields)
            case Kind.CLEAN_UP:
                self.clean_ups.note(program, packet.fields)
            case Kind.SAVED:
                self._workdir.note_saved(packet.fields["step"])
            case Kind.RESUME_DIR:
                self._workdir.resume_dirs.add(packet.fields["path"])
            case Kind.QUESTION | Kind.ANSWER | Kind.COOPERATE:
                self._attempt.to_server(packet)
            case Kind.STEPPING | Kind.STOP_STEP | Kind.STEP_SAVED:
                self._attempt.to_server(packet)

    def deliver(self, packet: Packet) -> None:
        """Pass what comes from the collective server to the workers that it is for."""
        match packet.kind:
            case Kind.RESULT | Kind.ERROR:
                self._end_collective(packet)
            case Kind.QUESTION | Kind.ANSWER:
                self.router.deliver(packet)
            case Kind.LEADER_GONE:
                self.router.tell_all(packet)
            case Kind.STOP_STEP:
                self.channels.tell_all(packet)
            case Kind.STEP_SAVED:
                for worker in self._workers:
                    worker.note_drained()
            case Kind.OFFER | Kind.PLAN | Kind.RESTORED | Kind.STORED:
                self._workdir.deliver(packet)
            case Kind.ABSENT:
                self._absence = packet.fields
                self._show_absence()
            case Kind.DRAIN if not self._attempt.is_stopping:
                self.router.tell_all(packet)
                self._attempt.begin_drain(packet.fields["kind"])
                self._show_absence()
            case Kind.CONTINUE if not self._attempt.is_stopping:
                if self._draining.withdraw(packet.fields["generation"]):
                    self.router.tell_all(packet)
                    self._show_absence()

    def _show_absence(self) -> None:
        with contextlib.suppress(OSError):  # a full disk must not fail a job at its end
            if self._draining.begun:
                sync_points.forget_absence(self._pod.scratch, self._attempt.number)
            elif self._absence:
                sync_points.note_absence(self._pod.scratch, self._attempt.number, **self._absence)

    def _end_collective(self, packet: Packet) -> None:
        if packet.fields.get("pattern") == Pattern.FINISH:
            self.router.note_finish()
        for worker in self._workers:
            if packet.kind is Kind.ERROR:
                if worker.rank in packet.fields["ranks"]:
                    worker.send(packet)
            elif packet.fields["pattern"] == Pattern.GATHER and worker.rank != 0:
                worker.send(Packet(packet.kind, packet.fields))
            else:
                worker.send(packet)
