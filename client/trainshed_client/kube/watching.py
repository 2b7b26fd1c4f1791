"""Keeps track of a collection through expired watches and outages of the API server."""

import json
import time
from collections.abc import Callable

from trainshed_client.errors import ClusterError
from trainshed_client.kube.api import Body, Query
from trainshed_client.kube.api_errors import ApiError
from trainshed_client.kube.feed import Feed, Notice

Objects = dict[str, Body]  # by uid

_WATCH_S = 240
_LATE_S = 30
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.2, 3.0
# An API server that is starting refuses until it has read its roles and its CRDs.
_WARM_UP_S = 30
_MENTION_AFTER_S = 2


class Retries:
    """Paces the tries of one stream, and knows when to give up."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._pause_s = _FIRST_PAUSE_S
        self._failing_since: float | None = None
        self._refused_since: float | None = None

    @property
    def failing_s(self) -> float:
        return 0 if self._failing_since is None else time.monotonic() - self._failing_since

    def succeeded(self) -> None:
        self._pause_s, self._failing_since, self._refused_since = _FIRST_PAUSE_S, None, None

    def failed(self, error: ClusterError) -> None:
        """Wait before the next try, or raise `error` if that would be in vain."""
        now = time.monotonic()
        # Any other error is a credential plug-in's, which needs the network as much as we do.
        if isinstance(error, ApiError) and not error.is_retryable:
            self._refused_since = self._refused_since or now
            if self._failing_since is None or now - self._refused_since > _WARM_UP_S:
                raise error
        else:
            self._refused_since = None
        self._failing_since = self._failing_since or now
        self.pause()

    def pause(self) -> None:
        self._feed.pause(self._pause_s)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)


def watch(
    feed: Feed,
    where: str,
    query: Query,
    on_change: Callable[[Objects], None],
    *,
    mention_outages: bool = False,
) -> None:
    """Call `on_change` with the whole collection, now and after each change, until `feed` closes.

    Each watch begins with a list, so that nothing depends on how long the server keeps history.
    """
    retries, mentioned = Retries(feed), False
    while True:
        try:
            items, version = feed.api.items(where, query)
            if mentioned:
                feed.put(Notice("the cluster answers again"))
                mentioned = False
            objects = {item["metadata"]["uid"]: item for item in items}
            on_change(dict(objects))
            settings = {
                "watch": "true",
                "resourceVersion": version,
                "timeoutSeconds": f"{_WATCH_S}",
            }
            with feed.stream(where, {**query, **settings}, _WATCH_S + _LATE_S) as stream:
                retries.succeeded()
                for line in stream.lines():
                    if not _apply(line, objects):
                        break
                    on_change(dict(objects))
            retries.pause()
        except ClusterError as error:
            retries.failed(error)
            if mention_outages and not mentioned and retries.failing_s > _MENTION_AFTER_S:
                feed.put(Notice(f"{error}; still trying"))
                mentioned = True


def _apply(line: bytes, objects: Objects) -> bool:
    """False if the watch is over: expired, or cut off within an event."""
    try:
        event = json.loads(line)
    except ValueError:
        return False
    if event["type"] == "ERROR":
        return False
    uid = event["object"]["metadata"]["uid"]
    if event["type"] == "DELETED":
        objects.pop(uid, None)
    else:
        objects[uid] = event["object"]
    return True
