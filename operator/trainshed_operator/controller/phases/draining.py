"""A drain: the workers have notice, and end the attempt themselves so that no step is lost."""

import datetime
from collections.abc import Iterator

from trainshed_operator.api.drain import Drain, DrainMethod, DrainReason
from trainshed_operator.api.status import Phase, State
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import hangs
from trainshed_operator.controller.phases import stopping
from trainshed_operator.controller.run import files
from trainshed_operator.controller.scaling import moves, resizing, spares

# It counts a pod's grace period from the deletion, a little before we begin the drain.
_KUBELETS_HEAD_START = datetime.timedelta(seconds=2)

_METHODS: dict[str | None, DrainMethod] = {
    "checkpoint": DrainMethod.CHECKPOINT,
    "step": DrainMethod.STEP,
    "both": DrainMethod.SIGNAL_AND_CHECKPOINT,
    "notice": DrainMethod.NOTICE,
    "signal": DrainMethod.SIGNAL,
}
_AT_A_CHECKPOINT = (DrainMethod.CHECKPOINT, DrainMethod.STEP, DrainMethod.SIGNAL_AND_CHECKPOINT)
_REMEDY = "the wait has no limit unless you set runConfig.failureConfig.drainTimeoutS"


def begin(draft: Draft, reason: DrainReason) -> None:
    draft.controller.announced = True
    draft.enter(Phase.DRAINING)
    _publish(draft, reason)


def proceed(draft: Draft) -> None:
    """A pod that is gone does not end the drain: the others may still be saving their work."""
    # Release 0.1.0 stored no reason.
    stored = draft.status.drain.reason if draft.status.drain else DrainReason.PREEMPTION
    drain = _publish(draft, _reason(draft) or stored)
    busy = any(member.working and not member.saving for member in draft.members)
    busy = busy or _may_train_unheard(draft, drain)
    failed = any(m.failure and not m.failure.collateral for m in draft.members)
    if busy and not failed and not _is_overdue(draft, drain):
        _wait(draft, drain)
        return
    cut_short = busy or any(member.failure for member in draft.members)
    deadlines = filter(None, [_deadline(draft, drain.method), *ends_of_pods(draft)])
    is_late = any(draft.now >= deadline - _KUBELETS_HEAD_START for deadline in deadlines)
    draft.controller.overran = cut_short and is_late and not failed
    draft.enter(Phase.STOPPING)


def is_being_withdrawn(draft: Draft) -> bool:
    """Whether nothing asks for the drain any more, and the program may know nothing of it yet."""
    drain = draft.status.drain
    unaware = drain is not None and drain.method is DrainMethod.CHECKPOINT
    return unaware and not (_reason(draft) or any(member.broken for member in draft.members))


def is_withdrawn(draft: Draft) -> bool:
    """Rank 0's agent decides, since a checkpoint may be ending the drain at this moment."""
    answers = (m.state and m.state.continued for m in draft.members if m.working)
    return is_being_withdrawn(draft) and set(answers) == {draft.job.generation}


def notice_deadline(draft: Draft) -> datetime.datetime:
    """The one that the workers are given. A wait for their checkpoint may outlast it."""
    timeout = datetime.timedelta(seconds=draft.spec.drain_timeout_s)
    return (draft.controller.since or draft.now) + timeout


def ends_of_pods(draft: Draft) -> Iterator[datetime.datetime]:
    """When the pods that are taken away are killed, however long the job would wait."""
    for member in (each for each in draft.members if each.broken and not each.drained):
        if member.pod and member.pod.deleted_by and member.loss:
            yield member.pod.deleted_by
        if member.taken and (notice := draft.observation.notices.get(member.node or "")):
            began = notice.given_at or draft.controller.pressed_since or draft.now
            yield began + datetime.timedelta(seconds=notice.seconds)


def time_after_sigterm_s(draft: Draft, member: Member) -> int:
    """What its agent counts on. It cannot tell a spot node's end from any other SIGTERM."""
    notice, timeout_s = draft.observation.notices.get(member.node or ""), draft.spec.drain_timeout_s
    return min(timeout_s, notice.seconds) if notice else timeout_s


def _wait(draft: Draft, drain: Drain) -> None:
    if drain.method in _AT_A_CHECKPOINT and hangs.is_hung(draft, draft.members):
        stopping.stop_hung(draft)
    else:
        spares.tend(draft)  # so that replacements warm up meanwhile


def _may_train_unheard(draft: Draft, drain: Drain) -> bool:
    """A passing break in our own connections must not throw away the steps of a long wait."""
    if drain.method not in _AT_A_CHECKPOINT or any(member.broken for member in draft.members):
        return False
    timeout = datetime.timedelta(seconds=draft.spec.drain_timeout_s)
    needed = (m for m in draft.members if not (m.succeeded or m.awaiting_replacement))
    agents = (member.agent for member in needed if member.agent.problem)
    since = [agent.disconnected_at or draft.observation.watched_since for agent in agents]
    return bool(since) and not draft.reached(max(since) + timeout)


def _is_overdue(draft: Draft, drain: Drain) -> bool:
    if drain.method is None and not any(member.agent.state for member in draft.members):
        # A new operator has yet to hear whether the workers wait for a checkpoint.
        timeout = datetime.timedelta(seconds=draft.spec.drain_timeout_s)
        return draft.phase_lasted(timeout)
    deadline = _deadline(draft, drain.method)
    return deadline is not None and draft.reached(deadline)


def _reason(draft: Draft) -> DrainReason | None:
    """The most pressing one that holds now."""
    if _taken(draft) or draft.status.state is State.PREEMPTING:
        return DrainReason.PREEMPTION
    if draft.spec.suspend:
        return DrainReason.SUSPENSION
    if draft.status.state is State.RESIZING and resizing.is_still_wanted(draft):
        return DrainReason.RESIZE
    return DrainReason.MOVE if must_move(draft) else None


def must_move(draft: Draft) -> bool:
    return moves.is_due(draft) or (
        _lacks_a_group(draft) and draft.must_move_together(draft.members)
    )


def _lacks_a_group(draft: Draft) -> bool:
    return any(member.awaiting_replacement for member in draft.members)


def _taken(draft: Draft) -> Member | None:
    return next((m for m in draft.members if m.broken and m.taken), None)


def _publish(draft: Draft, reason: DrainReason) -> Drain:
    method = _method(draft)
    if method in (DrainMethod.NOTICE, DrainMethod.SIGNAL) or _is_damaged(draft):
        draft.controller.pressed_since = draft.controller.pressed_since or draft.now
    # Once a pod's end has passed, the others still have their time.
    ends = (end for end in ends_of_pods(draft) if not draft.reached(end))
    deadline = min(filter(None, [_deadline(draft, method), *ends]), default=None)
    drain = Drain(reason=reason, method=method, deadline=deadline)
    draft.status.drain, state = drain, draft.status.state
    message = _describe(draft, drain)
    if _taken(draft) and state is not State.PREEMPTING:
        draft.move(State.PREEMPTING, message)
    elif reason is DrainReason.RESIZE and state is State.RUNNING:
        draft.move(State.RESIZING, message)
    else:
        draft.say(message, Reason.DRAINING if state is State.RUNNING else str(state))
    return drain


def _method(draft: Draft) -> DrainMethod | None:
    """What was heard stays true while the agents cannot be, and while they take the drain back."""
    heard = {_METHODS.get(member.state.drain) for member in draft.members if member.state}
    heard.add(draft.status.drain.method if draft.status.drain else None)
    return next((method for method in reversed(DrainMethod) if method in heard), None)


def _is_damaged(draft: Draft) -> bool:
    """Whether the next checkpoint may never come. Replica groups need each other's votes for it."""
    if _lacks_a_group(draft) and hangs.describe_silence(draft):
        return True  # they may lack a quorum, and no group is replaced during a drain
    ended_counts = draft.controller.replicas is not None
    broken = (member for member in draft.members if member.broken)
    return any(m.loss or m.failure or m.terminating or ended_counts for m in broken)


def _deadline(draft: Draft, method: DrainMethod | None) -> datetime.datetime | None:
    spec, controller = draft.spec, draft.controller
    if method is None or spec.run_config.failure_config.drain_timeout_s is not None:
        return notice_deadline(draft)
    deadlines = []
    if controller.pressed_since:
        timeout = datetime.timedelta(seconds=spec.drain_timeout_s)
        deadlines.append(controller.pressed_since + timeout)
    if spec.suspend and spec.active_deadline_seconds and controller.active_since:
        # It does not fail a job that is being suspended, but still limits what the job costs.
        end = controller.active_since + datetime.timedelta(seconds=spec.active_deadline_seconds)
        deadlines.append(max(end, notice_deadline(draft)))
    return min(deadlines, default=None)


def _describe(draft: Draft, drain: Drain) -> str:
    aim = _describe_aim(draft, drain.reason)
    until = drain.deadline and f"{drain.deadline:%H:%M:%S} UTC"
    if drain.method is None:
        return f"{aim}: the workers have until {until} to answer"
    if drain.method is DrainMethod.SIGNAL:
        return f"{aim}: the workers were sent SIGTERM, and have until {until} to exit"
    if drain.method is DrainMethod.NOTICE:
        return f"{aim}: get_preemption_info() tells the workers, which have until {until} to exit"
    if drain.method is DrainMethod.STEP:
        text = f"{aim} once the next step is saved" + (f", or at {until}" if until else "")
        if not (silence := hangs.describe_silence(draft)):
            return text
        return f"{text}, but {silence}" + ("" if until else f"; {_REMEDY}")
    text = f"{aim} at the next checkpoint" + (f", or at {until} without one" if until else "")
    if drain.method is DrainMethod.SIGNAL_AND_CHECKPOINT:
        text += "; the program handles SIGTERM, and was sent it"
    if obstacle := _describe_obstacle(draft):
        text += f", but {obstacle}"
    return text if until else f"{text}; {_REMEDY}"


def _describe_obstacle(draft: Draft) -> str | None:
    """Why the next checkpoint may be long in coming."""
    if obstacle := files.describe_held_workers(draft) or hangs.describe_silence(draft):
        return obstacle
    if draft.status.checkpoint is None:
        return "the program has yet to save one through report(), and may never do so"
    return None


def _describe_aim(draft: Draft, reason: DrainReason) -> str:
    if member := _taken(draft):
        return f"{member.describe_taking()}; stopping"
    if reason is DrainReason.SUSPENSION and draft.spec.suspend:
        return "suspending"
    if reason is DrainReason.RESIZE and resizing.is_still_wanted(draft):
        return resizing.describe_change(draft)
    if reason is DrainReason.MOVE:
        return moves.describe(draft) or "moving to another node"
    return "stopping"
