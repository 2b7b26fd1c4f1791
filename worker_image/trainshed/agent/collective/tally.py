"""What the collective server gathers of the pods' files. A pod goes by its first rank."""

from collections.abc import Iterable

from trainshed.ipc.packets import Kind, Packet
from trainshed.workdir import levels


class Tally:
    def __init__(self, pods: Iterable[int] = ()) -> None:
        self._spans: dict[int, list[levels.Span]] = {pod: [] for pod in pods}  # of stored saves
        self._storing = set(self._spans)  # those that may yet store more
        self._told = {"common": levels.NONE, "highest": 0, "is_last": False}
        self._offers: dict[int, bytes] = {}

    def offer(self, packet: Packet) -> Packet | None:
        """All offers in the order of the pods, once there are all."""
        self._offers[packet.fields["rank"]] = packet.parts[0]
        if len(self._offers) < len(self._spans):
            return None
        offers, self._offers = self._offers, {}
        return Packet(Kind.OFFER, parts=[offers[rank] for rank in sorted(offers)])

    def note_stored(
        self, rank: int, span: levels.Span | None = None, is_last: bool = True
    ) -> Packet | None:
        """If it is news: the level that is whole, the highest of any, and whether more may come."""
        common, highest = self._told["common"], self._told["highest"]
        if span:
            self._spans[rank] = [*(old for old in self._spans[rank] if old[1] > common), span]
            common = max(common, levels.common(self._spans.values()))
            highest = max(highest, span[0])
        if is_last:
            self._storing.discard(rank)
        before = self._told
        self._told = {"common": common, "highest": highest, "is_last": not self._storing}
        return None if self._told == before else Packet(Kind.STORED, self._told)
