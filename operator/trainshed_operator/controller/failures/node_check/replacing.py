"""What becomes of pods that fail a check.

No pod goes with the only copy of a file, and no worker starts on a node that has miscalculated.
Where both cannot be had, the job waits.
"""

from collections.abc import Collection, Sequence

from trainshed.protocol.checks import Checks, Copy
from trainshed_operator.api.node_check import FailedPod
from trainshed_operator.controller.core import wording
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.failures import node_exclusion
from trainshed_operator.controller.failures.node_check.verdict import Fault

MAX_TRIES = 3  # checks before one start. The last replaces nothing.
FAILED = "failed the check: "

_MAX_BARRED_NODES = 256
_MAX_REASON_CHARACTERS = 400
_MISCALCULATED = "a device has miscalculated there"
_CHECKED_ENOUGH = f"the nodes have been checked {MAX_TRIES} times for this start"


def told(member: Member) -> Checks | None:
    return member.agent.state.preparation.checks if member.agent.state else None


def bar(draft: Draft, members: list[Member]) -> None:
    """Straight from the readings, since a check may be cut short before its verdict."""
    known = draft.controller.barred_nodes or []
    if new := {m.node for m in members if m.node and _miscalculates(m)}.difference(known):
        draft.controller.barred_nodes = [*known, *sorted(new)][-_MAX_BARRED_NODES:]


def meet(draft: Draft, members: list[Member], faults: list[Fault], tries: int) -> list[FailedPod]:
    """A node that is not blamed gets one more pod. One that must serve is left later."""
    check, barred = draft.status.node_check, draft.barred_nodes()
    earlier = {one.node for one in (check and check.failed_pods) or ()}
    blamed = {f.pod.node for f in faults if f.blames_node or f.pod.node in earlier}
    names = {fault.pod.name for fault in faults}
    holders = _find_holders(draft, names, blamed)
    failed, going = [], set()
    for fault in faults:
        pod, node = fault.pod.name, fault.pod.node
        why = wording.one_line(fault.why, _MAX_REASON_CHARACTERS)
        hindrance = holders.get(node if node in blamed else pod)
        if node not in barred and _has_no_other(draft, node):
            hindrance = "no other node would take it"
        hindrance = hindrance or (_CHECKED_ENOUGH if tries >= MAX_TRIES else None)
        reason = f"pod {pod} {FAILED}{why}"
        if not hindrance:
            going.add(pod)
            if node in blamed:
                node_exclusion.exclude(draft, node, reason)
        elif node in blamed and node not in barred:
            later = [*(draft.controller.nodes_to_leave or {}).items(), (node, reason)]
            draft.controller.nodes_to_leave = dict(later[-node_exclusion.MAX_AVOIDED_NODES :])
        message = f"{why}; it stays, since {hindrance}" if hindrance else why
        failed.append(FailedPod(pod=pod, node=node, message=message, replaced=not hindrance))
    nodes = blamed.intersection(one.node for one in failed if one.replaced)
    _replace(draft, [m for m in members if m.name in going or m.node in nodes])
    return failed


def clear_barred_nodes(draft: Draft, members: list[Member], tries: int) -> str | None:
    """Replace the pods there. Returns what the start waits for, or None if there are none."""
    barred = set(draft.barred_nodes())
    if not (there := [member for member in members if member.node in barred]):
        return None
    nodes = sorted(barred.intersection(member.node for member in there))
    holders = _find_holders(draft, (), nodes)
    for member in there:
        is_last = tries >= MAX_TRIES and _miscalculates(member)
        if why := holders.get(member.node or "") or (is_last and _CHECKED_ENOUGH):
            return (
                f"not starting pod {member.name} on {member.node}, as {_MISCALCULATED}; it stays,"
                f" since {why}. Delete the pod to go on without it"
            )
    for node in nodes:
        node_exclusion.exclude(draft, node, _MISCALCULATED)
    _replace(draft, there)
    return f"replacing pod {there[0].name} on {there[0].node}, as {_MISCALCULATED}"


def leave_once_started(draft: Draft) -> None:
    """A move that came before the workers would take the files away before others had them."""
    if not (nodes := draft.controller.nodes_to_leave):
        return
    there = (member.state for member in draft.members if member.node in nodes)
    if all(state and (state.progressed or state.quiet) for state in there):
        suspicion = draft.controller.suspicion
        for node, reason in nodes.items():
            node_exclusion.leave(draft, node, reason)
        # Another check would tell nothing new, and hold up the next restart.
        draft.controller.suspicion, draft.controller.nodes_to_leave = suspicion, None


def _replace(draft: Draft, members: list[Member]) -> None:
    if members:
        draft.replace_pods(members)
        draft.use(draft.controller.pods)


def _has_no_other(draft: Draft, node: str) -> bool:
    avoided = (entry for entry in draft.status.avoided_nodes or () if entry.name == node)
    return any(entry.leaving or (FAILED in entry.reason and not entry.strict) for entry in avoided)


def _find_holders(draft: Draft, pods: Collection[str], nodes: Collection[str]) -> dict[str, str]:
    """What would be lost if all of these went, by the name of the pod or of the node."""
    going: list[Member] = []
    safe: dict[str, float] = {}
    for member in draft.members:
        if member.name in pods or member.node in nodes:
            going.append(member)
        elif not member.loss:
            safe |= {c.name: max(c.time, safe.get(c.name, 0)) for c in _copies(member)}
    found = {}
    for member in going:
        key = member.node if member.node and member.node in nodes else member.name
        who = "it" if member.name in pods else f"pod {member.name}"
        if draft.holds_files(member):
            found[key] = f"{who} has files that no storage keeps"
        elif any(c.is_at_risk and c.time > safe.get(c.name, -1) for c in _copies(member)):
            found[key] = f"{who} may have the only copy of the newest checkpoint"
    return found


def _copies(member: Member) -> Sequence[Copy]:
    return checks.copies if (checks := told(member)) else ()


def _miscalculates(member: Member) -> bool:
    readings = checks.readings if (checks := told(member)) else ()
    return any(device.miscalculates for reading in readings for device in reading.devices)
