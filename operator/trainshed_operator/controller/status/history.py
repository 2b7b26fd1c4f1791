"""The record of a job's attempts and restarts, read off the step that has just been taken.

No rule depends on it, and it changes only along with the phase or a replica group's repair, so it
costs no write of its own.
"""

from trainshed_operator.api.record import Attempt, RestartCause
from trainshed_operator.api.status import LIVE_PHASES, Budget, LastFailure, Phase, State
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import one_line
from trainshed_operator.controller.failures import root_cause

MAX_ATTEMPTS = 10
MAX_MESSAGE_CHARACTERS = 200

_WORKER_CAUSES: dict[str, RestartCause] = {
    "Exception": RestartCause.EXCEPTION,
    "ExitCode": RestartCause.EXIT_CODE,
    "Signal": RestartCause.SIGNAL,
    Reason.OOM_KILLED: RestartCause.OOM_KILLED,
    Reason.HANG: RestartCause.HANG,
    Reason.COLLECTIVE_TIMEOUT: RestartCause.HANG,
}
_PREEMPTION_CAUSES: dict[str, RestartCause] = {
    Reason.NODE_LOST: RestartCause.NODE_LOST,
    Reason.POD_UNREACHABLE: RestartCause.NETWORK,
    **dict.fromkeys(root_cause.LINK_LOST, RestartCause.NETWORK),
}


def note(draft: Draft) -> None:
    _add_up_blocks(draft)
    before = draft.job.status
    if _was_corrected(draft):
        _correct(draft)
    if before.controller.phase not in LIVE_PHASES:
        if draft.controller.phase is Phase.LAUNCHING:
            _open(draft)
        return
    if has_attempt_ended(draft):
        _close(draft, *_ending(draft))
    elif Hook.AFTER_REPLICA_GROUP_START in draft.hooks:
        _close(draft, *_replacement(draft))
        _open(draft)
    if cause := _restart_cause(draft):
        counts = before.restarts or {}
        draft.status.restarts = counts | {cause.value: counts.get(cause, 0) + 1}


def has_attempt_ended(draft: Draft) -> bool:
    """In this step, for all workers."""
    was_live = draft.job.status.controller.phase in LIVE_PHASES
    return was_live and draft.controller.phase not in LIVE_PHASES


def note_leap(draft: Draft, why: str) -> None:
    """The workers have turned out to be in a later attempt than the one on record."""
    _close(draft, "Restored", why.capitalize(), None)
    _open(draft)


def _open(draft: Draft) -> None:
    status = draft.status
    new = Attempt(attempt=status.attempt, workers=status.workers, start_time=draft.now)
    kept = [*(status.history or ()), new]
    # The first stays, because what went wrong first often explains the rest.
    status.history = kept[:1] + kept[1:][1 - MAX_ATTEMPTS :]


def _close(draft: Draft, reason: str, message: str | None, rank: int | None) -> None:
    assert draft.status.history
    *earlier, last = draft.status.history
    line = message and _first_line(message)
    end = {"end_time": max(draft.now, last.start_time), "message": line, "rank": rank}
    draft.status.history = [*earlier, last.model_copy(update=end | {"reason": str(reason)})]


def _ending(draft: Draft) -> tuple[str, str | None, int | None]:
    failure = _new_failure(draft)
    if not failure:
        if draft.controller.ending:
            return draft.controller.ending, None, None
        if draft.controller.suspending:
            return State.SUSPENDED, None, None
        if draft.status.state is State.RESIZING:
            return "Resized", None, None
        failure = draft.status.last_failure if _had_failed_groups(draft) else None
    return (failure.reason, failure.message, failure.rank) if failure else ("Drained", None, None)


def _replacement(draft: Draft) -> tuple[str, str | None, int | None]:
    """A replaced replica group takes the next attempt's number, while the others train on."""
    replicas, failure = draft.controller.replicas, draft.status.last_failure
    assert replicas
    index, size = replicas.hooked, replicas.pods_per_group * draft.workers_per_pod
    why = replicas.repairs[str(index)].setback
    message = f"Replica group {index} was replaced" + (f": {why}" if why else "")
    if failure and failure.rank is not None and failure.rank // size == index:
        return failure.reason, message, failure.rank
    return "GroupReplaced", message, None


def _restart_cause(draft: Draft) -> RestartCause | None:
    if draft.controller.ending or draft.controller.suspending:
        return None
    if failure := _new_failure(draft):
        if failure.budget is Budget.WORKER:
            return _WORKER_CAUSES.get(failure.reason, RestartCause.OTHER_FAILURE)
        if failure.budget is Budget.PREEMPTION:
            return _PREEMPTION_CAUSES.get(failure.reason, RestartCause.PREEMPTION)
        return RestartCause.START_FAILURE
    if not has_attempt_ended(draft):
        return None
    if draft.status.state is State.RESIZING:
        return RestartCause.RESIZE
    return None if _had_failed_groups(draft) else RestartCause.DRAIN


def _new_failure(draft: Draft) -> LastFailure | None:
    failure = draft.status.last_failure
    return None if failure is draft.job.status.last_failure or _was_corrected(draft) else failure


def _was_corrected(draft: Draft) -> bool:
    """Whether the last failure has been given another reason."""
    old, new = draft.job.status.last_failure, draft.status.last_failure
    if not (old and new and old.reason != new.reason):
        return False
    return (old.pod, old.attempt, old.time) == (new.pod, new.attempt, new.time)


def _correct(draft: Draft) -> None:
    old, new = draft.job.status.last_failure, draft.status.last_failure
    assert old
    assert new
    update = {"reason": new.reason, "message": _first_line(new.message)}
    draft.status.history = draft.status.history and [
        one.model_copy(update=update)
        if (one.attempt, one.reason) == (old.attempt, old.reason)
        else one
        for one in draft.status.history
    ]


def _first_line(message: str) -> str:
    return one_line(message.partition("\n")[0], MAX_MESSAGE_CHARACTERS)


def _had_failed_groups(draft: Draft) -> bool:
    """Their fault has been counted, though it may take the other groups only now."""
    return bool(draft.controller.replicas and draft.controller.replicas.repairs)


def _add_up_blocks(draft: Draft) -> None:
    controller, started = draft.controller, draft.job.status.controller.hooks.block_started
    lasted = max((draft.now - (started or draft.now)).total_seconds(), 0)
    if Hook.LEAVE_GROUP_START in draft.hooks:
        controller.start_seconds = round(controller.start_seconds + lasted, 6)
    if Hook.LEAVE_GROUP_SHUTDOWN in draft.hooks:
        controller.shutdown_seconds = round(controller.shutdown_seconds + lasted, 6)
