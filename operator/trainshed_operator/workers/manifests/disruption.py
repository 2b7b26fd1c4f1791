"""Keeps autoscalers from moving a job's pods only to save a node."""

from trainshed_operator.workers.manifests import template
from trainshed_operator.workers.manifests.template import Manifest

KARPENTER_SPOT = ("karpenter.sh/capacity-type", "spot")  # a node's label

_OF_AUTOSCALER = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_OF_KARPENTER = "karpenter.sh/do-not-disrupt"


def protect(pod: Manifest) -> None:
    """Karpenter would hold to its annotation even on a spot notice, and evict nothing.

    A pod that does not select a spot node may still land on one: see `node_notices`.
    """
    labels, annotations = (template.mapping(pod, "metadata", k) for k in ("labels", "annotations"))
    wanted = {_OF_AUTOSCALER: "false"}
    if KARPENTER_SPOT not in template.peek(pod, "spec", "nodeSelector").items():
        wanted[_OF_KARPENTER] = "true"
    chosen = labels.keys() | annotations.keys()
    annotations |= {key: value for key, value in wanted.items() if key not in chosen}


def allow_scale_down(pod: Manifest, written: Manifest) -> None:
    if _OF_AUTOSCALER not in template.peek(written, "metadata", "annotations"):
        template.peek(pod, "metadata", "annotations").pop(_OF_AUTOSCALER, None)
