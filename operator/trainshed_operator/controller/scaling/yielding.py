"""One job's side of the admission queue: what it claims, and how it yields to other jobs."""

import collections
import datetime
import functools

from trainshed_operator.api.status import Phase, State
from trainshed_operator.controller.admission.queue import Claim
from trainshed_operator.controller.core import pod_set, reasons
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.observation import Pod, Stage
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.scaling import slot_assignment, spares

# After a timeout, the time that other waiting jobs get to take the room.
YIELD_TIME = datetime.timedelta(seconds=15)
MAX_REMEMBERED_RIVALS = 32


def claim(draft: Draft) -> Claim | None:
    """None if the job neither holds nor wants anything."""
    controller, config = draft.controller, draft.spec.scaling_config
    live = [pod for pod in draft.observation.pods.values() if pod.stage is not Stage.ENDED]
    newest = max(live, key=lambda pod: (pod.node is None, pod.since), default=None)
    holding = functools.partial(
        Claim,
        name=draft.job.name,
        namespace=draft.job.namespace,
        age=(draft.job.created, controller.active_since or draft.now),
        needs=newest.needs if newest else None,
        strategy=config.placement_strategy,
        least=draft.bounds.least,
        holding=collections.Counter(pod.node for pod in live if pod.node),
    )
    if not _wants_room(draft):
        return holding(short_of=_lack_out_of_line(draft)) if live else None
    pods, yielded = _pods(draft), controller.yielded_since is not None
    training = controller.phase is Phase.TRAINING
    idle = [member.node for member in (draft.spares if training else slot_assignment.pool(draft))]
    waiting = sum(pod.node is not None for pod in pods) < draft.bounds.least
    return holding(
        idle=frozenset(filter(None, idle)),
        waiting=waiting,
        blocked=_is_blocked(draft),
        short_of=frozenset(name for pod in pods for name in pod.short_of),
        growing=training and not waiting,
        yielded=yielded,
    )


def must_give_way(draft: Draft) -> bool:
    """The position may be a moment old, so the job looks at its own pods again."""
    owed = draft.observation.position.give_way and not any(map(draft.holds_files, draft.members))
    return owed and any(pod.node for pod in _pods(draft)) and _is_blocked(draft)


def note_giving_way(draft: Draft) -> bool:
    """Whether it counts as a failure: once for each job that comes first, until this one starts.

    A new operator knows nothing of a job that has no pods, so that job comes back too early.
    """
    rival, known = draft.observation.position.behind, draft.controller.gave_way_to
    assert rival is not None
    if not rival.senior or rival.uid in known:
        return False
    draft.controller.gave_way_to = [*known, rival.uid][-MAX_REMEMBERED_RIVALS:]
    return True


def keeps_yielding(draft: Draft) -> bool:
    """At most for the start timeout: the autoscaler cannot hear of a job that has no pods."""
    since = draft.controller.yielded_since
    edited = draft.job.generation != draft.status.observed_generation
    if since is None or edited or draft.status.state is not State.RESCHEDULING:
        return False
    if not draft.observation.position.give_way:
        return False
    draft.say(f"waiting without pods: {describe_rival(draft)}", Reason.GAVE_WAY)
    return not draft.reached(since + draft.observation.start_timeout)


def mind_growth(draft: Draft) -> None:
    """A running job holds the pods to grow into on the same terms as a partial group."""
    controller, size = draft.controller, len(draft.members)
    gives_way = draft.observation.position.give_way and size < draft.bounds.most
    controller.yielded_since = (controller.yielded_since or draft.now) if gives_way else None
    blocked = size < draft.bounds.least and _is_blocked(draft)
    if has_held_too_long(draft, blocked and any(spare.node for spare in draft.sound_spares())):
        draft.use(pod_set.with_spares(controller.pods, [], 0))
        spares.rest(draft, "only some of the new pods found room in time")


def has_held_too_long(draft: Draft, holds_part: bool) -> bool:
    """Counted from the first pod's placement: after a long wait, the rest may be close behind."""
    since = (draft.controller.partial_since or draft.now) if holds_part else None
    draft.controller.partial_since = since
    return since is not None and draft.reached(since + draft.observation.start_timeout)


def describe_rival(draft: Draft) -> str:
    """A tenant learns no name from another's namespace."""
    rival = draft.observation.position.behind
    assert rival is not None
    ours = rival.namespace == draft.job.namespace
    who = f"job {rival.name}" if ours else "a job in another namespace"
    if rival.senior:
        return f"{who} comes first, and needs the room"
    return f"{who} can use the room, which is too little for this one"


def describe_prospects(draft: Draft) -> str | None:
    """What the scheduler cannot say of a job that is short of room."""
    position = draft.observation.position
    if position.room is not None:
        needed = count(draft.bounds.least, "pod")
        room = f"{position.room} of {needed}"
        return f"even with no other TrainJob there would be room for only {room}"
    return describe_rival(draft) if position.behind else None


def _is_blocked(draft: Draft) -> bool:
    """Whether the scheduler has turned down a pod that the job's minimum depends on."""
    pool = slot_assignment.pool(draft)
    turned_down = sum(1 for m in pool if m.pod and m.pod.obstacle and not m.pod.node)
    return turned_down > 0 and len(pool) - turned_down < draft.bounds.least


def _pods(draft: Draft) -> list[Pod]:
    return [member.pod for member in slot_assignment.pool(draft) if member.pod]


def _lack_out_of_line(draft: Draft) -> frozenset[str]:
    """What is missing for pods that never give way: a queue's, and a replica group's."""
    if draft.controller.ending or draft.spec.suspend:
        return frozenset()
    asking = slot_assignment.pool(draft)
    if not draft.observation.pod_revision.held:
        asking = [member for member in asking if member.awaiting_replacement]
    return frozenset(name for member in asking if member.pod for name in member.pod.short_of)


def _wants_room(draft: Draft) -> bool:
    controller, status = draft.controller, draft.status
    if controller.ending or draft.spec.suspend or draft.observation.pod_revision.held:
        return False
    if controller.phase is Phase.TRAINING:
        resting = controller.spares_setback is not None and controller.yielded_since is None
        return len(draft.members) < draft.bounds.most and not resting
    if status.state is State.RESCHEDULING:
        return controller.yielded_since is not None
    return status.state is State.SCHEDULING and status.reason not in reasons.REFUSALS
