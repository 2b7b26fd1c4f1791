"""Which pods make up the next group, and when enough of them have gathered.

A job asks for its minimum as members and for the rest as spares. A spare that the scheduler places
is room to grow into; one that it cannot place is a request to the cluster autoscaler.
"""

import datetime

from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.scaling import external_queue

# Once there are enough pods, how long to wait for more: for those that are on their way, and for
# room that comes a moment later.
GATHER_TIME = datetime.timedelta(seconds=30)
STRAGGLER_TIME = datetime.timedelta(seconds=2)


def pool(draft: Draft) -> list[Member]:
    """The pods that the next group can be made of."""
    return draft.sound(draft.members) + draft.sound_spares()


def possible_size(draft: Draft) -> int:
    """In pods."""
    if draft.bounds.least == draft.bounds.most:
        return draft.bounds.most
    reusable = draft.controller.pods.revision == draft.observation.pod_revision.hash
    size = sum(m.ready or draft.holds_files(m) for m in pool(draft)) if reusable else 0
    if would_leave_files_behind(draft):
        size = min(size, len(draft.members))
    return draft.bounds.clamp(size)


def would_leave_files_behind(draft: Draft) -> bool:
    """Whether growth would add pods that lack the others' files, and nobody asked for it."""
    return bool(draft.controller.file_holders) and not was_asked_to_grow(draft)


def was_asked_to_grow(draft: Draft) -> bool:
    """By an edit since this attempt began."""
    raised = draft.bounds.most > (draft.controller.most_pods or len(draft.members))
    return raised or len(draft.members) < draft.bounds.least


def decide(draft: Draft, pods: int, *, always: bool = False) -> None:
    """Make this the job's size, and tell the callbacks."""
    workers = pods * draft.observation.pod_revision.workers_per_pod
    if always or workers != draft.status.workers:
        draft.status.workers = workers
        draft.fire(Hook.BEFORE_RESIZE_DECISION)


def arrange(draft: Draft) -> None:
    """Give the slots to the pods that are furthest along. A member keeps its slot if it can."""
    size = possible_size(draft)
    external_queue.note_group_size(draft)
    spares = [s for s in draft.sound_spares() if s.pod and not external_queue.waits_alone(draft, s)]
    if size == len(draft.members) and not spares:
        return
    ranked = draft.members + spares
    if size < len(draft.members) or not draft.spec.scaling_config.spare_pods:
        # Of the pods that are left over, only those that queued alone can be given up.
        ranked.sort(key=lambda member: external_queue.is_alone(draft, member))
    ranked.sort(key=lambda member: _distance(draft, member))
    chosen, others = ranked[:size], ranked[size:]
    staying = {m.slot: m.id for m in chosen if m.slot is not None and m.slot < len(chosen)}
    movers = (member.id for member in chosen if member.slot not in staying)
    ids = [staying.get(slot) or next(movers) for slot in range(len(chosen))]
    taken = {member.id for member in chosen}
    unassigned = [member.id for member in others if member.pod and member.slot is not None]
    standing = [spare for spare in draft.controller.pods.spares if spare not in taken] + unassigned
    draft.use(pod_set.resize(pod_set.assign(draft.controller.pods, ids, standing), size))


def has_gathered(draft: Draft, arrived: int, missing: list[Member]) -> bool:
    """With enough pods to go on: whether those still missing are worth no more waiting."""
    if arrived >= draft.bounds.most:
        return True
    since = draft.controller.gathering_since = draft.controller.gathering_since or draft.now
    coming = any(not (member.pod and member.pod.obstacle) for member in missing)
    return draft.reached(since + (GATHER_TIME if coming else STRAGGLER_TIME))


def skip_gathering(draft: Draft) -> None:
    draft.controller.gathering_since = draft.now - GATHER_TIME


def _distance(draft: Draft, member: Member) -> tuple[bool, ...]:
    return not draft.holds_files(member), not member.ready, member.node is None, member.pod is None
