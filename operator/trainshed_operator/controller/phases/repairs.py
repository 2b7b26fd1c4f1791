"""Replacing the replica groups that fail, while the others train on.

The job stays Running. Each failed group goes through the phases of a `Repair` by itself, one
transition in a step. Once no group is left to heal from, the rules for a whole job take over.
"""

import datetime

from trainshed.protocol import redaction
from trainshed_operator.api.replicas import Outage, Repair, RepairPhase
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Stage
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import (
    clean_ups,
    crash_loop,
    failed_starts,
    failure_policy,
    hangs,
    node_exclusion,
    root_cause,
    secondary_failure,
    stuck_pods,
)
from trainshed_operator.controller.failures.root_cause import Cause
from trainshed_operator.controller.phases import checking, ending, stopping, waiting
from trainshed_operator.controller.run import replicas
from trainshed_operator.controller.run.replicas import Groups
from trainshed_operator.controller.scaling import external_queue, yielding

# Pods that are evicted together are heard of one by one. If that turns out to be all of them, no
# group may have been stopped: they need each other to reach a checkpoint.
NOTICE_TIME = datetime.timedelta(seconds=1)
OUTAGE_TIME = datetime.timedelta(seconds=5)
# A new group whose peers have finished may still get to the end alone, from the checkpoint.
LONE_START_TIME = datetime.timedelta(seconds=30)
MAX_SETBACK_CHARACTERS = 256

_BEING_STOPPED = (RepairPhase.LEAVING, RepairPhase.STOPPING)


def tend(draft: Draft) -> bool:
    """Move the repairs on. False if the step is left to the rules for a whole job."""
    found = replicas.groups(draft)
    _note_healed(draft, found)
    _close_outage(draft)
    alive = replicas.survivors(draft, found)
    if not alive:
        return _meet_the_end(draft, found)
    replicas.keep_lighthouse(draft, alive)
    busy = any(not member.agent.quiet_since for members in alive.values() for member in members)
    for index, members in found.items():
        _notice_failure(draft, index, members, others_are_busy=busy)
    moved = any(_advance(draft, int(key), found[int(key)]) for key in replicas.of(draft).repairs)
    # A drain of the whole job has to wait until the failures so far are judged.
    return moved or any(r.phase in _BEING_STOPPED for r in replicas.of(draft).repairs.values())


def describe(draft: Draft) -> str | None:
    """The first group that is not training, and why."""
    if not draft.controller.replicas or not draft.controller.replicas.repairs:
        return None
    key, repair = next(iter(draft.controller.replicas.repairs.items()))
    others = len(draft.controller.replicas.repairs) - 1
    subject = f"replica group {key}" + (f" (with {others} more)" if others else "")
    if repair.phase is RepairPhase.HEALING:
        return f"{subject} is catching up with the others"
    why = repair.setback
    if repair.phase is RepairPhase.PLACING:
        for member in reversed(replicas.groups(draft).get(int(key), [])):
            if member.pod and (obstacle := member.pod.obstacle or member.agent.problem):
                why = f"pod {member.name} is not ready ({obstacle})"
    return f"{subject} is being replaced" + (f": {why}" if why else "")


def give_up(draft: Draft, stuck: stuck_pods.Overdue) -> None:
    """A new pod of a group cannot start."""
    index = stuck.member.replica_group
    assert index is not None
    members, repair = replicas.groups(draft)[index], replicas.of(draft).repairs[str(index)]
    if stuck.only_moves:
        draft.replace_pods([member for member in members if draft.excludes(member.node)])
    elif ending.survives(draft, stuck.cause):
        _release(draft, members)
        _hold_back(draft, index, stuck.cause.summary, repair.setbacks + 1)


def _note_healed(draft: Draft, found: Groups) -> None:
    for key, repair in replicas.of(draft).repairs.items():
        members = found[int(key)]
        back = any(member.state and member.state.in_step for member in members)
        if repair.phase is RepairPhase.HEALING and (back or _succeeded(members)):
            _set(draft, int(key), None)
            replicas.update(draft, rejoined_at=draft.now)


def _close_outage(draft: Draft) -> None:
    stored = replicas.of(draft)
    if not stored.outage or any(r.phase in _BEING_STOPPED for r in stored.repairs.values()):
        return
    if not stored.repairs or draft.reached(stored.outage.until):
        replicas.update(draft, outage=None)


def _meet_the_end(draft: Draft, found: Groups) -> bool:
    """No group is training any more: they have failed or are finishing."""
    stored = replicas.of(draft)
    if not stored.repairs or any(member.broken for member in draft.members):
        if any(m.broken for i, ms in found.items() if _is_healing(draft, i) for m in ms):
            replicas.update(draft, outage=None)
        return False
    unjudged = any(repair.phase in _BEING_STOPPED for repair in stored.repairs.values())
    if not all(_succeeded(ms) for index, ms in found.items() if not stored.phase_of(index)):
        return False
    if not unjudged and _result_is_safe(draft, found):
        ending.finish(draft)
        return True
    healing = all(repair.phase is RepairPhase.HEALING for repair in stored.repairs.values())
    if healing and not all(draft.lasted(r.since, LONE_START_TIME) for r in stored.repairs.values()):
        return False
    draft.controller.announced = not unjudged  # their failures have been counted
    stopping.stop(draft, "no replica group is left to heal from")
    return True


def _result_is_safe(draft: Draft, found: Groups) -> bool:
    """Whether those that save the result have finished: rank 0, and the committer."""
    committer = replicas.committer(draft.members)
    committed = not draft.job.storage_path or bool(committer and committer.succeeded)
    return _succeeded(found[0]) and committed


def _notice_failure(
    draft: Draft, index: int, members: list[Member], *, others_are_busy: bool
) -> None:
    repair = replicas.of(draft).repairs.get(str(index))
    if repair and repair.phase is not RepairPhase.HEALING:
        return
    broken = [member for member in members if member.broken or member.uncreated]
    unheard = any(member.state is None for member in members)
    hung = False
    if broken:
        if secondary_failure.awaits_primary(draft, broken):
            return
    elif not clean_ups.are_blocked(members) and not (
        repair and unheard and draft.lasted(repair.since, waiting.LAUNCH_TIMEOUT)
    ):
        # While the others wait for it too, there is no telling which group is the cause.
        hung = others_are_busy and hangs.is_hung(draft, members)
        if not hung:
            return
    announced = bool(broken) and all(member.leaving for member in broken)
    phase = RepairPhase.LEAVING if announced else RepairPhase.STOPPING
    setbacks = repair.setbacks + 1 if repair else 0
    _set(draft, index, Repair(phase=phase, since=draft.now, hung=hung, setbacks=setbacks))
    if repair:  # a replacement's failure is its own
        replicas.update(draft, outage=None)


def _advance(draft: Draft, index: int, members: list[Member]) -> bool:
    repair = replicas.of(draft).repairs[str(index)]
    if repair.phase is RepairPhase.LEAVING and draft.reached(repair.since + NOTICE_TIME):
        _enter(draft, index, RepairPhase.STOPPING)
        return True
    if repair.phase is RepairPhase.STOPPING:
        return _judge(draft, index, members, repair)
    if repair.phase is RepairPhase.STOPPED:
        _replace_unfit_pods(draft, members)
        _enter(draft, index, RepairPhase.PLACING)
        return True
    return repair.phase is RepairPhase.PLACING and _place(draft, index, members, repair)


def _judge(draft: Draft, index: int, members: list[Member], repair: Repair) -> bool:
    if stopping.awaits_answers(draft, members, repair.since):
        return False
    cause = _cause(draft, index, members, repair)
    if _follows_another(draft, members) or stopping.awaits_kubelet(
        draft, members, cause, repair.since
    ):
        return False
    is_new = not ending.is_counted(draft, cause)
    if not ending.survives(draft, cause):
        return True
    if is_new:
        assert cause.budget
        assert draft.status.last_failure
        draft.status.last_failure.attempt = replicas.of(draft).attempt_of(index)
        replicas.update(draft, outage=Outage(budget=cause.budget, until=draft.now + OUTAGE_TIME))
    crash_loop.note_in_group(draft, cause, index, repair.setbacks + 1)
    _enter(draft, index, RepairPhase.STOPPED)
    _hold_back(draft, index, cause.summary, repair.setbacks)
    _fire(draft, index, Hook.BEFORE_REPLICA_GROUP_SHUTDOWN)
    return True


def _follows_another(draft: Draft, members: list[Member]) -> bool:
    """The first group to be judged decides for its outage, so with exit codes the order matters."""
    if not draft.spec.pod_failure_policy:
        return False
    found = replicas.groups(draft)
    repairs = replicas.of(draft).repairs.items()
    stopped = [m for key, r in repairs if r.phase is RepairPhase.STOPPING for m in found[int(key)]]
    first = root_cause.find(stopped, draft.workers_per_pod, announced=True)
    return first is not None and all(member.name != first.pod for member in members)


def _cause(draft: Draft, index: int, members: list[Member], repair: Repair) -> Cause:
    if found := root_cause.find(members, draft.workers_per_pod, announced=False):
        return found
    if repair.hung:
        summary = f"replica group {index} made no progress within hangTimeoutS"
        return Cause(Budget.WORKER, Reason.HANG, summary)
    return Cause(Budget.PREEMPTION, Reason.INTERRUPTED, f"replica group {index} was interrupted")


def _replace_unfit_pods(draft: Draft, members: list[Member]) -> None:
    for member in members:
        node_exclusion.exclude_if_at_fault(draft, member)
    draft.replace_pods([m for m in members if not m.ready or draft.excludes(m.node)])


def _place(draft: Draft, index: int, members: list[Member], repair: Repair) -> bool:
    """A group that holds no room waits without limit: the others train meanwhile."""
    refusal = draft.observation.refusal
    if lost := [member for member in members if member.loss]:
        assert lost[0].loss
        cause = root_cause.of_failed_start(lost[0], lost[0].loss)
        if lost[0].loss.is_preemption or ending.survives(draft, cause):
            _replace_unfit_pods(draft, lost)
            _hold_back(draft, index, cause.summary, repair.setbacks + 1)
        return True
    if not draft.reached(repair.not_before):
        return False
    if refusal and any(member.uncreated for member in members):
        _hold_back(draft, index, f"its pods are refused: {refusal.message}", repair.setbacks + 1)
        return False  # the same refusal may be other groups' too
    if checking.is_under_way(draft, members):
        checking.proceed(draft, members)
        return draft.controller.pods != draft.job.status.controller.pods
    if all(member.ready for member in members):
        if checking.holds_start(draft, members):
            return False
        checking.note_launch(draft, members)
        _launch(draft, index)
        return True
    if _assign_spares(draft, members) or _release_if_partial(draft, index, members, repair):
        return True
    # Other groups' pods were made with the same rule, and nothing would tell them later.
    awaiting_replacement = [member for member in draft.members if member.awaiting_replacement]
    repairs = replicas.of(draft).repairs.values()
    since = min(each.since for each in repairs if each.phase is RepairPhase.PLACING)
    return node_exclusion.relax(draft, awaiting_replacement, since)


def _assign_spares(draft: Draft, members: list[Member]) -> bool:
    """Only if that makes the group whole: a spare is of more use to a group that can start."""
    slots = [member.slot for member in members if member.slot is not None and not member.node]
    spares = [spare.id for spare in draft.sound_spares() if spare.ready]
    if not 0 < len(slots) <= len(spares):
        return False
    draft.use(pod_set.replace(draft.controller.pods, slots, spares))
    return True


def _release_if_partial(draft: Draft, index: int, members: list[Member], repair: Repair) -> bool:
    """The pods that wait go too, or they would take the room that the others leave."""
    pods = [member.pod for member in members if member.pod]
    unplaced = (pod for pod in pods if pod.stage is Stage.UNSCHEDULED)
    stuck = any(not external_queue.holds(draft, pod) for pod in unplaced)
    since = (repair.partial_since or draft.now) if stuck and any(p.node for p in pods) else None
    if since is None or not draft.reached(since + draft.observation.start_timeout):
        _change(draft, index, partial_since=since)
        return False
    _release(draft, members)
    why, not_before = "only some of its pods found room in time", draft.now + yielding.YIELD_TIME
    _change(draft, index, partial_since=None, setback=why, not_before=not_before)
    return True


def _release(draft: Draft, members: list[Member]) -> None:
    slots = [m.slot for m in members if m.slot is not None and not draft.holds_files(m)]
    draft.use(pod_set.replace(draft.controller.pods, slots))


def _launch(draft: Draft, index: int) -> None:
    failed_starts.forget(draft)
    draft.status.attempt += 1
    attempts = replicas.of(draft).attempts | {str(index): draft.status.attempt}
    replicas.update(draft, attempts=attempts)
    _enter(draft, index, RepairPhase.HEALING)
    _fire(draft, index, Hook.BEFORE_INIT_REPLICA_CONTEXT, Hook.AFTER_REPLICA_GROUP_START)


def _hold_back(draft: Draft, index: int, why: str, setbacks: int) -> None:
    not_before = draft.now + failure_policy.backoff(setbacks) if setbacks else None
    why = redaction.without_credentials(why)[:MAX_SETBACK_CHARACTERS]
    _change(draft, index, setbacks=setbacks, setback=why, not_before=not_before)


def _is_healing(draft: Draft, index: int) -> bool:
    return replicas.of(draft).phase_of(index) is RepairPhase.HEALING


def _succeeded(members: list[Member]) -> bool:
    return all(member.succeeded for member in members)


def _fire(draft: Draft, index: int, *hooks: Hook) -> None:
    replicas.update(draft, hooked=index)
    draft.fire(*hooks)


def _enter(draft: Draft, index: int, phase: RepairPhase) -> None:
    _change(draft, index, phase=phase, since=draft.now)


def _change(draft: Draft, index: int, **changes: object) -> None:
    _set(draft, index, replicas.of(draft).repairs[str(index)].model_copy(update=changes))


def _set(draft: Draft, index: int, repair: Repair | None) -> None:
    repairs = replicas.of(draft).repairs | {str(index): repair}
    replicas.update(draft, repairs={key: kept for key, kept in repairs.items() if kept})
