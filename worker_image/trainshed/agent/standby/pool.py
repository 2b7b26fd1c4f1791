"""Decides when the pod has standbys and what they import, and hands them their work."""

import asyncio
import collections
import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Callable, Sequence

from trainshed.agent import log
from trainshed.agent.launch import environment
from trainshed.agent.pod import Pod
from trainshed.agent.process import processes
from trainshed.agent.standby import memory, stand_ins, teaching
from trainshed.agent.standby.lesson import Bar, Lesson
from trainshed.agent.standby.standby import Standby
from trainshed.launchers import memo, world
from trainshed.protocol import messages
from trainshed.runtime import failures
from trainshed.runtime.attempt_config import AttemptConfig
from trainshed.standby import SETTLE_S, SWITCH_VARIABLE, setting
from trainshed.standby.handover import Message

ASK_INTERVAL_S = 1.0
TEACHER_WAIT_S = 10.0  # an older operator names none
NEW_TEACHER_WAIT_S = 60.0  # the last one has just been lost, so the standbys are about to be needed
RECORD_WAIT_S = 120.0

_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.25, 2.0
_MAX_STARTS = 8  # for one worker in one attempt, trials included
_RESERVE_BYTES = 2 << 30  # what a worker can allocate in a second
_NO_FINDINGS: Message = {"left": {}, "within": {}}
_NO_ROOM = "the pod has too little memory to spare for standbys"


@dataclasses.dataclass
class _Slot:
    """All about one local rank."""

    lesson: Lesson | None = None
    standby: Standby | None = None
    findings: Message = dataclasses.field(default_factory=lambda: _NO_FINDINGS)
    due_at: float = float("inf")
    starts: int = 0
    size: int = 0
    problem: str | None = None
    misfit: str = ""  # why the last worker started cold


class Pool:
    def __init__(
        self,
        pod: Pod,
        tree: processes.Tree,
        prepared: asyncio.Task[None],
        on_change: Callable[[], None],
    ) -> None:
        self.state = messages.Standby()
        self._pod = pod
        self._tree = tree
        self._on_change = on_change
        self._shared = environment.for_any_attempt(pod, os.environ)
        self._slots: dict[int, _Slot] = collections.defaultdict(_Slot)
        self._offers: dict[int, Message] = {}  # by the pid of the program
        self._bars: dict[str, Bar] = {}
        self._config: AttemptConfig | None = None
        self._began_at = time.monotonic()
        self._gauge = memory.Gauge()
        self._spare = 0
        self._least_spare = float("inf")  # in this attempt, if there were no standbys
        self._teacher: messages.Teacher | None = None
        self._learning: asyncio.Task[None] | None = None
        self._door: asyncio.Task[None] | None = None
        self._has_asked = self._is_closed = self._is_held = False
        self._off = None
        if os.environ.get(SWITCH_VARIABLE) == "0":
            self._off = f"{SWITCH_VARIABLE} is 0"
        elif pod.job.launch == "PerPod":
            self._off = "with launch: PerPod, the program starts the workers itself"
        self.is_warming = not self._off
        self._prepared = prepared
        self._watching = asyncio.create_task(self._watch())

    def begin(self, config: AttemptConfig, *, is_script: bool) -> None:
        """Before an attempt's workers start."""
        self._stop_learning()
        self._config, self._began_at, self._least_spare = config, time.monotonic(), float("inf")
        self._offers.clear()
        processes.stand_ins.clear()
        for local_rank in range(config.local_world_size):
            slot = self._slots[local_rank]
            slot.due_at, slot.starts = float("inf"), 0
        for local_rank in [one for one in self._slots if one >= config.local_world_size]:
            self._drop(self._slots.pop(local_rank))
        if is_script and not self._off:
            memo.note_inherited(self._pod.scratch, self._shared)
            self._door = self._door or stand_ins.listen(self._pod.scratch, self.take)

    def hold(self, is_held: bool) -> None:
        """Meanwhile no standby starts, here or in a pod that learns from this one."""
        self._is_held = is_held
        if not is_held:
            self._tend()

    def end(self) -> None:
        """The attempt has not succeeded. If the next is long in coming, there is time to import."""
        for slot in self._slots.values():
            slot.due_at = min(slot.due_at, time.monotonic() + SETTLE_S)

    async def take(
        self, offer: Message, descriptors: Sequence[int], stand_in: int | None = None
    ) -> processes.Child | None:
        """The standby that has become the worker, if one has."""
        slot, standby = self._slots.get(_local_rank(offer)), None
        if stand_in:
            self.note_start(stand_in, offer)
        if slot and (standby := slot.standby):
            if not standby.lesson.is_about(offer["interpreter"], offer["command"]):
                return None
            slot.standby, slot.due_at = None, float("inf")
            if stand_in and (found := processes.status(stand_in)):
                processes.stand_ins[standby.child.pid] = found
            if misfit := await standby.offer(offer, descriptors):
                processes.stand_ins.pop(standby.child.pid, None)
                log.say(f"worker {_local_rank(offer)} of this pod starts cold, because {misfit}")
                slot.findings = _NO_FINDINGS
            else:
                self._offers[standby.child.pid] = offer | {"placed": standby.lesson.placed}
            slot.problem, slot.misfit = misfit if misfit and misfit == slot.misfit else None, misfit
            asyncio.get_running_loop().call_soon(self._tend)
            return None if misfit else standby.child
        return None

    def note_start(self, pid: int, offer: Message) -> None:
        """Of a Python that is no standby. A script may run thousands."""
        self._offers = {one: made for one, made in self._offers.items() if processes.status(one)}
        self._offers[pid] = offer

    def note_record(self, pid: int, encoded: bytes) -> None:
        offer = self._offers.get(pid)
        if self._off or not (offer and self._config and _local_rank(offer) in self._slots):
            return
        place = dataclasses.replace(self._config.assignment, context_args=[])
        lesson = Lesson(
            interpreter=offer["interpreter"],
            command=offer["command"],
            directory=offer["directory"],
            variables=setting.changes(self._shared, offer["variables"]),
            assignment=dataclasses.asdict(place),
            record=json.loads(encoded),
        )
        for bar in list(self._bars.values()):
            is_steady = bar.variable and lesson.value_at(bar.step, bar.variable) == bar.value
            if is_steady and bar.attempt < self._config.attempt:
                del self._bars[bar.step]
        self._learn(self._slots[_local_rank(offer)], lesson)

    def note_unfit(self, pid: int, fields: Message) -> None:
        log.say(f"a worker starts over, because {fields['why']}")
        # One that knew no rank may well have met a variable that is made from it.
        was_placed = self._offers.get(pid, {}).get("placed", True)
        for slot in self._slots.values():
            slot.findings = _NO_FINDINGS
            if slot.lesson and not slot.lesson.placed:
                slot.lesson = None
        if self._config and was_placed:
            self._bars[fields["step"]] = Bar(**fields, attempt=self._config.attempt)

    def follow(self, teacher: messages.Teacher) -> None:
        """This pod waits, and does not know which ranks it will have."""
        if teacher != self._teacher and not (self._off or self._is_closed):
            self._stop_learning()
            self._teacher, self._config = teacher, None
            self._learning = asyncio.create_task(self._keep_asking(teacher))

    def known(self) -> Message:
        if self._is_held:
            return {}
        lessons = {rank: slot.lesson for rank, slot in self._slots.items() if slot.lesson}
        return {
            "lessons": {rank: vars(lesson) for rank, lesson in lessons.items()},
            "sizes": {rank: slot.size for rank, slot in self._slots.items()},
            "bars": [vars(bar) for bar in self._bars.values()],
            "memos": memo.read_all(self._pod.scratch),
            "trains": any(lesson.record["trains"] for lesson in lessons.values()),
        }

    def close(self) -> None:
        self._is_closed = True
        self._stop_learning()
        for slot in self._slots.values():
            self._drop(slot)
        self._tend()

    async def _keep_asking(self, teacher: messages.Teacher) -> None:
        """A record grows, most of all before the first step."""
        if any(not standby.lesson.placed for standby in self._standbys()):
            await asyncio.sleep(NEW_TEACHER_WAIT_S)
        while True:
            known = await teaching.ask(teacher, self._pod)
            if self._learning is not asyncio.current_task():  # a cancellation can get lost
                return
            self._hear(known)
            await asyncio.sleep(ASK_INTERVAL_S * (10 if known.get("trains") else 1))

    def _hear(self, known: Message) -> None:
        self._has_asked = True
        if known:
            with contextlib.suppress(OSError):
                memo.write_all(self._pod.scratch, known["memos"])
            self._bars = {bar["step"]: Bar(**bar) for bar in known["bars"]}
            for local_rank, lesson in known["lessons"].items():
                slot = self._slots[int(local_rank)]
                slot.size = slot.size or known["sizes"][local_rank]
                self._learn(slot, Lesson(**lesson | {"placed": False}))
        self._tend()

    def _learn(self, slot: _Slot, lesson: Lesson) -> None:
        old, slot.due_at = slot.lesson, 0
        is_same = old and old.is_about(lesson.interpreter, lesson.command)
        # A script's other Pythons do not take the place of the one that trains.
        if lesson != old and (
            lesson.record["trains"] or is_same or not (old and old.record["trains"])
        ):
            slot.lesson, slot.size = lesson, max(slot.size, lesson.record["size"])
            if not (old and is_same and old.placed == lesson.placed):
                slot.findings = _NO_FINDINGS
            if slot.standby and lesson.extends(slot.standby.lesson):
                slot.standby.teach(lesson, self._steps(lesson), slot.findings)
            elif slot.standby:
                self._drop(slot)
                slot.starts = 0
        self._tend()

    async def _watch(self) -> None:
        await asyncio.shield(self._prepared)
        while not (self._off or self._is_closed):
            self._tend()
            # No sooner than the workers could use up the room: the agent must cost next to nothing.
            lasts_s = self._spare / _RESERVE_BYTES / len(self._slots) if self._standbys() else 1
            await asyncio.sleep(min(max(lasts_s, _SHORTEST_POLL_S), _LONGEST_POLL_S))
        self._tend()

    def _tend(self) -> None:
        now = time.monotonic()
        for slot in self._slots.values():
            self._review(slot, now)
        wanted = [slot for slot in self._slots.values() if slot.lesson and self._steps(slot.lesson)]
        due = [s for s in wanted if not s.standby and s.due_at <= now and s.starts < _MAX_STARTS]
        has_room = not wanted or self._is_closed or self._look_at_memory(wanted)
        if has_room and self._prepared.done() and not (self._is_closed or self._is_held):
            for slot in due:
                self._start(slot)
        standbys = self._standbys()
        is_ready = all(standby.is_ready for standby in standbys)
        is_whole = all(slot.lesson for slot in self._slots.values())
        has_asked = self._has_asked or (not self._teacher and now > self._began_at + TEACHER_WAIT_S)
        is_warming = not (self._off or (has_asked and is_ready))
        state = messages.Standby(
            ready=is_ready and is_whole and 0 < len(standbys) == len(wanted),
            memory=sum(standby.memory for standby in standbys) if is_ready else self.state.memory,
            problem=self._off or self._problem(now) or (None if has_room else _NO_ROOM),
        )
        if (state, is_warming) != (self.state, self.is_warming):
            if state.problem not in (None, self.state.problem, self._off):
                log.say(f"restarts are cold because {state.problem}")
            self.state, self.is_warming = state, is_warming
            self._on_change()

    def _review(self, slot: _Slot, now: float) -> None:
        if not (standby := slot.standby):
            return
        slot.size = standby.memory or slot.size
        if standby.findings:
            slot.findings = standby.findings
            if slot.starts >= _MAX_STARTS:
                slot.problem = "too many modules cannot be imported ahead"
        elif standby.is_ready and not standby.has_gone:
            slot.problem = slot.problem if slot.problem == slot.misfit else None
            return
        elif standby.has_gone and not standby.is_ready:
            slot.problem, slot.starts = "a standby ended during its imports", _MAX_STARTS
        elif not standby.has_gone:
            if now < standby.deadline:
                return
            slot.problem, slot.starts = "a standby's imports did not end", _MAX_STARTS
        self._drop(slot)

    def _look_at_memory(self, wanted: list[_Slot]) -> bool:
        """End the standbys if room is short, and return whether there is room for all."""
        most = _RESERVE_BYTES * len(self._slots)
        spare = min(room.free - min(room.limit // 4, most) for room in self._gauge.read())
        self._spare = spare
        held = sum(one.memory if one.is_ready else one.measure() for one in self._standbys())
        self._least_spare = min(self._least_spare, spare + held)
        if spare < 0:
            for slot in wanted:
                self._drop(slot)
        return all(slot.standby for slot in wanted) or (
            self._least_spare > 1.25 * sum(slot.size for slot in wanted) and spare > 0
        )

    def _problem(self, now: float) -> str | None:
        slots = self._slots.values()
        found = [slot.problem for slot in slots] + [bar.why for bar in self._bars.values()]
        found += [why for slot in slots for why in slot.findings["left"].values()]
        if self._config and now > self._began_at + RECORD_WAIT_S:
            found += ["no Python program has shown its imports" for s in slots if not s.lesson]
        return next((why[: failures.MAX_SUMMARY_CHARACTERS] for why in found if why), None)

    def _steps(self, lesson: Lesson) -> list[object]:
        """None unless one is worth a standby."""
        steps = lesson.record["steps"]
        steps = steps[: next((i for i, step in enumerate(steps) if step[0] in self._bars), None)]
        return steps if any(not step[0].startswith("trainshed") for step in steps) else []

    def _start(self, slot: _Slot) -> None:
        assert slot.lesson
        slot.starts += 1
        try:
            slot.standby = Standby(self._pod, self._tree, slot.lesson, self._shared, self._tend)
        except (OSError, ValueError) as error:
            slot.problem = f"no standby could start ({failures.headline(error)})"
            slot.starts = _MAX_STARTS
        else:
            slot.standby.teach(slot.lesson, self._steps(slot.lesson), slot.findings)

    def _standbys(self) -> list[Standby]:
        return [slot.standby for slot in self._slots.values() if slot.standby]

    def _drop(self, slot: _Slot) -> None:
        if slot.standby:
            slot.standby.close()
            slot.standby = None

    def _stop_learning(self) -> None:
        if self._learning:
            self._learning.cancel()
        self._teacher = self._learning = None


def _local_rank(offer: Message) -> int:
    text = offer["variables"].get(world.LOCAL_RANK_VARIABLE, "")
    return int(text) if text.isdecimal() else -1
