"""The collective server of one attempt, in the leader's agent: the start, then each collective.

There is one collective at a time, and every rank takes part. So a rank that has exited, or that
makes a different call, proves that this collective and all later ones can never complete.
Questions for rank 0 and their answers pass through beside the collectives.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from trainshed.agent import log
from trainshed.agent.collective.drain import Drain
from trainshed.agent.collective.tally import Tally
from trainshed.ipc.packets import Kind, Packet, Pattern
from trainshed.protocol.messages import DrainKind, Notice
from trainshed.protocol.wording import describe_ranks

REMINDER_INTERVAL_S = 60.0
REMINDER_VARIABLE = "TRAINSHED_COLLECTIVE_WARN_INTERVAL_S"


class Member(Protocol):
    """The link to one pod."""

    def send(self, packet: Packet) -> None: ...

    def close(self) -> None: ...


class CollectiveServer:
    def __init__(
        self,
        world_size: int,
        choose_port: Callable[[], int],
        on_warning: Callable[[], None] = lambda: None,
        on_loss: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.emptied = asyncio.Event()  # every rank has exited or is drained
        self.warning: str | None = None  # who has been keeping the others waiting
        self.faults: dict[int, str] = {}  # how ranks have failed by their own fault
        self._on_warning = on_warning
        self._on_loss = on_loss
        self._drain = Drain()
        self._tally = Tally()
        self._interval_s = _reminder_interval_s()
        self._world_size = world_size
        self._choose_port = choose_port
        self._members: dict[Member, Sequence[int]] = {}
        self._joined: set[int] = set()
        self._restored: set[int] = set()
        self._started = False
        self._fewest_sync_points = float("inf")
        self._calls: dict[int, Packet] = {}
        self._finishing: set[int] = set()
        self._exited: dict[int, bool] = {}  # rank: whether it succeeded
        self._broken: tuple[str, bool] | None = None  # why, and whether that is collateral
        self._reminder: asyncio.TimerHandle | None = None

    def join(self, member: Member, ranks: Sequence[int]) -> bool:
        """Admit a pod, unless its ranks are taken."""
        if self._started or not self._joined.isdisjoint(ranks):
            return False
        self._members[member] = ranks
        self._joined.update(ranks)
        if len(self._joined) < self._world_size:
            self._keep_reminding()
        else:
            self._started = True
            self._tally = Tally(held[0] for held in self._members.values())
            self._stop_reminding()
            self._tell_all(Packet(Kind.START, {"master_port": self._choose_port()}))
        return True

    def lose(self, member: Member) -> None:
        ranks = self._members.pop(member, ())
        if self._started:
            if running := set(ranks).difference(self._exited):
                self._on_loss(f"lost its connection to {describe_ranks(running)}")
            self._on_exit(ranks, succeeded=False)
            if ranks and (news := self._tally.note_stored(ranks[0])):
                self._tell_all(news)
        else:
            self._joined.difference_update(ranks)
            if not self._members:
                self._stop_reminding()

    def receive(self, packet: Packet) -> None:
        if packet.kind is Kind.CALL:
            self._on_call(packet)
        elif packet.kind is Kind.LEAVE:
            if fault := packet.fields.get("fault"):
                self.faults[packet.fields["ranks"][0]] = fault
            self._on_exit(packet.fields["ranks"], packet.fields["succeeded"])
        elif packet.kind in (Kind.QUESTION, Kind.ANSWER):
            self._tell({packet.fields["to"]}, packet)
        elif packet.kind is Kind.OFFER and (offers := self._tally.offer(packet)):
            self._tell({0}, offers)
        elif packet.kind is Kind.STORED and (news := self._tally.note_stored(**packet.fields)):
            self._tell_all(news)
        elif packet.kind is Kind.RESTORED:
            self._restored.update(packet.fields["ranks"])
            if len(self._restored) == self._world_size:
                self._tell_all(Packet(Kind.RESTORED))
        elif packet.kind is Kind.ABSENT and packet.fields["count"] < self._fewest_sync_points:
            self._fewest_sync_points = packet.fields["count"]
            self._tell_all(packet)
        elif packet.kind is Kind.COOPERATE:
            self._drain.promised = True
        elif packet.kind is Kind.NOTICE:
            self._announce(self._drain.add(Notice(**packet.fields)))
        elif packet.kind is Kind.STEPPING:
            self._announce(self._drain.note_stepping(**packet.fields))
        elif packet.kind is Kind.STOP_STEP and (step := self._drain.offer(**packet.fields)):
            self._tell_all(Packet(Kind.STOP_STEP, {"round": self._drain.round, "step": step}))
        elif packet.kind in (Kind.STEP_SAVED, Kind.PLAN):
            self._tell_all(packet)
        elif packet.kind is Kind.CONTINUE:
            self._withdraw(packet)

    def close(self) -> None:
        self._stop_reminding()
        members, self._members = self._members, {}
        for member in members:
            member.close()

    def _announce(self, kind: DrainKind | None) -> None:
        if kind:
            self._tell_all(Packet(Kind.DRAIN, {"kind": kind}))
        if kind == "step":
            self._tell_all(Packet(Kind.STOP_STEP, {"round": self._drain.round}))

    def _withdraw(self, order: Packet) -> None:
        if self._drain.withdraw(order.fields["generation"]):
            self._tell_all(order)

    def _on_call(self, call: Packet) -> None:
        if call.fields["pattern"] == Pattern.FINISH:
            self._finishing.add(call.fields["rank"])
            self._on_departure()
            return
        if call.fields["pattern"] == Pattern.NOTICE:
            self._drain.note_question()
        first = next(iter(self._calls.values()), call)
        self._calls[call.fields["rank"]] = call
        if _name(call) != _name(first) and not self._broken:
            self._broken = self._describe_mismatch(), False
        self._settle()

    def _on_exit(self, ranks: Iterable[int], succeeded: bool) -> None:
        for rank in ranks:
            self._exited.setdefault(rank, succeeded)
            if rank == 0:
                self._tell_all(Packet(Kind.LEADER_GONE))
        if len(self._exited) == self._world_size:
            self.emptied.set()
        self._on_departure()

    def _on_departure(self) -> None:
        if self._calls:
            self._settle()
        if not self._finishing:
            return
        if failed := self._failed():
            message = f"this rank has finished, but {describe_ranks(failed)} failed or went away"
            self._refuse(self._finishing, message, collateral=True)
        elif len(self._finishing.union(self._exited)) == self._world_size:
            self._tell_all(Packet(Kind.RESULT, {"pattern": Pattern.FINISH}))
        else:
            self._keep_reminding()
            return
        self._finishing = set()
        self._stop_reminding()

    def _settle(self) -> None:
        if (self._exited or self._finishing) and not self._broken:
            self._broken = self._describe_exits()
        if self._broken:
            self._refuse(set(self._calls), *self._broken)
        elif len(self._calls) == self._world_size:
            self._send_results()
        else:
            self._keep_reminding()
            return
        self._calls = {}
        self._stop_reminding()

    def _send_results(self) -> None:
        pattern = Pattern(self._calls[0].fields["pattern"])
        count = {Pattern.BARRIER: 0, Pattern.BROADCAST: 1}.get(pattern, self._world_size)
        parts = [self._calls[rank].parts[0] for rank in range(count)]
        if pattern is Pattern.MAX:
            parts = [max(parts), self._drain.tell() if any(parts) else b""]
        elif pattern is Pattern.NOTICE:
            parts = [self._drain.tell()]
        # The leader's own pod tends to join first. It is told last: the others are further away.
        for member, ranks in reversed(self._members.items()):
            wanted = pattern is not Pattern.GATHER or 0 in ranks
            member.send(Packet(Kind.RESULT, {"pattern": pattern}, parts if wanted else ()))

    def _refuse(self, ranks: set[int], message: str, collateral: bool) -> None:
        fields = {"ranks": sorted(ranks), "message": message, "collateral": collateral}
        self._tell(ranks, Packet(Kind.ERROR, fields))

    def _tell(self, ranks: set[int], packet: Packet) -> None:
        for member, held in self._members.items():
            if not ranks.isdisjoint(held):
                member.send(packet)

    def _failed(self) -> list[int]:
        return [rank for rank, succeeded in self._exited.items() if not succeeded]

    def _tell_all(self, packet: Packet) -> None:
        for member in self._members:
            member.send(packet)

    def _missing(self, present: Iterable[int]) -> set[int]:
        return set(range(self._world_size)).difference(present)

    def _operation(self) -> str:
        return _name(next(iter(self._calls.values())))[0]

    def _describe_mismatch(self) -> str:
        callers: dict[tuple[str, str], list[int]] = {}
        for rank, call in sorted(self._calls.items()):
            callers.setdefault(_name(call), []).append(rank)
        calls = [f"{describe_ranks(ranks)} called {name}()" for (name, _), ranks in callers.items()]
        return f"{' but '.join(calls)}: all ranks must make the same calls in the same order"

    def _describe_exits(self) -> tuple[str, bool]:
        call = f"{self._operation()}() cannot complete"
        if failed := self._failed():
            return f"{call}: {describe_ranks(failed)} failed or went away", True
        finished = describe_ranks(self._finishing.union(self._exited))
        return f"{call}: {finished} finished without calling it, and every rank must", False

    def _keep_reminding(self, waited_s: float = 0) -> None:
        if self._reminder is None:
            self._reminder = asyncio.get_running_loop().call_later(
                self._interval_s, self._remind, waited_s + self._interval_s
            )

    def _stop_reminding(self) -> None:
        if self._reminder:
            self._reminder.cancel()
            self._reminder = None
        if self.warning:
            self.warning = None
            self._on_warning()

    def _remind(self, waited_s: float) -> None:
        if not self._started:
            what, missing = "the start", self._missing(self._joined)
        elif self._calls:
            what, missing = f"{self._operation()}()", self._missing(self._calls)
        else:
            what = f"{describe_ranks(self._finishing)} finished, and the end"
            missing = self._missing(self._finishing.union(self._exited))
        self.warning = f"{what} has waited {waited_s:.0f} s for {describe_ranks(missing)}"
        log.say(self.warning)
        self._on_warning()
        self._reminder = None
        self._keep_reminding(waited_s)


def _reminder_interval_s() -> float:
    text = os.environ.get(REMINDER_VARIABLE, str(REMINDER_INTERVAL_S))
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    log.say(f"ignoring {REMINDER_VARIABLE}={text!r}: it is not a number of seconds above zero")
    return REMINDER_INTERVAL_S


def _name(call: Packet) -> tuple[str, str]:
    return call.fields["operation"], call.fields["pattern"]
