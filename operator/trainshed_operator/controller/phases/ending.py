"""How a job ends: in success, in error or by abort."""

import dataclasses
import datetime

from trainshed.protocol import redaction
from trainshed.protocol.messages import STANDBY_UNFIT, STORAGE_UNREACHABLE
from trainshed_operator.api.spec import FailureConfig
from trainshed_operator.api.status import LIVE_PHASES, Budget, LastFailure, Phase, State
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Stage
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import count, sentence
from trainshed_operator.controller.failures import (
    exit_codes,
    failed_starts,
    failure_policy,
    sidecars,
    unsuited_gpus,
)
from trainshed_operator.controller.failures.root_cause import Cause
from trainshed_operator.controller.run import files, resuming

# The job's end is declared when its pods have let go of their resources, or after this long.
# Clean-up goes on in the terminal state.
RELEASE_TIMEOUT = datetime.timedelta(seconds=20)
MAX_DETAIL_CHARACTERS = 4096

_GROUP_STARTED = LIVE_PHASES | {Phase.STOPPED}
_FREE = (STORAGE_UNREACHABLE, STANDBY_UNFIT)


def survives(draft: Draft, cause: Cause) -> bool:
    """Count a failure. If the job cannot go on, begin its shutdown."""
    cause = unsuited_gpus.weigh(draft, cause)
    if cause.budget is None:
        fail(draft, cause)
        return False
    if is_counted(draft, cause):
        return True
    if ruling := exit_codes.rule_on(draft, cause):
        cause = dataclasses.replace(cause, summary=ruling.summary)
        if ruling.is_final:
            fail(draft, dataclasses.replace(cause, budget=None))
            return False
    is_free = ruling or sidecars.is_paid_for(draft, cause)
    _record(draft, cause)
    if cause.reason in _FREE:
        return True
    draft.fire(Hook.BEFORE_FAILURE_DECISION)
    if is_free or not (limit := _charge(draft, cause)):
        return True
    message = f"{cause.summary} ({limit.setting} is {limit.value})"
    _shut_down(draft, State.ERRORED, message, cause.reason)
    return False


def would_end(draft: Draft, cause: Cause) -> bool:
    """Whether the job would not survive a worker's failure."""
    if ruling := exit_codes.rule_on(draft, cause):
        return ruling.is_final
    _, decision = failure_policy.charge(_config(draft), draft.status.failures, Budget.WORKER)
    return decision is failure_policy.FailureDecision.RAISE and cause.reason not in _FREE


def is_counted(draft: Draft, cause: Cause) -> bool:
    """One fault can take many groups, which are not all heard of at once. It costs one failure."""
    outage = draft.controller.replicas and draft.controller.replicas.outage
    return bool(outage and outage.budget == cause.budget)


def fail(draft: Draft, cause: Cause) -> None:
    """End in error, whatever the budgets allow."""
    if draft.controller.ending is None:
        _record(draft, cause)
        draft.fire(Hook.BEFORE_FAILURE_DECISION)
        _shut_down(draft, State.ERRORED, cause.summary, cause.reason)
    elif draft.controller.ending is State.FINISHED:  # a teardown's error hides no earlier one
        _record(draft, cause)
        draft.controller.ending = State.ERRORED
        draft.say(cause.summary, cause.reason)


def finish(draft: Draft) -> None:
    message = f"{count(draft.status.workers, 'worker')} finished"
    if draft.status.attempt > 1:
        message += f" on attempt {draft.status.attempt}"
        if resuming.ignores_files(draft):
            message += ", which read nothing that earlier attempts had saved"
    if earlier := draft.controller.inherited_from:
        but = " beyond a single step" if resuming.has_stepped(draft) else ""
        message += f", but trained nothing{but}: {earlier} had already finished this run"
        message += " (to start afresh, change runConfig.name, or rerun with --fresh)"
    _shut_down(draft, State.FINISHED, message, State.FINISHED)


def abort(draft: Draft) -> None:
    phase = draft.controller.phase
    draft.controller.ending = State.ABORTED
    draft.say("releasing the pods to abort", Reason.ABORTING)
    draft.fire(Hook.BEFORE_CONTROLLER_ABORT)
    if phase in (Phase.PLACING, Phase.CLOSING):
        draft.fire(Hook.ABANDON_BLOCK)
    if phase in (Phase.DOWN, Phase.SELECTING):
        draft.enter(Phase.RELEASING)
    else:
        draft.enter(Phase.ABORTING, Hook.BEFORE_GROUP_ABORT)


def conclude(draft: Draft, outcome: State) -> None:
    """Wait for the pods to end, run the last hooks, and enter the terminal state."""
    phase = draft.controller.phase
    if phase is not Phase.DOWN:
        if any(member.sending for member in draft.members):
            if outcome is State.ABORTED:
                draft.say("saving the working directory before the abort", Reason.ABORTING)
            return
        if any(files.awaits(draft, name) for name in draft.observation.pods):
            return
        if awaits_release(draft):
            return
        draft.enter(Phase.DOWN)
        if phase is Phase.CLOSING:
            draft.fire(Hook.AFTER_GROUP_SHUTDOWN, Hook.LEAVE_GROUP_SHUTDOWN)
        if phase is Phase.ABORTING:
            draft.fire(Hook.AFTER_GROUP_ABORT)
        if outcome is not State.ABORTED:
            draft.fire(Hook.BEFORE_CONTROLLER_SHUTDOWN)
            return  # these hooks can still turn Finished into Errored
    draft.status.completion_time = draft.now
    if outcome is State.ABORTED:
        draft.move(outcome, "aborted by spec.abort")
    else:
        draft.move(outcome, draft.status.message, draft.status.reason)
        draft.fire(Hook.AFTER_CONTROLLER_FINISH)


def awaits_release(draft: Draft) -> bool:
    """Whether a pod still holds its resources, and is worth more waiting."""
    held = any(pod.stage is not Stage.ENDED for pod in draft.observation.pods.values())
    return held and not draft.phase_lasted(RELEASE_TIMEOUT)


def _config(draft: Draft) -> FailureConfig:
    written = draft.spec.run_config.failure_config.model_dump(exclude_none=True, by_alias=False)
    return FailureConfig.model_validate((draft.controller.script_limits or {}) | written)


def _charge(draft: Draft, cause: Cause) -> failure_policy.Limit | None:
    """Returns the limit that is now exceeded, if one is."""
    assert cause.budget
    config, status = _config(draft), draft.status
    status.failures, decision = failure_policy.charge(config, status.failures, cause.budget)
    if decision is failure_policy.FailureDecision.RAISE:
        return failure_policy.limit(config, cause.budget)
    return failed_starts.note(draft, cause) if cause.at_start else None


def _shut_down(draft: Draft, outcome: State, message: str, reason: str) -> None:
    phase = draft.controller.phase
    if phase is Phase.PLACING:
        draft.hooks.insert(0, Hook.ABANDON_BLOCK)
    draft.controller.ending = outcome
    draft.move(State.SHUTTING_DOWN, message, reason)
    if phase in _GROUP_STARTED:
        draft.enter(Phase.CLOSING, Hook.ENTER_GROUP_SHUTDOWN, Hook.BEFORE_GROUP_SHUTDOWN)
    else:
        draft.enter(Phase.CLOSING if phase is Phase.CLOSING else Phase.RELEASING)


def _record(draft: Draft, cause: Cause) -> None:
    detail = redaction.without_credentials(cause.detail).strip()[-MAX_DETAIL_CHARACTERS:]
    draft.status.last_failure = LastFailure(
        reason=str(cause.reason),
        message=f"{sentence(cause.summary)}\n{detail}".strip(),
        rank=cause.rank,
        pod=cause.pod,
        node=cause.node,
        attempt=draft.status.attempt,
        budget=cause.budget,
        time=draft.now,
    )
