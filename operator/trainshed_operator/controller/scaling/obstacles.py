"""Why a pod is not ready, in words for the status."""

import datetime
from typing import NamedTuple

from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Stage
from trainshed_operator.controller.core.reasons import Reason

# An agent needs a moment to listen. Only after this is its silence named in the status.
AGENT_START_TIME = datetime.timedelta(seconds=10)


class Obstacle(NamedTuple):
    reason: Reason
    text: str  # follows "pod NAME "


def find(draft: Draft, member: Member) -> Obstacle | None:
    pod = member.pod
    if pod and pod.stage is Stage.RUNNING and not pod.stuck_on:
        if member.agent.connected or not draft.reached(pod.since + AGENT_START_TIME):
            return None
        return Obstacle(Reason.AGENT_UNREACHABLE, describe_unreachable(member))
    if not (pod and pod.obstacle):
        return None
    if pod.gated and draft.observation.pod_revision.held:
        return Obstacle(Reason.QUEUED, "waits for its queue to let it be scheduled")
    if pod.stage is Stage.UNSCHEDULED:
        excluded = draft.excluded_nodes()
        where = f" away from {' and '.join(excluded[-3:])} (see avoidedNodes)" if excluded else ""
        return Obstacle(Reason.UNSCHEDULABLE, f"cannot be scheduled{where}: {pod.obstacle}")
    return Obstacle(Reason.POD_STUCK, f"cannot start: {pod.obstacle}")


def describe_unreachable(member: Member) -> str:
    assert member.pod is not None
    return (
        f"has an agent that the operator cannot reach at {member.pod.ip} port {member.pod.port}"
        f" ({member.agent.problem or 'no answer'})"
    )
