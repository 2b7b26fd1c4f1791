"""How much of a job's time goes into work that it keeps, and how long its recoveries take.

The status holds the figures at one moment and the rate since. They are brought up to date only
when that rate changes, a checkpoint comes or an attempt ends: all of which are written anyway.
"""

import datetime

from trainshed_operator.api.record import Goodput, Recovery
from trainshed_operator.api.status import Phase, State
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.failures import hangs
from trainshed_operator.controller.status import history

# Workers that stop in Resizing were asked to, and in Scheduling they have yet to start.
_FAULT_STATES = (State.RUNNING, State.PREEMPTING, State.RESTARTING)


def note(draft: Draft) -> None:
    stored = draft.status.goodput or Goodput(time=draft.now)
    rate, ended = _rate(draft, stored), history.has_attempt_ended(draft)
    if rate is None and stored.rate is None:
        return
    saved = draft.status.checkpoint != draft.job.status.checkpoint
    if rate == stored.rate and not (saved or ended):
        return
    slowing = rate is not None and stored.rate and rate <= stored.rate
    figures = stored.at(_work_stopped_at(draft, stored.time) if slowing else draft.now)
    figures.rate = rate
    if ended and not saved and _loses_unsaved_work(draft):
        lost = min(figures.unsaved_seconds, figures.productive_seconds)
        figures.productive_seconds = round(figures.productive_seconds - lost, 3)
        figures.lost_seconds = round(figures.lost_seconds + lost, 3)
    if saved or ended:
        figures.unsaved_seconds = 0
    draft.status.goodput = figures
    _note_recovery(draft, figures)


def _rate(draft: Draft, stored: Goodput) -> float | None:
    controller = draft.controller
    if controller.ending or controller.suspending:
        return None
    if controller.phase not in (Phase.TRAINING, Phase.DRAINING):
        return None if stored.rate is None else 0  # the first wait for pods is the cluster's
    if not (controller.replicas and controller.replicas.repairs):
        return 1
    groups = controller.pods.count // controller.replicas.pods_per_group
    return round(1 - len(controller.replicas.repairs) / groups, 6)


def _work_stopped_at(draft: Draft, earliest: datetime.datetime) -> datetime.datetime:
    """Earlier than now after a hang, or if no operator was there to hear of a failure."""
    if draft.controller.hung:
        return max(earliest, hangs.quiet_since(draft, draft.members) or draft.now)
    # These are by the pods' clocks, so one that cannot be true is passed over.
    times = [member.failure.time for member in draft.members if member.failure]
    credible = [t for t in times if earliest.timestamp() - 1e-3 <= t <= draft.now.timestamp()]
    return datetime.datetime.fromtimestamp(min(credible), datetime.UTC) if credible else draft.now


def _loses_unsaved_work(draft: Draft) -> bool:
    """A program that never reports may keep checkpoints of its own, of which we see nothing."""
    reports = bool(draft.status.reports or draft.status.checkpoint)
    return reports and draft.controller.ending is not State.FINISHED


def _note_recovery(draft: Draft, figures: Goodput) -> None:
    recovery = draft.status.recovery or Recovery()
    if recovery.since is None:
        if figures.rate is not None and figures.rate < 1 and draft.status.state in _FAULT_STATES:
            draft.status.recovery = recovery.model_copy(update={"since": figures.time})
    elif figures.rate is None:  # it was suspended or has ended, so it never recovered
        given_up = recovery.model_copy(update={"since": None})
        draft.status.recovery = given_up if recovery.count else None
    elif figures.rate == 1:
        lasted = round(max((draft.now - recovery.since).total_seconds(), 0), 3)
        total = round(recovery.total_seconds + lasted, 3)
        draft.status.recovery = Recovery(
            count=recovery.count + 1, total_seconds=total, last_seconds=lasted
        )
