"""What the collective server gathers of the pods' files. A pod goes by its first rank."""

from collections.abc import Iterable

from trainshed.ipc.packets import Kind, Packet


class Tally:
    def __init__(self, pods: Iterable[int] = ()) -> None:
        self._levels = dict.fromkeys(pods, -1)  # how many of its checkpoints each has stored
        self._storing = set(self._levels)  # those that may yet store more
        self._told = -1, False
        self._offers: dict[int, bytes] = {}

    def offer(self, packet: Packet) -> Packet | None:
        """All offers in the order of the pods, once there are all."""
        self._offers[packet.fields["rank"]] = packet.parts[0]
        if len(self._offers) < len(self._levels):
            return None
        offers, self._offers = self._offers, {}
        return Packet(Kind.OFFER, parts=[offers[rank] for rank in sorted(offers)])

    def note_stored(self, rank: int, level: int = -1, is_last: bool = True) -> Packet | None:
        """The level that all have reached and whether it can still rise, if either is news."""
        self._levels[rank] = max(level, self._levels[rank])
        if is_last:
            self._storing.discard(rank)
        before, self._told = self._told, (min(self._levels.values()), not self._storing)
        if self._told == before:
            return None
        return Packet(Kind.STORED, {"level": self._told[0], "is_last": self._told[1]})
