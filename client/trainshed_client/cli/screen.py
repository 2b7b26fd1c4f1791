"""Keeps `watch`'s view up to date on a terminal."""

import os
import time

from rich.console import Console
from rich.live import Live
from rich.text import Text

from trainshed_client import tracking
from trainshed_client.cli import printing
from trainshed_client.job import Job
from trainshed_client.kube.api import Api
from trainshed_client.kube.feed import Feed, Notice
from trainshed_client.views import live, plot

_SLOWEST_S, _FASTEST_S = 1.0, 0.1  # between two drawings


def can_redraw() -> bool:
    return os.environ.get("TERM") not in ("dumb", "unknown")


def watch(cluster: Api, job: Job, metric: str | None) -> Job:
    """Until the job has ended. The last drawing stays on the terminal."""
    console = Console(markup=False, emoji=False, highlight=False)
    view = live.ViewState(job, plot.Curve(metric), tracking.pods_of(cluster, job))
    view.note(job)
    with Feed(cluster) as feed, Live(console=console, auto_refresh=False) as display:
        tracking.track_job(feed, job)
        tracking.track_pods(feed, job)
        while True:
            lines = live.screen(view, printing.now(), console.width, console.height - 1)
            page = Text("\n", no_wrap=True, overflow="ellipsis").join(Text(*line) for line in lines)
            display.update(page, refresh=True)
            if view.job.has_ended:
                return view.job
            earliest = time.monotonic() + _FASTEST_S
            item = feed.take(_SLOWEST_S)
            while item is not None:
                if isinstance(item, tracking.Deleted):
                    raise item.error()
                if isinstance(item, Job):
                    view.note(item)
                elif isinstance(item, tracking.Pods):
                    view.pods = item.items
                elif isinstance(item, Notice):
                    view.notice = item.text
                item = None if view.job.has_ended else feed.take(earliest - time.monotonic())
