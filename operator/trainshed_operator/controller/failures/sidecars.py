"""A sidecar's death shows first as a worker's error. The kubelet tells of it a moment later."""

import datetime

from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures.root_cause import Cause

KUBELET_TIME = datetime.timedelta(seconds=5)
_SAME_FAULT = datetime.timedelta(seconds=15)


def may_explain(members: list[Member], cause: Cause) -> bool:
    """Whether it is a worker's failure, in a pod with a sidecar that seems to be alive."""
    pod = next((m.pod for m in members if m.name == cause.pod and not m.loss), None)
    has_sidecar = pod is not None and (pod.has_running_sidecar or pod.has_native_sidecar)
    return has_sidecar and cause.budget is Budget.WORKER


def describe_kept(draft: Draft) -> str | None:
    """The first pod that trains on without a sidecar."""
    for member in draft.members:
        if (loss := member.pod and member.pod.loss) and loss.is_sidecars and not member.loss:
            return f"pod {member.name} {loss.summary}, but is kept for any files that it holds"
    return None


def has_just_failed(draft: Draft, pod: str | None) -> bool:
    last = draft.status.last_failure
    if not (last and last.time and last.pod == pod and last.budget is Budget.WORKER):
        return False
    return draft.now < last.time + _SAME_FAULT


def is_paid_for(draft: Draft, cause: Cause) -> bool:
    """Whether the job has been charged for this sidecar's death already, as a worker's failure."""
    return cause.reason == Reason.SIDECAR_FAILED and has_just_failed(draft, cause.pod)
