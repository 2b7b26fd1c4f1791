"""Keeps the job's avoided nodes in step with what the cluster says of their health."""

import datetime

from trainshed_operator.controller.admission import fit
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.failures import node_exclusion

_UNHEALTHY = "it is unhealthy: "
# After an outage of the API server, sound nodes can be Unknown for over a minute, as their kubelets
# have backed off. By default, Kubernetes evicts the pods of such a node after five minutes.
_SILENCE = datetime.timedelta(seconds=120)


def note(draft: Draft) -> None:
    for entry in draft.status.avoided_nodes or ():
        if entry.reason.startswith(_UNHEALTHY) and not ailment(draft, entry.name):
            node_exclusion.clear(draft, entry.name)
    if draft.observation.ailments:
        # A pod that does not answer cannot be drained. If its node has died, it will be lost.
        pods = (m for m in draft.members + draft.spares if not (m.loss or m.agent.problem))
        nodes = dict.fromkeys(member.node for member in pods)
        for node in filter(None, nodes):
            if why := ailment(draft, node):
                node_exclusion.leave(draft, node, _UNHEALTHY + why)


def ailment(draft: Draft, node: str | None) -> str | None:
    """The first of the node's that the job does not tolerate."""
    if not (ailments := draft.observation.ailments.get(node or "")):
        return None
    needs = next(filter(None, (pod.needs for pod in draft.observation.pods.values())), None)
    avoided = draft.status.avoided_nodes or ()
    was_ill = any(entry.name == node and entry.reason.startswith(_UNHEALTHY) for entry in avoided)
    for summary, taint, silent_since in ailments:
        if taint and needs and fit.is_tolerated(taint, needs.tolerations):
            continue
        if was_ill or not silent_since or draft.reached(silent_since + _SILENCE):
            return summary
    return None
