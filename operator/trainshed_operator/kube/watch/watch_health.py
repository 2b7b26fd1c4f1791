"""Whether the watches work. No I/O, and the time is passed in.

Silence proves nothing, since nothing may be happening. But the API server is asked to end each
watch after `WATCH_S`, so a sound one gives a sign of life at least that often: an event or its end.
"""

import dataclasses
from collections.abc import Callable, Iterable

from trainshed_operator.kube.api.routes import NODES, Route

WATCH_S = 10
STALE_AFTER_S = 3 * WATCH_S
SHORTEST_SOUND_WATCH_S = 2  # one that ends sooner has brought only an error
ABANDONED_AFTER_S = 45  # longer than any request and the wait after it


@dataclasses.dataclass
class _Watch:
    alive_at: float
    asked_at: float
    code: int = 0  # of the latest answer
    listing: bool = True
    warm: bool = False
    denied: bool = False  # from a 403 until a watch is accepted
    position: int = 0  # the version from which it was last opened
    pages: int = 0  # of the current list
    most_pages: int = 0  # of any list since a watch was last opened


class WatchHealth:
    def __init__(self) -> None:
        self.on_listed: Callable[[], None] = lambda: None  # a listing has ended, or is forbidden
        self.on_resumed: Callable[[], None] = lambda: None  # a watch goes on after an outage
        self._watches: dict[Route, _Watch] = {}

    def expect(self, routes: Iterable[Route], now: float) -> None:
        """These are about to be listed and watched."""
        self._watches = {route: _Watch(now, now) for route in routes}

    def note_answer(self, route: Route, code: int, now: float, *, to_list: bool) -> None:
        if not (watch := self._watches.get(route)):
            return
        # A namespace that is closed to us must not hold up the others.
        warm = (code == 200 and not to_list) or code == 403
        listed = (watch.listing and not to_list) or (warm and not watch.warm)
        resumed = code == 200 and not to_list and (watch.code == 0 or watch.code >= 500)
        watch.code, watch.asked_at, watch.listing = code, now, to_list
        watch.denied = code == 403 or (watch.denied and (to_list or code != 200))
        if route == NODES and watch.denied:  # the right to see them is optional
            watch.alive_at = now
        watch.warm |= warm
        if listed:
            self.on_listed()
        elif resumed:
            self.on_resumed()

    def note_position(self, route: Route, version: str) -> None:
        if watch := self._watches.get(route):
            watch.position, watch.most_pages = int(version), 0

    def note_page(self, route: Route, now: float, *, first: bool) -> None:
        """A long list is a sign of life, but one that keeps starting over is not."""
        if watch := self._watches.get(route):
            watch.pages = 0 if first else watch.pages + 1
            if watch.pages > watch.most_pages:
                watch.most_pages, watch.alive_at = watch.pages, now

    def position(self, route: Route) -> int:
        return self._watches[route].position if route in self._watches else 0

    def note_event(self, route: Route, now: float) -> None:
        if watch := self._watches.get(route):
            watch.alive_at = now

    def note_end(self, route: Route, opened_at: float, now: float) -> None:
        if now - opened_at >= SHORTEST_SOUND_WATCH_S:
            self.note_event(route, now)

    def is_warm(self) -> bool:
        return bool(self._watches) and all(watch.warm for watch in self._watches.values())

    def is_listing(self, route: Route) -> bool:
        watch = self._watches.get(route)
        return watch is not None and watch.listing and watch.code == 200

    def is_denied(self, route: Route) -> bool:
        return route in self._watches and self._watches[route].denied

    def has_abandoned_watch(self, now: float) -> bool:
        return any(now - watch.asked_at > ABANDONED_AFTER_S for watch in self._watches.values())

    def stale_watches(self, now: float) -> list[str]:
        return list(self._stale_watches(now).values())

    def stale_in_some_namespaces(self, now: float) -> list[str]:
        """Those in listed namespaces, as long as another is watched in full."""
        if self.all_stale_for(now) > STALE_AFTER_S:
            return []
        return [why for route, why in self._stale_watches(now).items() if route.namespace]

    def all_stale_for(self, now: float) -> float:
        """How long ago we last saw both the jobs and the pods of any namespace."""
        ages: dict[str | None, float] = {}
        for route, watch in self._watches.items():
            if route != NODES:
                ages[route.namespace] = max(ages.get(route.namespace, 0), now - watch.alive_at)
        return min(ages.values(), default=0)

    def _stale_watches(self, now: float) -> dict[Route, str]:
        return {
            route: f"cannot watch {route}: {_describe(watch.code)}"
            for route, watch in self._watches.items()
            if now - watch.alive_at > STALE_AFTER_S
        }


def _describe(code: int) -> str:
    known = {0: "no answer", 200: "the watch has stalled", 403: "it is forbidden (403)"}
    return known.get(code, f"the API server answers {code}")
