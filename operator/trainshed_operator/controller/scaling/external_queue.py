"""Jobs that Kueue or a gang scheduler holds: it decides how long they wait, not our timers.

A queue with an exact count admits the job's minimum as one group, whose size is fixed. Each further
pod queues alone, in a group that is named after it. Any pod may hold any slot. But the queue
charges for empty seats, and evicts a group that stays short, so new pods take those first.
"""

import re

from trainshed_operator.api.job import TrainJob
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Observation, Pod, Stage

_POD_ID = re.compile(r"s?\d+-\d+")


def holds(draft: Draft, pod: Pod) -> bool:
    return draft.observation.pod_revision.held and pod.stage is Stage.UNSCHEDULED


def in_the_way(draft: Draft) -> Pod | None:
    """A replaced pod that the queue still counts, and for which it would delete a new one."""
    if not draft.observation.pod_revision.exact_count:
        return None
    names = {member.name for member in draft.members + draft.spares}
    others = (pod for name, pod in sorted(draft.observation.pods.items()) if name not in names)
    return next((pod for pod in others if pod.node and pod.stage is not Stage.ENDED), None)


def grows_by_queueing_anew(draft: Draft) -> bool:
    """Whether the job is below its minimum, and no pod can be added to those that it has."""
    is_short = len(draft.members) < draft.bounds.least
    return is_short and draft.observation.pod_revision.held and not _group_size(draft)


def note_group_size(draft: Draft) -> None:
    size = _group_size(draft) or None
    if size != draft.controller.pods.group_size:
        draft.controller.pods = draft.controller.pods.model_copy(update={"group_size": size})


def seats_for_spares(draft: Draft) -> int:
    """Those of the group that no member takes."""
    size = _group_size(draft)
    return size and max(size - sum(not is_alone(draft, member) for member in draft.members), 0)


def awaits_admission(draft: Draft) -> bool:
    """Until the members have their quota, a pod that queued alone could take it from them."""
    waiting = (not member.pod or member.pod.gated for member in draft.members)
    return bool(draft.observation.pod_revision.exact_count) and any(waiting)


def is_alone(draft: Draft, member: Member) -> bool:
    return member.pod is not None and lone_group(draft.job, member.pod) is not None


def waits_alone(draft: Draft, member: Member) -> bool:
    return member.pod is not None and member.pod.gated and is_alone(draft, member)


def lone_group(job: TrainJob, pod: Pod) -> str | None:
    names = (name for _, name in pod.groups)
    return next((n for n in names if _POD_ID.fullmatch(n, len(job.child_prefix) + 1)), None)


def lone_groups(job: TrainJob, observation: Observation) -> dict[str, str]:
    """By the name of each pod that queues alone, or will once it is made."""
    status, size = job.status, observation.pod_revision.exact_count
    wanted = group.members(job, status, observation) + group.spares(job, status, observation)
    found = {m.name: name for m in wanted if m.pod and (name := lone_group(job, m.pod))}
    if not size:
        return found
    free = size - sum(member.pod is not None and member.name not in found for member in wanted)
    # The queue keeps a lost pod, and its quota, until a replacement comes.
    kept = (lone_group(job, p) for p in observation.pods.values() if p.node and p.finalizers)
    vacant = sorted(set(filter(None, kept)).difference(found.values()))
    for member in [member for member in wanted if member.uncreated][max(free, 0) :]:
        found[member.name] = vacant.pop() if vacant and member.slot is not None else member.name
    return found


def _group_size(draft: Draft) -> int:
    """0 if the queue has no exact count, or if new pods would be in another group."""
    pod_revision = draft.observation.pod_revision
    return pod_revision.exact_count if pod_revision.hash == draft.controller.pods.revision else 0
