"""How long a node lasts once it is told to go, and whether it has been."""

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

from trainshed_operator.api import names
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core.observation import Loss, NodeNotice, Pod, Stage
from trainshed_operator.workers.manifests import disruption

# For any other node: a kubelet tells no one how long its graceful shutdown waits.
LABEL = f"{names.GROUP}/notice-seconds"

RECLAIMED = Loss(Budget.PREEMPTION, "Preempted", "is on a spot node that is being reclaimed")

_SECONDS = {
    # The machine has 30, of which the kubelet keeps half for the system's pods.
    ("cloud.google.com/gke-spot", "true"): 15,
    ("cloud.google.com/gke-preemptible", "true"): 15,
    ("kubernetes.azure.com/scalesetpriority", "spot"): 30,
    ("eks.amazonaws.com/capacityType", "SPOT"): 120,
    disruption.KARPENTER_SPOT: 120,
}


def reclaimed(pods: Mapping[str, Pod], notices: Mapping[str, NodeNotice]) -> dict[str, Pod]:
    """Those that must leave their nodes, although no one has evicted them."""
    return {
        name: dataclasses.replace(pod, loss=RECLAIMED)
        for name, pod in pods.items()
        if (notice := notices.get(pod.node or ""))
        and notice.given_at
        and pod.stage <= Stage.RUNNING
        and not pod.is_lost
    }


def of_node(body: Mapping[str, Any]) -> NodeNotice | None:
    """Karpenter deletes a node on a spot notice, and holds it by a finalizer while it has pods.

    It also deletes nodes that have only expired. Those wait for their pods, so a node that is not
    spot keeps its job.
    """
    metadata = body["metadata"]
    labels = metadata.get("labels", {})
    own = labels.get(LABEL, "")
    known = [seconds for label, seconds in _SECONDS.items() if label in labels.items()]
    if own.isdecimal() and len(own) < 7:
        known = [int(own)]
    if not known:
        return None
    given = disruption.KARPENTER_SPOT in labels.items() and metadata.get("deletionTimestamp")
    return NodeNotice(min(known), datetime.datetime.fromisoformat(given) if given else None)
