"""How long a job takes from a fault to its next training step."""

import datetime

from trainshed_operator.api.ledger import Fault, Ledger
from trainshed_operator.api.record import Recovery
from trainshed_operator.api.status import ControllerStatus, Phase, State
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import clean_ups, hangs
from trainshed_operator.controller.run.steps import Told

# Workers that stop in Resizing were asked to, and in Scheduling they have yet to start.
_FAULT_STATES = (State.RUNNING, State.PREEMPTING, State.RESTARTING)
# A last step that is older than this says nothing of when a node fell silent.
_LONGEST_DETECTION = datetime.timedelta(minutes=2)


def share_at_work(controller: ControllerStatus) -> float:
    if controller.phase not in (Phase.TRAINING, Phase.DRAINING):
        return 0
    if not (controller.replicas and controller.replicas.repairs):
        return 1
    groups = controller.pods.count // controller.replicas.pods_per_group
    return 1 - len(controller.replicas.repairs) / max(groups, len(controller.replicas.repairs))


def follow(
    draft: Draft, ledger: Ledger, told: Told | None, *, is_ticking: bool
) -> tuple[Recovery | None, Fault | None]:
    recovery, fault = draft.status.recovery or Recovery(), ledger.fault
    count, total, last = recovery.count, recovery.total_seconds, recovery.last_seconds
    since, is_seen = recovery.since, not (ledger.unseen or ledger.hidden)
    if fault and (end := _end(draft, fault, told)):
        # A lone report may as well come at the program's end.
        if is_seen or not (ledger.hidden or ledger.by_reports):
            last = round(max((end - fault.time).total_seconds(), 0), 3)
            count, total = count + 1, round(total + last, 3)
        since = fault = None
    if not is_ticking:  # it is suspended or has ended, so it never recovers
        since = fault = None
    elif share_at_work(draft.controller) == 1:
        if not is_seen or ledger.by_reports:  # it may be training, for all that we know
            since = None
    elif since is None and draft.status.state in _FAULT_STATES:
        fault = Fault(time=_fault_time(draft, ledger), attempt=draft.status.attempt)
        since = fault.time
    if not (count or since):
        return None, fault
    return Recovery(count=count, total_seconds=total, last_seconds=last, since=since), fault


def _end(draft: Draft, fault: Fault, told: Told | None) -> datetime.datetime | None:
    groups = draft.controller.replicas
    if groups and groups.first_attempt <= fault.attempt:  # the other groups have trained on
        is_whole = share_at_work(draft.controller) == 1
        return (groups.rejoined_at or draft.now) if is_whole else None
    return told.first_at if told and told.steps.count and told.attempt > fault.attempt else None


def _fault_time(draft: Draft, ledger: Ledger) -> datetime.datetime:
    """Earlier than now after a hang, a drain or a silence, or if no operator was there to hear."""
    before, groups = draft.job.status.controller, draft.controller.replicas
    earliest = (groups and groups.rejoined_at) or before.launched_at or draft.now
    stepped_at = ledger.stepped_at if ledger.stepped_at and not ledger.by_reports else None
    if draft.controller.hung or clean_ups.are_blocked(draft.members):
        quiet_since = hangs.quiet_since(draft, draft.members) or draft.now
        return max(earliest, quiet_since, stepped_at or earliest)  # no step counts twice
    if stepped_at and before.phase is Phase.DRAINING:
        return max(stepped_at, before.since or earliest)
    is_silent = any(
        m.loss.reason == Reason.NODE_LOST if m.loss else m.agent.problem and not m.agent.absent
        for m in draft.members
    )
    if is_silent and stepped_at and stepped_at >= max(earliest, draft.now - _LONGEST_DETECTION):
        return stepped_at
    # These are by the pods' clocks, so one that cannot be true is passed over.
    times = [m.failure.time + m.agent.clock_lag_s for m in draft.members if m.failure]
    credible = [t for t in times if earliest.timestamp() - 1e-3 <= t <= draft.now.timestamp()]
    return datetime.datetime.fromtimestamp(min(credible), datetime.UTC) if credible else draft.now
