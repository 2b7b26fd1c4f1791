"""How a job ends: in success, in error or by abort."""

import datetime

from trainshed.protocol.messages import STORAGE_UNREACHABLE
from trainshed_operator.api.spec import FailureConfig
from trainshed_operator.api.status import LIVE_PHASES, Phase, State
from trainshed_operator.controller import failure_policy, replicas, resuming
from trainshed_operator.controller.draft import Draft, count
from trainshed_operator.controller.hooks import Hook
from trainshed_operator.controller.observation import Stage
from trainshed_operator.controller.reasons import Reason
from trainshed_operator.controller.root_cause import Cause

# The job's end is declared when its pods have let go of their resources, or after this long.
# Clean-up goes on in the terminal state.
RELEASE_TIMEOUT = datetime.timedelta(seconds=20)

_GROUP_STARTED = LIVE_PHASES | {Phase.STOPPED}


def survives(draft: Draft, cause: Cause) -> bool:
    """Count a failure. If the job cannot go on, begin its shutdown."""
    if cause.budget is None:
        fail(draft, cause)
        return False
    if replicas.is_counted(draft, cause):
        return True
    written = draft.spec.run_config.failure_config.model_dump(exclude_none=True, by_alias=False)
    config = FailureConfig.model_validate((draft.memory.script_limits or {}) | written)
    draft.record(cause)
    if cause.reason == STORAGE_UNREACHABLE:
        return True
    draft.fire(Hook.BEFORE_FAILURE_DECISION)
    draft.status.failures, decision = failure_policy.charge(
        config, draft.status.failures, cause.budget
    )
    if decision is failure_policy.FailureDecision.RETRY:
        return True
    limit = failure_policy.limit(config, cause.budget)
    message = f"{cause.summary} ({limit.setting} is {limit.value})"
    _shut_down(draft, State.ERRORED, message, cause.reason)
    return False


def fail(draft: Draft, cause: Cause) -> None:
    """End in error, whatever the budgets allow."""
    if draft.memory.ending is None:
        draft.record(cause)
        draft.fire(Hook.BEFORE_FAILURE_DECISION)
        _shut_down(draft, State.ERRORED, cause.summary, cause.reason)
    elif draft.memory.ending is State.FINISHED:  # an error in teardown never hides an earlier one
        draft.record(cause)
        draft.memory.ending = State.ERRORED
        draft.say(cause.summary, cause.reason)


def finish(draft: Draft) -> None:
    message = f"{count(draft.status.workers, 'worker')} finished"
    if draft.status.attempt > 1:
        message += f" on attempt {draft.status.attempt}"
        if resuming.ignores_files(draft):
            message += ", which read nothing that earlier attempts had saved"
    if earlier := draft.memory.inherited_from:
        message += f", but trained nothing: {earlier} had already finished this run"
        message += " (to start afresh, change runConfig.name)"
    _shut_down(draft, State.FINISHED, message, State.FINISHED)


def abort(draft: Draft) -> None:
    phase = draft.memory.phase
    draft.memory.ending = State.ABORTED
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
    phase = draft.memory.phase
    if phase is not Phase.DOWN:
        if any(member.sending for member in draft.members):
            if outcome is State.ABORTED:
                draft.say("saving the working directory before the abort", Reason.ABORTING)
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


def _shut_down(draft: Draft, outcome: State, message: str, reason: str) -> None:
    phase = draft.memory.phase
    if phase is Phase.PLACING:
        draft.hooks.insert(0, Hook.ABANDON_BLOCK)
    draft.memory.ending = outcome
    draft.move(State.SHUTTING_DOWN, message, reason)
    if phase in _GROUP_STARTED:
        draft.enter(Phase.CLOSING, Hook.ENTER_GROUP_SHUTDOWN, Hook.BEFORE_GROUP_SHUTDOWN)
    else:
        draft.enter(Phase.CLOSING if phase is Phase.CLOSING else Phase.RELEASING)
