"""How far a job has come, and how much of its time has gone into steps that it keeps.

The status holds the figures at one moment and the rate since. They are brought up to date only when
there are new steps or that rate changes, so a job at rest causes no write.
"""

import datetime

from trainshed_operator.api.ledger import Ledger
from trainshed_operator.api.record import Goodput, Progress
from trainshed_operator.api.status import TERMINAL_STATES, State
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.run import files, progress, steps
from trainshed_operator.controller.run.steps import Told
from trainshed_operator.controller.status import booking, recovery, time_use

_LONGEST_ESTIMATE_S = 1e9


def note(draft: Draft) -> None:
    status, controller = draft.status, draft.controller
    if draft.job.status.state in TERMINAL_STATES:
        return
    stored = controller.ledger or Ledger()
    # The first release's figures have no ledger. They counted start-up as work, and are dropped.
    before = (stored.unseen or status.goodput) if controller.ledger else None
    was_ticking = before is not None and before.rate is not None
    share = recovery.share_at_work(controller)
    # The first wait for pods is the cluster's, and so is the one after a suspension.
    is_ticking = (was_ticking or share > 0) and not (controller.ending or controller.suspending)
    told = steps.latest(draft) if was_ticking or is_ticking else None

    groups = controller.replicas
    booked = booking.book(stored, told, groups.first_attempt if groups else None)
    rate = round(_flow(told) * share, 3) if is_ticking else None
    figures = before
    if booked.ledger != stored or rate != (before.rate if before else None) or _new_wait(draft):
        figures = _add(draft, before or Goodput(time=draft.now), booked, rate)
    is_seen = figures is not None and bool(figures.productive_seconds or figures.lost_seconds)
    is_seen = is_seen and not booked.ledger.hidden
    ledger = booked.ledger.model_copy(update={"unseen": None if is_seen else figures})
    recovered, ledger.fault = recovery.follow(draft, ledger, told, is_ticking=is_ticking)
    if recovered and not controller.ledger:
        recovered.last_seconds = None
    use, ledger.save_seconds = time_use.follow(draft, ledger, told, recovered)

    # If nothing has been seen up to a suspension, the clock starts anew: the agent may be new too.
    kept = ledger if is_ticking or ledger.loops else None
    shown = figures if is_seen else None
    how_far = _progress(draft, ledger, told, is_at_work=is_ticking and share > 0)
    if recovered != status.recovery:
        status.recovery = recovered
    new = kept, shown, how_far, use
    changed = new != (controller.ledger, status.goodput, status.progress, status.time_use)
    rides_along = not told and status != draft.job.status
    if changed and (rides_along or ledger.fault != stored.fault or progress.may_write(draft)):
        controller.ledger, status.goodput, status.progress, status.time_use = new


def _flow(told: Told | None) -> float:
    """The share of the time that goes into steps, while they keep coming."""
    if not (told and told.is_heard and told.steps.period_s) or told.steps.resting:
        return 0
    return min(told.steps.step_s / told.steps.period_s, 1)


def _new_wait(draft: Draft) -> float:
    """The wait for slow ranks that has been found in this step."""
    before, after = draft.job.status.controller.slow_wait, draft.controller.slow_wait
    return (after.seconds if after else 0) - (before.seconds if before else 0)


def _add(draft: Draft, before: Goodput, booked: booking.Booking, rate: float | None) -> Goodput:
    # While steps keep coming, the figures are those at the last one that we have heard of.
    figures = before.at((rate and booked.ledger.stepped_at) or draft.now)
    # Replica groups that are away take no part in the others' steps.
    share = recovery.share_at_work(draft.job.status.controller) or 1
    lost = min(booked.repeated_s, before.productive_seconds)
    productive = before.productive_seconds - lost + booked.gained_s * share
    productive = max(min(productive, figures.elapsed_seconds - before.lost_seconds - lost), 0)
    unsaved = min(booking.unsaved_seconds(booked.ledger), productive)
    if draft.controller.ending in (State.ERRORED, State.ABORTED):
        productive, lost = productive - unsaved, lost + unsaved
    # Steps that are lost take their share of the wait along.
    kept_share = productive / (productive + lost) if lost else 1
    waiting = min((before.waiting_seconds + _new_wait(draft)) * kept_share, productive)
    return Goodput(
        productive_seconds=round(productive, 3),
        elapsed_seconds=figures.elapsed_seconds,
        lost_seconds=round(before.lost_seconds + lost, 3),
        unsaved_seconds=0 if draft.controller.ending else round(unsaved, 3),
        waiting_seconds=round(waiting, 3),
        time=figures.time,
        rate=rate,
    )


def _progress(
    draft: Draft, ledger: Ledger, told: Told | None, *, is_at_work: bool
) -> Progress | None:
    if not ledger.loops or ledger.by_reports or ledger.hidden:
        return None
    stored, step = draft.status.progress or Progress(), ledger.loops[-1].step
    total = told.steps.total if told else stored.total_steps
    end = stored.estimated_end_time if is_at_work else None
    if told and (step, total) != (stored.step, stored.total_steps):
        left_s = ((total or 0) - step) * told.steps.period_s
        end = None
        if is_at_work and 0 < left_s < _LONGEST_ESTIMATE_S:
            end = (told.last_at + datetime.timedelta(seconds=left_s)).replace(microsecond=0)
    saved, durable = files.checkpoint_steps(draft)
    return Progress(
        step=step, total_steps=total, estimated_end_time=end, saved_step=saved, durable_step=durable
    )
