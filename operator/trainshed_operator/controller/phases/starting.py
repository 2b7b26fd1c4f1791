"""From a size to running workers: Scheduling, and the states that lead into it."""

from trainshed_operator.api.spec import DEFAULT_STORAGE
from trainshed_operator.api.status import Budget, Phase, State
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.observation import Loss, Refusal
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.failures import (
    failed_starts,
    failure_policy,
    node_exclusion,
    root_cause,
    stuck_pods,
)
from trainshed_operator.controller.failures.root_cause import Cause
from trainshed_operator.controller.phases import (
    awaiting_runtime,
    checking,
    ending,
    running,
    stopping,
    waiting,
)
from trainshed_operator.controller.run import files, pins, replicas
from trainshed_operator.controller.scaling import moves, slot_assignment, spares, yielding

REFUSALS_BEFORE_RELEASE = 3

_NO_DEFAULT_STORAGE = Cause(
    None,
    Reason.STORAGE_NOT_CONFIGURED,
    "this cluster has no default storage, so what the job writes would be lost: set"
    " runConfig.storagePath to pvc://CLAIM or s3://BUCKET, or to none to keep nothing",
)


def schedule(draft: Draft) -> None:
    """Leave Initializing, Rescheduling, Restarting, Resizing or Suspended."""
    if awaiting_runtime.holds(draft):
        return
    wants_default = draft.spec.run_config.storage_path == DEFAULT_STORAGE
    if wants_default and not draft.observation.pod_revision.default_storage:
        ending.fail(draft, _NO_DEFAULT_STORAGE)
        return
    if not draft.reached(draft.controller.not_before) or yielding.keeps_yielding(draft):
        return
    if draft.status.state is State.SUSPENDED:
        failed_starts.forget(draft)
        checking.forget(draft)
    size = slot_assignment.possible_size(draft)
    workers = size * draft.observation.pod_revision.workers_per_pod
    draft.controller.active_since = draft.controller.active_since or draft.now
    draft.controller.yielded_since = None
    draft.controller.gathering_since = draft.controller.partial_since = None
    # A resize has no other message after its drain, and this one is kept as an Event.
    overrun = stopping.describe_overrun(draft) if draft.status.state is State.RESIZING else ""
    draft.move(State.SCHEDULING, f"starting {count(workers, 'worker')}{overrun}")
    slot_assignment.decide(draft, size, always=True)
    if draft.controller.phase is Phase.DOWN:
        draft.enter(Phase.SELECTING, Hook.ON_START_WORKER_GROUP)
    else:
        draft.enter(Phase.CLOSING, Hook.ENTER_GROUP_SHUTDOWN, Hook.BEFORE_GROUP_SHUTDOWN)


def close_old_group(draft: Draft) -> None:
    """Its workers are gone already: they were stopped before the attempt was judged."""
    draft.fire(Hook.AFTER_GROUP_SHUTDOWN, Hook.LEAVE_GROUP_SHUTDOWN)
    draft.enter(Phase.SELECTING, Hook.ON_START_WORKER_GROUP)


def choose_pods(draft: Draft) -> None:
    """Decide which pods the new group has, keeping all that can serve again."""
    pod_revision, selector = draft.observation.pod_revision, draft.observation.callback_selector
    draft.status.workers_per_pod = pod_revision.workers_per_pod
    draft.status.image = pod_revision.image
    draft.controller.pod_defaults = pod_revision.pod_defaults
    draft.controller.default_storage = pod_revision.default_storage
    if not draft.status.attempt:
        draft.status.runtime = draft.job.runtime.taken if draft.job.runtime else None
    draft.controller.gpu_defaults = pod_revision.gpu_defaults
    pins.renew(draft)

    pods = draft.controller.pods
    if (pods.revision, pods.label_selector) == (pod_revision.hash, selector):
        _replace_unfit_pods(draft)
    else:
        failed_starts.forget(draft)
        pods = pod_set.revise(pod_set.replace_all(pods), pod_revision.hash, pod_revision.agent)
        draft.use(pods.model_copy(update={"label_selector": selector}))
    slot_assignment.arrange(draft)
    slot_assignment.decide(draft, len(draft.members))
    if all(member.ready for member in draft.members):  # those that are left wait for no others
        slot_assignment.skip_gathering(draft)
    draft.enter(Phase.PLACING, Hook.ENTER_GROUP_START, Hook.BEFORE_GROUP_START)


def place(draft: Draft) -> None:
    """Wait until every member's agent is ready: user code starts only when all are up."""
    spares.tend(draft)
    members, refusal = draft.members, draft.observation.refusal
    lost = [(member, member.loss) for member in members if member.loss]
    failed = [pair for pair in lost if not pair[1].is_preemption]

    if _spec_was_edited(draft):
        draft.enter(Phase.DOWN, Hook.ABANDON_BLOCK)
        draft.controller.not_before = None
        draft.move(State.RESCHEDULING, "the spec or the pod defaults changed", Reason.SPEC_EDITED)
    elif refusal and (refusal.invalid or not _has_only_growth_to_create(draft)):
        _meet_refusal(draft, refusal)
    elif failed:
        _fail(draft, root_cause.of_failed_start(*failed[0]))
    elif lost:  # no work was lost with them, so nothing is charged
        _replace_unfit_pods(draft)
        _back_off(draft)
        if draft.controller.setbacks == 1:
            draft.controller.not_before = None
        draft.say(f"replacing a pod: {root_cause.of_loss(*lost[0]).summary}", Reason.POD_REPLACED)
    elif checking.is_under_way(draft, members):
        checking.proceed(draft, members)
    elif not moves.holds_start(draft):
        slot_assignment.arrange(draft)
        if all(member.ready for member in draft.members):
            _gather(draft)
        elif not node_exclusion.relax(draft, draft.members, draft.controller.since):
            _wait(draft)


def await_launch(draft: Draft) -> None:
    late = [member for member in draft.members if not member.state]
    if not late or any(member.broken for member in draft.members):
        draft.controller.setbacks = 0
        draft.enter(Phase.TRAINING, Hook.AFTER_TRAINING_START)
        draft.move(State.RUNNING, running.describe(draft))
    elif draft.phase_lasted(waiting.LAUNCH_TIMEOUT):
        silence = Loss(Budget.CONTROLLER, Reason.START_TIMEOUT, "did not start its workers")
        _fail(draft, root_cause.of_loss(late[0], silence), release=True)


def _replace_unfit_pods(draft: Draft) -> None:
    for member in draft.members:
        node_exclusion.exclude_if_at_fault(draft, member)
    draft.replace_pods([m for m in draft.members if m.loss or draft.excludes(m.node)])
    draft.use(draft.controller.pods)


def _spec_was_edited(draft: Draft) -> bool:
    size = len(draft.members)
    same_pods = draft.observation.pod_revision.hash == draft.controller.pods.revision
    return size != draft.bounds.clamp(size) or not same_pods


def _has_only_growth_to_create(draft: Draft) -> bool:
    members = draft.members
    return len(members) < draft.bounds.most and not any(member.uncreated for member in members)


def _meet_refusal(draft: Draft, refusal: Refusal) -> None:
    if refusal.invalid:
        ending.fail(draft, Cause(None, Reason.INVALID_SPEC, refusal.message))
        return
    # Part of a group is of no use to anyone. But warm pods are worth a little patience, and if our
    # own departing pods are what fills the quota, the room is about to come back.
    departures = [pod.deleted_by for pod in draft.observation.pods.values() if pod.deleted_by]
    room_is_coming = any(moment > draft.now for moment in departures)
    patient = draft.status.attempt > 0 and draft.controller.setbacks < REFUSALS_BEFORE_RELEASE
    no_room = refusal.reason is Reason.PODS_REFUSED
    if no_room and not (room_is_coming or patient) and any(m.pod for m in draft.members):
        draft.release_pods()
    _back_off(draft)
    preamble = "the API server refuses the pods: " if no_room else ""
    draft.say(preamble + refusal.message, refusal.reason)


def _gather(draft: Draft) -> None:
    # The attempt would start without the files of a pod that is not in it, and shut that pod out.
    others = draft.observation.pods.keys() - {member.name for member in draft.members}
    if storing := files.describe_storing(draft, sorted(others)):
        draft.say(f"waiting to start: {storing}", Reason.WAITING_FOR_PODS)
    elif slot_assignment.has_gathered(draft, len(draft.members), draft.sound_spares()):
        if not checking.holds_start(draft, draft.members):
            launch(draft)
    else:
        progress = f"{len(draft.members)} of up to {draft.bounds.most} pods ready"
        draft.say(f"{progress}: giving the others a moment", Reason.WAITING_FOR_PODS)


def launch(draft: Draft) -> None:
    slot_assignment.decide(draft, len(draft.members))
    spares.forget_uncreated(draft)
    failed_starts.forget(draft)
    node_exclusion.clear_started(draft)
    checking.note_launch(draft, draft.members)
    draft.status.attempt += 1
    replicas.begin(draft)
    draft.status.start_time = draft.status.start_time or draft.now
    draft.controller.launched_at = draft.now
    draft.controller.announced = draft.controller.overran = draft.controller.hung = False
    draft.controller.not_before = None
    draft.controller.gathering_since = draft.controller.partial_since = None
    draft.controller.most_pods, draft.controller.gave_way_to = draft.bounds.most, []
    draft.say(f"starting {count(draft.status.workers, 'worker')}", State.SCHEDULING)
    draft.enter(
        Phase.LAUNCHING,
        Hook.BEFORE_INIT_TRAIN_CONTEXT,
        Hook.AFTER_GROUP_START,
        Hook.LEAVE_GROUP_START,
    )


def _wait(draft: Draft) -> None:
    """Give up if the wait has taken too long, or if another job is owed the room."""
    draft.controller.gathering_since = None
    waiting.report(draft)
    if yielding.must_give_way(draft):
        _give_way(draft)
        return
    stuck = stuck_pods.find_overdue(draft, draft.members)
    if stuck and stuck.only_moves:
        _replace_unfit_pods(draft)
        draft.say(f"trying another node: {stuck.cause.summary}", Reason.POD_REPLACED)
    elif cause := stuck.cause if stuck else waiting.find_timeout(draft):
        _fail(draft, cause, release=True)
        if draft.observation.position.others_wait and draft.controller.not_before:
            after_others = draft.now + yielding.YIELD_TIME
            draft.controller.not_before = max(draft.controller.not_before, after_others)


def _give_way(draft: Draft) -> None:
    """A job that lends its room to a later one has not failed."""
    placed = sum(member.node is not None for member in draft.members)
    summary = f"released {placed} of {count(len(draft.members), 'pod')}"
    summary += f": {yielding.describe_rival(draft)}"
    cause = Cause(Budget.CONTROLLER, Reason.GAVE_WAY, summary)
    draft.enter(Phase.DOWN, Hook.ABANDON_BLOCK)
    if not yielding.note_giving_way(draft) or ending.survives(draft, cause):
        draft.release_pods()
        draft.controller.yielded_since = draft.now
        draft.move(State.RESCHEDULING, cause.summary, cause.reason)


def _fail(draft: Draft, cause: Cause, *, release: bool = False) -> None:
    if draft.controller.phase is Phase.PLACING:
        draft.enter(Phase.DOWN, Hook.ABANDON_BLOCK)
    else:
        draft.enter(Phase.STOPPED)
    if ending.survives(draft, cause):
        if release:  # a job that ends keeps its pods, for their logs
            draft.release_pods()
        _back_off(draft)
        draft.move(State.RESCHEDULING, f"will try again: {cause.summary}", cause.reason)


def _back_off(draft: Draft) -> None:
    draft.controller.setbacks += 1
    draft.controller.not_before = draft.now + failure_policy.backoff(draft.controller.setbacks)
