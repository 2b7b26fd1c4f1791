"""The agent's part in `ipc.rpc`: it knows which program stands for each rank."""

import collections

from trainshed.agent.ipc.channel import Channel
from trainshed.ipc.packets import Kind, Packet


class Router:
    def __init__(self) -> None:
        self.programs: dict[int, Channel] = {}  # by rank
        self._undelivered: dict[int, list[Packet]] = collections.defaultdict(list)
        self._standing: dict[bool, Packet] = {}  # what a later program must be told too
        self._finished_leader: Channel | None = None

    def add(self, rank: int, program: Channel) -> None:
        self.programs[rank] = program
        for packet in [*self._undelivered.pop(rank, []), *self._standing.values()]:
            program.send(packet)

    def remove(self, program: Channel) -> None:
        self.programs = {rank: one for rank, one in self.programs.items() if one is not program}

    def tell_all(self, packet: Packet) -> None:
        """That rank 0 has gone, or the latest about a drain."""
        self._standing[packet.kind is Kind.LEADER_GONE] = packet
        for program in self.programs.values():
            program.send(packet)

    def deliver(self, packet: Packet) -> None:
        rank = packet.fields["to"]
        program = self.programs.get(rank)
        if program and not (packet.fields.get("opening") and program is self._finished_leader):
            program.send(packet)
        elif packet.kind is Kind.QUESTION:
            self._undelivered[rank].append(packet)

    def note_finish(self) -> None:
        """All ranks have finished a program. A shell script may start another."""
        self._finished_leader = self.programs.get(0)

    @property
    def has_finished(self) -> bool:
        """Whether rank 0 is past its training, and has started no other."""
        leader = self._finished_leader
        return leader is not None and self.programs.get(0, leader) is leader

    def waiting_ranks(self) -> list[int]:
        """Those with a question for rank 0, which has no program for it yet."""
        return [question.fields["from"] for question in self._undelivered.get(0, [])]
