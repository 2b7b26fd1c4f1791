"""Merges the logs of a job's pods, and follows them as pods come and go."""

import collections
import functools
import heapq
import math
import time
from collections.abc import Generator, Iterable, Iterator

from trainshed_client import tracking
from trainshed_client.errors import ClusterError
from trainshed_client.job import Job
from trainshed_client.kube import api, parallel
from trainshed_client.kube.api_errors import ApiError
from trainshed_client.kube.feed import Feed, Notice
from trainshed_client.logs import order
from trainshed_client.logs.lines import LogLine
from trainshed_client.logs.pods import Ended, PodLog

Event = LogLine | Job | Notice

_DOWNLOADS_AT_ONCE = 8
_LINGER_S = 15  # after the job's end, how long to wait for a log that says nothing more


def events(
    cluster: api.Api, job: Job, *, follow: bool, rank: int | None = None, tail: int | None = None
) -> Generator[Event, None, None]:
    """The lines so far. With `follow`, also new ones and each new state of the job, to its end."""

    def so_far(log: PodLog) -> Iterable[LogLine]:
        text = log.download(cluster)
        parsed = log.parse(text, is_all=log.complete or not follow)
        wanted = (line for line in parsed if rank is None or line.concerns(rank))
        # All lines take least room as text. Of fewer, the text need not be kept.
        return wanted if rank is None and tail is None else collections.deque(wanted, tail)

    logs = _started(cluster, job, follow)
    parts, failures = parallel.gather(so_far, logs, _DOWNLOADS_AT_ONCE)
    gaps = [log.notice(error) for log, error in failures]
    backlog = heapq.merge(*parts, key=lambda line: line.time)
    yield from backlog if tail is None else collections.deque(backlog, tail)
    if not follow:
        if gaps:
            others = f" (and of {len(gaps) - 1} more)" if gaps[1:] else ""
            raise ClusterError(gaps[0].text + others)
        return
    yield from gaps
    with Feed(cluster) as feed:
        for event in _Follower(feed, job, logs).run():
            if rank is None or not isinstance(event, LogLine) or event.concerns(rank):
                yield event


def _started(cluster: api.Api, job: Job, follow: bool) -> list[PodLog]:
    try:
        pods = tracking.pods_of(cluster, job)
    except ApiError as error:
        if follow and error.is_retryable:
            return []  # the follower's watch finds them once the outage is over
        raise
    return [PodLog(pod) for pod in pods if tracking.trainer_state(pod) != "waiting"]


class _Follower:
    def __init__(self, feed: Feed, job: Job, logs: list[PodLog]) -> None:
        self._feed, self._job = feed, job
        self._logs: dict[str, PodLog] = {}
        self._open: set[str] = set()
        self._sorter = order.Sorter()
        self._states: collections.deque[tuple[float, Job]] = collections.deque()
        self._end: Job | tracking.Deleted | None = None
        self._give_up_at = math.inf
        for log in logs:
            self._start(log)

    def run(self) -> Iterator[Event]:
        tracking.track_job(self._feed, self._job)
        tracking.track_pods(self._feed, self._job)
        while self._open or not self._end:
            state_due = self._states[0][0] if self._states else math.inf
            wake = min(self._sorter.due or math.inf, state_due, self._give_up_at)
            item = self._feed.take(None if wake == math.inf else wake - time.monotonic())
            if item is None and time.monotonic() >= self._give_up_at:
                break
            yield from self._handle(item)
            yield from self._release(time.monotonic())
        yield from self._release(math.inf)
        if isinstance(self._end, tracking.Deleted):
            raise self._end.error()
        if self._open:
            yield Notice(f"the end of the log may be missing for {', '.join(sorted(self._open))}")
        if self._end:
            yield self._end

    def _release(self, now: float) -> Iterator[Event]:
        """A state is held as long as a line, or it would overtake the lines that led to it."""
        while self._states and self._states[0][0] <= now:
            due, job = self._states.popleft()
            yield from self._sorter.release(due)
            yield job
        yield from self._sorter.release(now)

    def _handle(self, item: object) -> Iterator[Event]:
        if isinstance(item, LogLine):
            self._sorter.add(item, time.monotonic())
            self._linger()
        elif isinstance(item, Ended):
            self._open.discard(item.pod)
        elif isinstance(item, tracking.Pods):
            self._note_pods(item.items)
        elif isinstance(item, Notice):
            yield item
        elif isinstance(item, Job) and not item.has_ended:
            self._states.append((time.monotonic() + order.HOLD_S, item))
        elif isinstance(item, Job | tracking.Deleted) and not self._end:
            self._end = item
            # The watch of the pods may lag behind that of the job.
            try:
                self._note_pods(tracking.pods_of(self._feed.api, self._job))
            except ClusterError as error:
                yield Notice(f"the logs of the latest pods may be missing: {error}")
            self._linger()

    def _linger(self) -> None:
        if self._end:
            self._give_up_at = time.monotonic() + _LINGER_S

    def _note_pods(self, pods: list[api.Body]) -> None:
        for pod in pods:
            name, state = pod["metadata"]["name"], tracking.trainer_state(pod)
            if name in self._logs:
                self._logs[name].terminated |= state == "terminated"
            elif state != "waiting":
                self._start(PodLog(pod))

    def _start(self, log: PodLog) -> None:
        self._logs[log.name] = log
        if not log.complete:
            self._open.add(log.name)
            self._feed.start(functools.partial(log.follow, self._feed))
