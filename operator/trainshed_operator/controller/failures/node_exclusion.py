"""The nodes that a job's pods keep off, until they fit nowhere else."""

import datetime

from trainshed.protocol import redaction
from trainshed_operator.api.status import AvoidedNode
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Pod, Stage
from trainshed_operator.controller.failures import suspicion

MAX_AVOIDED_NODES = 16
# A pod that has fitted nowhere else for this long may go to an avoided node after all.
RELAX_AFTER = datetime.timedelta(seconds=60)
_MAX_REASON_CHARACTERS = 200
_NO_START = "a pod did not start there: "


def exclude(
    draft: Draft, node: str, reason: str, *, lost: bool = False, strict: bool = True
) -> None:
    if any(member.node == node and draft.holds_files(member) for member in draft.members):
        return  # the job would have to leave them behind
    _add(draft, AvoidedNode(name=node, reason=reason, lost=lost, strict=strict))


def leave(draft: Draft, node: str, reason: str) -> None:
    """Have `scaling.moves` take the job off a node where its pods still work."""
    leaving = draft.nodes_being_left()
    if node in leaving or draft.excludes(node):
        return
    # It would push another out, which would be added again in the next step.
    if len(draft.status.avoided_nodes or ()) >= MAX_AVOIDED_NODES:
        avoided = draft.status.avoided_nodes or []
        used = {member.node for member in draft.members + draft.spares}
        if not (unused := [e.name for e in avoided if not e.leaving and e.name not in used]):
            return
        clear(draft, unused[0])
    _add(draft, AvoidedNode(name=node, reason=reason, strict=False, leaving=True))
    if any(member.node == node for member in draft.members):
        suspicion.note(draft, node, f"{node} is to be left, as {reason}")


def have_left(draft: Draft, node: str) -> None:
    for entry in draft.status.avoided_nodes or ():
        if entry.name == node:
            _add(draft, AvoidedNode(name=node, reason=entry.reason))


def _add(draft: Draft, new: AvoidedNode) -> None:
    new.reason = redaction.without_credentials(new.reason)[:_MAX_REASON_CHARACTERS]
    others = [entry for entry in draft.status.avoided_nodes or () if entry.name != new.name]
    draft.status.avoided_nodes = [*others, new][-MAX_AVOIDED_NODES:]


def exclude_if_at_fault(draft: Draft, member: Member) -> None:
    """Exclude the node of a lost pod, if the loss was its doing."""
    if member.loss and member.loss.blames_node and member.node and not draft.excludes(member.node):
        reason = f"pod {member.name} {member.loss.summary}"
        exclude(draft, member.node, reason, lost=member.loss.is_preemption)


def stands_out(draft: Draft, node: str) -> bool:
    """Whether the job's pods have started on other nodes, and none on this one."""
    pods = draft.members + draft.spares
    started = {m.node for m in pods if m.ready or (m.working and m.state and not m.loss)}
    return bool(started) and node not in started


def may_leave(draft: Draft, node: str) -> bool:
    """Each node is left once, and only so many are, or a pod could move for ever."""
    avoided = [entry.name for entry in draft.status.avoided_nodes or ()]
    is_new = node not in avoided and len(avoided) < MAX_AVOIDED_NODES
    return is_new and stands_out(draft, node)


def avoid_for_start(draft: Draft, node: str, why: str) -> None:
    """Without evidence against the node, the next try merely prefers another."""
    exclude(draft, node, _NO_START + why, strict=draft.excludes(node) or may_leave(draft, node))


def clear_started(draft: Draft) -> None:
    """A node that could not start a pod has now started one."""
    started = {member.node for member in draft.members if member.ready}
    for entry in draft.status.avoided_nodes or ():
        if entry.reason.startswith(_NO_START) and entry.name in started:
            clear(draft, entry.name)


def clear(draft: Draft, node: str | None) -> None:
    others = [entry for entry in draft.status.avoided_nodes or () if entry.name != node]
    draft.status.avoided_nodes = others or None


def relax(draft: Draft, members: list[Member], placing_since: datetime.datetime | None) -> bool:
    """True if those without a node are being replaced by pods that merely prefer other nodes."""
    avoided, controller = draft.status.avoided_nodes or [], draft.controller
    unplaced = [m for m in members if m.pod and m.pod.stage is Stage.UNSCHEDULED]
    tried = any(m.pod and _has_had_its_chance(draft, m.pod) for m in unplaced)
    barred = draft.barred_nodes()
    if not tried or not any(node.strict and node.name not in barred for node in avoided):
        controller.unfitted_since = None
        return False
    controller.unfitted_since = max(
        controller.unfitted_since or draft.now, placing_since or draft.now
    )
    patience = min(RELAX_AFTER, draft.observation.start_timeout / 2)  # a timeout resets the clock
    if not draft.reached(controller.unfitted_since + patience):
        return False
    controller.unfitted_since = None
    draft.status.avoided_nodes = [
        node if node.name in barred else node.model_copy(update={"strict": False})
        for node in avoided
    ]
    draft.replace_pods(unplaced)
    return True


def _has_had_its_chance(draft: Draft, pod: Pod) -> bool:
    """A wait in a queue says nothing about the nodes."""
    return not pod.gated and (bool(pod.obstacle) or not draft.observation.pod_revision.held)
