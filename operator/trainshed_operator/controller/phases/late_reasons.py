"""A pod that was given up as unreachable, and that the kubelet then reports as OOMKilled.

A pod that is running out of memory can fall as silent as one whose node has died. The restart
waits for neither, so the failure moves to its true budget when the reason arrives.
"""

import dataclasses

from trainshed_operator.api.status import Phase
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.observation import Loss
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import root_cause
from trainshed_operator.controller.phases import ending
from trainshed_operator.controller.run import replicas


def find(draft: Draft) -> Loss | None:
    last = draft.status.last_failure
    # A launch keeps its hooks pending, which those of a failure would replace.
    if not (last and last.reason == Reason.POD_UNREACHABLE) or (
        draft.controller.phase is Phase.LAUNCHING
    ):
        return None
    pod = draft.observation.pods.get(last.pod or "")
    return pod.loss if pod and pod.loss and pod.loss.reason == Reason.OOM_KILLED else None


def charge_anew(draft: Draft, loss: Loss) -> None:
    status, last = draft.status, draft.status.last_failure
    assert last
    assert last.pod
    refunded = {"preemption": status.failures.preemption - 1}
    status.failures = status.failures.model_copy(update=refunded)
    if draft.controller.replicas:
        replicas.update(draft, outage=None)
    cause = root_cause.of_pod(last.pod, last.node, loss)
    ending.survives(draft, dataclasses.replace(cause, rank=last.rank))
    assert status.last_failure
    when = {"attempt": last.attempt, "time": last.time}
    status.last_failure = status.last_failure.model_copy(update=when)
