"""Which stage each moment of a job belongs to, and how much of its training has gone into saves.

Workers that run are in NoStepsSeen until their first step shows that they were starting up.
"""

import datetime

from trainshed_operator.api.ledger import Fault, Ledger
from trainshed_operator.api.record import Recovery
from trainshed_operator.api.status import Phase, State
from trainshed_operator.api.time_use import TimeStage, TimeUse
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.run.steps import Told
from trainshed_operator.controller.status import recovery

_STEPS_TO_TIME = 5  # after so many, the first step is taken to have been like them


def follow(
    draft: Draft, ledger: Ledger, told: Told | None, recovered: Recovery | None
) -> tuple[TimeUse | None, float]:
    """The record, and how much of this attempt's saves is in it. `ledger` is the new one."""
    stored, use = draft.controller.ledger or Ledger(), draft.status.time_use or _open(draft)
    if not draft.status.time_use and (draft.status, ledger) == (draft.job.status, stored):
        return None, ledger.save_seconds  # a job at rest has no write for an upgrade either

    booked_attempt = stored.loops[-1].attempt if stored.loops else None
    is_new_attempt = told is not None and told.attempt != booked_attempt
    booked_s = 0 if is_new_attempt else stored.save_seconds
    saves_s = _saves_seconds(draft, told, ledger.fault or stored.fault) if told else None
    # A replica group that speaks from now on has saved while another's saves were booked.
    if saves_s is not None and not (is_new_attempt and use.stage is TimeStage.TRAINING):
        total_s = round(max(use.save_seconds + saves_s - booked_s, 0), 3)
        use = use.model_copy(update={"save_seconds": total_s})
    if told and ledger.count and (is_new_attempt or not stored.count):
        use = _begin_training(use, told.first_at, stored.fault)

    share = recovery.share_at_work(draft.controller)
    stage = _stage(draft, ledger, share, recovered)
    away = round(1 - share, 3) if stage is TimeStage.TRAINING and share < 1 else None
    if ledger.count >= _STEPS_TO_TIME or stage is not TimeStage.TRAINING:
        use = _move_first_step(use, ledger.seconds / max(ledger.count, 1))
    if (stage, away) != (use.stage, use.away):
        # The workers that stop for a suspension are taken for a fault until they are gone.
        fault = ledger.fault if ledger.fault != stored.fault and not draft.spec.suspend else None
        use = _enter(use, stage, fault.time if fault else draft.now, away)
    return use, booked_s if saves_s is None else saves_s


def _open(draft: Draft) -> TimeUse:
    created = draft.job.created and datetime.datetime.fromisoformat(draft.job.created)
    stage = TimeStage.UNRECORDED if draft.job.status.state else TimeStage.QUEUEING
    return TimeUse(stage=stage, since=min(created or draft.now, draft.now))


def _stage(draft: Draft, ledger: Ledger, share: float, recovered: Recovery | None) -> TimeStage:
    controller, groups = draft.controller, draft.controller.replicas
    if draft.status.state is State.SUSPENDED:
        return TimeStage.SUSPENDED
    if controller.ending or controller.suspending or (draft.spec.suspend and not share):
        return TimeStage.SHUTDOWN
    attempt = groups.first_attempt if groups else draft.status.attempt
    if share and ledger.count and ledger.loops[-1].attempt >= attempt:
        return TimeStage.TRAINING
    if recovered and recovered.since:
        return TimeStage.RECOVERY
    if share:
        return TimeStage.NO_STEPS_SEEN
    if controller.phase in (Phase.DOWN, Phase.SELECTING, Phase.PLACING):
        has_nodes = draft.members and all(member.node for member in draft.members)
        return TimeStage.START_UP if has_nodes else TimeStage.QUEUEING
    return TimeStage.START_UP


def _enter(
    use: TimeUse, stage: TimeStage, moment: datetime.datetime, away: float | None = None
) -> TimeUse:
    seconds = {name: round(total, 3) for name, total in use.stages(moment).items() if total}
    update = {"stage": stage, "since": max(moment, use.since), "seconds": seconds, "away": away}
    return use.model_copy(update=update)


def _begin_training(use: TimeUse, first_at: datetime.datetime, fault: Fault | None) -> TimeUse:
    """At the end of an attempt's first step, which may be heard of after the attempt."""
    if use.stage in (TimeStage.NO_STEPS_SEEN, TimeStage.START_UP):
        use = use.model_copy(update={"stage": TimeStage.RECOVERY if fault else TimeStage.START_UP})
    elif use.stage is not TimeStage.RECOVERY or first_at < use.since:
        return use
    return _enter(use, TimeStage.TRAINING, first_at).model_copy(update={"first_step_in": use.stage})


def _move_first_step(use: TimeUse, step_s: float) -> TimeUse:
    if not (source := use.first_step_in):
        return use
    moved_s, seconds = min(step_s, use.seconds.get(source, 0)), dict(use.seconds)
    for stage, change_s in ((source, -moved_s), (TimeStage.TRAINING, moved_s)):
        seconds[stage.value] = round(seconds.get(stage, 0) + change_s, 3)
    return use.model_copy(update={"seconds": seconds, "first_step_in": None})


def _saves_seconds(draft: Draft, told: Told, fault: Fault | None) -> float | None:
    """A save that follows the fault, as in a drain or a rescue, is part of the recovery."""
    if not (saves := told.saves):
        return None
    late_s, is_at_work = 0.0, recovery.share_at_work(draft.controller) > 0
    if fault and fault.attempt >= told.attempt and not (is_at_work or draft.spec.suspend):
        late_s = min(max(saves.ended_at - fault.time.timestamp(), 0), saves.latest_s)
    return round(saves.seconds - late_s, 3)
