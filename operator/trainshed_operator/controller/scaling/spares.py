"""Pods outside the group: warm ones to take a lost pod's place, and those to grow into."""

import datetime

from trainshed.protocol import redaction
from trainshed_operator.api.status import Phase
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.observation import Stage
from trainshed_operator.controller.failures import node_exclusion
from trainshed_operator.controller.scaling import external_queue, moves

# A spare that fails or is refused is no reason to hurry, and costs no budget.
RETRY_INTERVAL = datetime.timedelta(seconds=15)
# By then a node that is still away is about to be tainted, which keeps pods off it too.
LOST_NODE_PATIENCE = datetime.timedelta(seconds=30)
MAX_SETBACK_CHARACTERS = 512


def tend(draft: Draft) -> None:
    controller = draft.controller
    _note_setbacks(draft)
    if controller.phase is Phase.TRAINING and _for_growth(draft):
        _try_lost_nodes_again(draft)
    sound, wanted = draft.sound_spares(), _wanted(draft)
    existing = [spare for spare in sound if spare.pod]
    seats = external_queue.seats_for_spares(draft)
    alone = [spare for spare in existing if external_queue.is_alone(draft, spare)]
    if controller.phase is Phase.PLACING:  # sparePods are kept, but must not take the group's room
        growth = 0 if external_queue.awaits_admission(draft) else _for_growth(draft)
        moving = moves.replacements_wanted(draft)
        wanted = min(wanted, max(growth, moving, len(existing), seats + len(alone)))
    wanted = max(wanted, seats)
    surplus = {spare.id for spare in alone[wanted - seats :]}
    existing = [spare for spare in existing if spare.id not in surplus]
    resting = len(existing) < wanted and not draft.reached(controller.spares_not_before)
    if resting:
        wanted = len(existing)

    kept = [spare.id for spare in existing + [spare for spare in sound if not spare.pod]]
    if sorted(kept) != sorted(controller.pods.spares) or len(kept) != wanted:
        draft.use(pod_set.with_spares(controller.pods, kept, wanted))
    if not any(member.uncreated for member in draft.members + draft.spares):
        controller.pods = pod_set.mark_seen(controller.pods)
        if not resting:
            controller.spares_setback = None


def forget_uncreated(draft: Draft) -> None:
    """So that every pod that is left is known to have existed, and is missed if it goes."""
    kept = [spare.id for spare in draft.spares if not spare.uncreated]
    draft.use(pod_set.mark_seen(pod_set.with_spares(draft.controller.pods, kept, len(kept))))


def rest(draft: Draft, why: str) -> None:
    draft.controller.spares_not_before = draft.now + RETRY_INTERVAL
    draft.controller.spares_setback = redaction.without_credentials(why)[:MAX_SETBACK_CHARACTERS]


def _note_setbacks(draft: Draft) -> None:
    avoided, trains = draft.job.status.avoided_nodes or (), draft.controller.phase is Phase.TRAINING
    kept = {spare.node for spare in draft.sound_spares()}
    leaving = {node.name for node in avoided if node.leaving} - kept
    excluded = {node.name for node in avoided if node.strict} - kept
    for spare in draft.spares:
        # Before the launch, one that runs may be there from before its node was excluded.
        is_new = trains or (spare.pod is not None and spare.pod.stage < Stage.RUNNING)
        # As by a `nodeName`, or a scheduler that ignores affinity.
        if spare.node in leaving or (spare.node in excluded and is_new):
            rest(draft, f"pod {spare.name} was put on {spare.node}, which the job avoids")
        node_exclusion.exclude_if_at_fault(draft, spare)
        if spare.loss and not spare.loss.is_preemption:
            rest(draft, f"pod {spare.name} {spare.loss.summary}")
    refusal = draft.observation.refusal
    if refusal and not any(member.uncreated for member in draft.members):
        rest(draft, f"the API server refuses more pods: {refusal.message}")


def _try_lost_nodes_again(draft: Draft) -> None:
    """Or a job could never grow back onto a node that has returned."""
    avoided = draft.status.avoided_nodes or []
    if not any(node.strict and node.lost for node in avoided):
        return
    asked = [spare.pod.since for spare in draft.spares if spare.pod and not spare.node]
    if asked and draft.reached(max(asked) + LOST_NODE_PATIENCE):
        draft.status.avoided_nodes = [
            node.model_copy(update={"strict": False}) if node.lost else node for node in avoided
        ]
        placed = [spare.id for spare in draft.spares if spare.node]
        draft.use(pod_set.with_spares(draft.controller.pods, placed, len(placed)))


def _wanted(draft: Draft) -> int:
    """Those to grow into, and then `sparePods` or one for each pod that is on its way out."""
    pod_revision = draft.observation.pod_revision
    leaving = sum(1 for member in draft.members if member.loss and not member.succeeded)
    if pod_revision.exact_count:
        if pod_revision.conflict:
            return 0
        leaving = 0  # their replacements will inherit their quota
    if moving := moves.replacements_wanted(draft):  # spares on a slow node stay until it is left
        left = draft.nodes_being_left()
        staying = sum(spare.node in left for spare in draft.sound_spares())
        leaving += moving + min(staying, draft.spec.scaling_config.spare_pods)
    if draft.controller.yielded_since:
        return leaving
    return _for_growth(draft) + max(draft.spec.scaling_config.spare_pods, leaving)


def _for_growth(draft: Draft) -> int:
    if draft.spec.suspend or external_queue.grows_by_queueing_anew(draft):
        return 0
    return max(draft.bounds.most - len(draft.members), 0)
