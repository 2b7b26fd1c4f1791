"""One step of the controller."""

import dataclasses
import datetime
from collections.abc import Callable

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import TERMINAL_STATES, Hooks, Phase, State, Status
from trainshed_operator.controller import plan
from trainshed_operator.controller.admission.queue import Claim
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Observation
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import hangs
from trainshed_operator.controller.failures.root_cause import Cause
from trainshed_operator.controller.phases import (
    catching_up,
    ending,
    late_reasons,
    requeueing,
    running,
    starting,
    stopping,
    suspending,
)
from trainshed_operator.controller.run import files, pins, progress, resuming, standby
from trainshed_operator.controller.scaling import moves, slow_nodes, yielding
from trainshed_operator.controller.status import conditions, goodput, history

_RULES: dict[Phase, Callable[[Draft], None]] = {
    Phase.DOWN: starting.schedule,
    Phase.STOPPED: starting.schedule,
    Phase.CLOSING: starting.close_old_group,
    Phase.SELECTING: starting.choose_pods,
    Phase.PLACING: starting.place,
    Phase.LAUNCHING: starting.await_launch,
    Phase.TRAINING: running.watch,
    Phase.DRAINING: running.watch_drain,
    Phase.STOPPING: stopping.judge,
}


@dataclasses.dataclass(frozen=True)
class Step:
    status: Status
    actions: list[plan.Action]
    wake_at: datetime.datetime | None  # step again then, even if nothing has changed
    claim: Claim | None  # for the admission queue


def step(job: TrainJob, observation: Observation, now: datetime.datetime) -> Step:
    """The next status, and what to do once it is stored and its pending hooks have run.

    The hooks pending in `job.status` must have run already. If the status changes, step again.
    """
    draft = Draft(job, observation, now)
    progress.note_failure_limits(draft)
    resuming.note(draft)
    pods_before = draft.members + draft.spares
    slow_nodes.note(draft)
    moves.note(draft)
    _advance(draft)
    if draft.controller.phase is not Phase.DRAINING:
        draft.status.drain = draft.controller.pressed_since = None
    draft.controller.hooks = _owed_hooks(draft)
    progress.note(draft)
    history.note(draft)
    goodput.note(draft)
    if draft.controller.pods != job.status.controller.pods:
        draft.use(draft.controller.pods)
    files.note(draft, pods_before)
    pins.note(draft)
    standby.note(draft)
    hangs.note(draft)
    ready_spares = sum(spare.ready for spare in draft.sound_spares() if not draft.controller.ending)
    wanted_spares = job.spec.scaling_config.spare_pods
    draft.status.spare_pods = min(ready_spares, wanted_spares) if wanted_spares else None
    draft.status.observed_generation = job.generation
    if draft.status != job.status:
        draft.status.conditions = conditions.derive(draft.status, now)
    actions = list(plan.actions(draft))
    return Step(draft.status, actions, draft.wake_at, yielding.claim(draft))


def _advance(draft: Draft) -> None:
    state, callback_error = draft.status.state, draft.observation.callback_error
    if state in TERMINAL_STATES:
        return
    if state is None:
        draft.move(State.INITIALIZING, "the operator has taken the job")
        draft.fire(Hook.AFTER_CONTROLLER_START)
    elif catching_up.is_due(draft):
        catching_up.proceed(draft)
    elif callback_error and draft.controller.ending in (None, State.FINISHED):
        ending.fail(draft, Cause(None, Reason.CALLBACK_FAILED, callback_error))
    elif draft.controller.ending:
        ending.conclude(draft, draft.controller.ending)
    elif draft.job.spec_error:
        ending.fail(draft, Cause(None, Reason.INVALID_SPEC, draft.job.spec_error))
    elif draft.spec.abort:
        ending.abort(draft)
    elif _is_overdue(draft):
        summary = (
            f"the job has outlived activeDeadlineSeconds ({draft.spec.active_deadline_seconds})"
        )
        ending.fail(draft, Cause(None, Reason.DEADLINE_EXCEEDED, summary))
    elif suspending.is_due(draft):
        suspending.proceed(draft)
    elif state is State.SUSPENDED and draft.spec.suspend:
        return
    elif loss := late_reasons.find(draft):
        late_reasons.charge_anew(draft, loss)
    elif not requeueing.heed_the_queue(draft):
        _RULES[draft.controller.phase](draft)


def _is_overdue(draft: Draft) -> bool:
    seconds, since = draft.spec.active_deadline_seconds, draft.controller.active_since
    if seconds is None or since is None or draft.spec.suspend:
        return False
    # Workers that finished while no operator was watching have not missed the deadline.
    if draft.members and all(member.succeeded for member in draft.members):
        return False
    unheard = any(m.working and not m.state for m in draft.members if draft.status.attempt)
    if unheard and not draft.reached(draft.observation.watched_since + files.HEARING_TIME):
        return False
    return draft.reached(since + datetime.timedelta(seconds=seconds))


def _owed_hooks(draft: Draft) -> Hooks:
    stored = draft.controller.hooks
    if draft.hooks:
        opens_block = {Hook.ENTER_GROUP_START, Hook.ENTER_GROUP_SHUTDOWN} & set(draft.hooks)
        return Hooks(
            sequence=stored.sequence + 1,
            pending=[hook.value for hook in draft.hooks],
            previous_state=draft.job.status.state,
            block_started=draft.now if opens_block else stored.block_started,
        )
    # The run orders carry what before_init_train_context returned. Until every agent has its
    # order, an operator that takes over must call that hook again.
    if not stored.pending or draft.controller.phase is Phase.LAUNCHING:
        return stored
    return stored.model_copy(update={"pending": []})
