"""Watching the workers while they train."""

from trainshed_operator.api.drain import DrainReason
from trainshed_operator.api.status import Phase, State
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.failures import (
    clean_ups,
    hangs,
    secondary_failure,
    sidecars,
    stuck_pods,
)
from trainshed_operator.controller.failures.node_check import replacing
from trainshed_operator.controller.phases import draining, ending, repairs, stopping
from trainshed_operator.controller.run import files, pins, progress, resuming
from trainshed_operator.controller.scaling import (
    moves,
    obstacles,
    resizing,
    slow_nodes,
    spares,
    yielding,
)


def watch(draft: Draft) -> None:
    replacing.leave_once_started(draft)
    broken = [member for member in draft.members if member.broken]
    if all(member.succeeded for member in draft.members):
        ending.finish(draft)
    elif draft.controller.replicas and repairs.tend(draft):
        if draft.controller.phase is Phase.TRAINING:
            _report(draft)
    elif broken:
        _meet(draft, broken)
    elif clean_ups.are_blocked(draft.members):
        stopping.stop(draft, clean_ups.BLOCKED)
    elif draft.spec.suspend:
        draining.begin(draft, DrainReason.SUSPENSION)
    elif draining.must_move(draft):
        draining.begin(draft, DrainReason.MOVE)
    elif resizing.is_due(draft):
        resizing.note_start(draft)
        draining.begin(draft, DrainReason.RESIZE)
    elif hangs.is_hung(draft, draft.members):
        stopping.stop_hung(draft)
    elif stuck := stuck_pods.find_overdue(draft, _newcomers(draft)):
        _give_up(draft, stuck)
    else:
        yielding.mind_growth(draft)
        spares.tend(draft)
        _report(draft)


def watch_drain(draft: Draft) -> None:
    if clean_ups.are_blocked(draft.members):
        stopping.stop(draft, clean_ups.BLOCKED)  # no checkpoint is coming
        return
    if not draining.is_withdrawn(draft):
        draining.proceed(draft)
        return
    draft.controller.announced = False
    draft.enter(Phase.TRAINING)
    if draft.status.state is State.RESIZING:
        draft.move(State.RUNNING, f"{describe(draft)}: the resize is no longer needed")
    else:
        _report(draft)


def describe(draft: Draft) -> str:
    status = draft.status
    if preparation := pins.describe_preparation(draft):
        return f"starting {_describe_size(draft)}: {preparation}"
    parts = [f"training with {_describe_size(draft)}"]
    if status.attempt > 1:
        parts.append(f"attempt {status.attempt}")
    if resumed := resuming.describe(draft):
        parts.append(resumed)
    if avoided := [node.name for node in status.avoided_nodes or () if not node.leaving]:
        parts.append(f"avoiding {' and '.join(avoided[-3:])}")
    return ", ".join(parts)


def _describe_size(draft: Draft) -> str:
    workers, groups = count(draft.status.workers, "worker"), draft.controller.replicas
    if not (groups and groups.repairs):
        return f"{workers} in {count(len(draft.members), 'pod')}"
    pods = len(draft.members) - len(groups.repairs) * groups.pods_per_group
    too_few = draft.spec.scaling_config.max_workers and pods < draft.bounds.least
    live = pods * draft.workers_per_pod
    return f"{live} of {workers}" + (" (fewer than minWorkers)" if too_few else "")


def _report(draft: Draft) -> None:
    reported = progress.latest(draft)
    if repair := repairs.describe(draft):
        draft.say(f"{describe(draft)}, but {repair}", Reason.REPLACING_GROUP)
    elif unreachable := [m for m in draft.members if m.agent.problem and not m.succeeded]:
        # A broken stream alone is no loss: the workers train on without us.
        why = f"pod {unreachable[0].name} {obstacles.describe_unreachable(unreachable[0])}"
        draft.say(f"{describe(draft)}, but {why}", Reason.AGENT_UNREACHABLE)
    elif pins.describe_preparation(draft):
        draft.say(describe(draft), Reason.PREPARING)
    elif trouble := files.describe_trouble(draft):
        draft.say(f"{describe(draft)}, but {trouble}", Reason.WAITING_FOR_STORAGE)
    elif transfer := files.describe_transfer(draft):
        draft.say(f"{describe(draft)}; {transfer}", State.RUNNING)
    elif silence := hangs.describe_stall(draft):
        detail = f" ({reported.warning})" if reported and reported.warning else ""
        draft.say(f"{describe(draft)}, but {silence}{detail}", Reason.NO_PROGRESS)
    elif wait := files.describe_held_workers(draft):
        draft.say(f"{describe(draft)}, but {wait}", Reason.WAITING_FOR_STORAGE)
    elif reported and reported.warning:
        draft.say(f"{describe(draft)}, but {reported.warning}", Reason.WORKERS_WARN)
    elif conflict := draft.observation.pod_revision.conflict:
        draft.say(f"{describe(draft)}, but {conflict}", Reason.UNSUPPORTED)
    else:
        parts = [
            describe(draft),
            moves.describe(draft),
            slow_nodes.describe(draft),
            sidecars.describe_kept(draft),
            resizing.describe_wait(draft),
            files.describe_risk(draft),
        ]
        draft.say("; ".join(filter(None, parts)), State.RUNNING)


def _newcomers(draft: Draft) -> list[Member]:
    return [member for member in draft.members if member.awaiting_replacement] + draft.spares


def _give_up(draft: Draft, stuck: stuck_pods.Overdue) -> None:
    if stuck.member.awaiting_replacement:
        repairs.give_up(draft, stuck)
        return
    kept = [spare.id for spare in draft.spares if spare.id != stuck.member.id]
    draft.use(pod_set.with_spares(draft.controller.pods, kept, len(kept)))
    spares.rest(draft, stuck.cause.summary)


def _meet(draft: Draft, broken: list[Member]) -> None:
    if secondary_failure.awaits_primary(draft, broken):
        return
    if all(m.drained or (m.leaving and _has_grace(draft, m)) for m in broken):
        draining.begin(draft, DrainReason.PREEMPTION)
        return
    first = next((m for m in broken if not secondary_failure.is_only_fault(m)), broken[0])
    culprit = "a worker in pod" if first.failure and not first.loss else "pod"
    stopping.stop(draft, f"{culprit} {first.name} has failed")
    if taken := [member for member in broken if member.taken]:
        draft.move(State.PREEMPTING, taken[0].describe_taking())


def _has_grace(draft: Draft, member: Member) -> bool:
    """A forced deletion shows for a moment as one whose time is already up."""
    return not (member.pod and member.pod.deleted_by and member.pod.deleted_by <= draft.now)
