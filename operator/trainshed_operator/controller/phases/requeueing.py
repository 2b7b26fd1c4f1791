"""What a job does, while its pods are being placed, when waiting in its queue cannot help it."""

from trainshed_operator.api.status import Phase, State
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.hooks import Hook
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.failures import node_exclusion
from trainshed_operator.controller.failures.root_cause import Cause
from trainshed_operator.controller.phases import ending
from trainshed_operator.controller.scaling import external_queue, slot_assignment


def heed_the_queue(draft: Draft) -> bool:
    """False if the step is left to the phase's own rule."""
    verdict, refusal = draft.observation.verdict, draft.observation.refusal
    if draft.controller.phase is not Phase.PLACING:
        return False
    if verdict.failure:
        ending.fail(draft, Cause(None, *verdict.failure))
    elif refusal and refusal.reason is Reason.QUEUED:
        _queue_anew(draft, refusal.message)
    elif any(map(draft.holds_files, draft.members)):
        return False
    elif verdict.misplaced:
        nodes = " and ".join(draft.excluded_nodes()[-3:])
        _queue_anew(draft, f"the queue would not keep the pods off {nodes}")
    elif verdict.cramped and draft.phase_lasted(node_exclusion.RELAX_AFTER):
        _stop_avoiding(draft)
    else:
        return verdict.unadmitted and _wait_as_one(draft)
    return True


def _stop_avoiding(draft: Draft) -> None:
    """As `node_exclusion.relax`, which hears nothing of pods that never reach the scheduler."""
    avoided = draft.status.avoided_nodes or []
    draft.status.avoided_nodes = [n.model_copy(update={"strict": False}) for n in avoided] or None
    _queue_anew(draft, "the queue finds no room away from the avoided nodes")


def _wait_as_one(draft: Draft) -> bool:
    """Two jobs that each held part of their quota could wait for each other for ever."""
    pool, least = slot_assignment.pool(draft), draft.bounds.least
    if sum(member.node is not None for member in pool) >= least:
        return False
    if draft.observation.pod_revision.exact_count != least:
        _queue_anew(draft, f"the job needs quota for {count(least, 'pod')} at once")
    elif any(external_queue.is_alone(draft, member) for member in pool):
        draft.use(pod_set.resize(pod_set.replace_all(draft.controller.pods), least))
    else:
        return False
    return True


def _queue_anew(draft: Draft, why: str) -> None:
    draft.enter(Phase.DOWN, Hook.ABANDON_BLOCK)
    pods = pod_set.release(draft.controller.pods)
    draft.use(pods.model_copy(update={"requeues": (pods.requeues or 0) + 1}))  # names the group
    draft.controller.not_before = None
    draft.move(State.RESCHEDULING, f"queueing anew: {why}", Reason.QUEUED)
