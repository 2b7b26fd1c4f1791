"""Where a job's time has gone."""

import datetime

from trainshed_client import text
from trainshed_client.job import Job

_NAMES = {
    "queueing": "Queueing",
    "start_up": "Start-up",
    "steps": "Steps",
    "saves": "Saves",
    "slow_ranks": "Waiting for slow ranks",
    "recovery": "Recovery",
    "repeated": "Repeated work",
    "other": "Other, such as evaluation or stalls",
    "no_steps_seen": "Running, with no steps seen",
    "suspended": "Suspended",
    "shutdown": "Shutting down",
    "unrecorded": "Before the operator's upgrade",
}
_OF_STEPS = ("steps", "saves", "slow_ranks", "repeated")
_ALWAYS = ("queueing", "start_up", "recovery")
_SHORTEST_S = 0.05


def table(job: Job, now: datetime.datetime) -> list[str]:
    """Where steps cannot be seen, nothing says that their parts are zero."""
    status = job.status
    parts = status.time_use and status.time_use.parts(status.goodput, status.completion_time or now)
    if not (parts and (total := sum(parts))):
        return []
    shown = _ALWAYS + (_OF_STEPS if status.goodput else ())
    names = _NAMES | (
        {"repeated": "Repeated or lost work"} if job.state in ("Errored", "Aborted") else {}
    )
    rows = [
        (names[part], seconds)
        for part, seconds in parts._asdict().items()
        if part in shown or seconds >= _SHORTEST_S
    ]
    return text.columns(
        (name, f"{_duration(seconds):>6}  {seconds / total:6.1%}")
        for name, seconds in [*rows, ("Total", total)]
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else text.duration(round(seconds))
