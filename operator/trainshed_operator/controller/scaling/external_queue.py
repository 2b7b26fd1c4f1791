"""Jobs that Kueue or a gang scheduler holds: it decides how long they wait, not our timers."""

from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.observation import Pod, Stage


def holds(draft: Draft, pod: Pod) -> bool:
    return draft.observation.pod_revision.held and pod.stage is Stage.UNSCHEDULED


def in_the_way(draft: Draft) -> Pod | None:
    """A replaced pod that the queue still counts, and for which it would delete a new one."""
    if not draft.observation.pod_revision.exact_count:
        return None
    names = {member.name for member in draft.members}
    others = (pod for name, pod in sorted(draft.observation.pods.items()) if name not in names)
    return next((pod for pod in others if pod.node and pod.stage is not Stage.ENDED), None)
