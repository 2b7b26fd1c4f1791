"""When a driver or a GPU that does not suit the job is no longer put down to one node."""

import dataclasses

from trainshed.protocol import gpus
from trainshed_operator.api.status import Phase
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures.root_cause import Cause

NODES_TO_TRY = 3  # or an autoscaler would buy one after another

_NEVER_RAN = (None, Reason.GPU_UNSUITED, Reason.GPU_UNUSABLE)


def weigh(draft: Draft, cause: Cause) -> Cause:
    """The cause, made final if the job has never run and other nodes are no better."""
    has_run = any(attempt.reason not in _NEVER_RAN for attempt in draft.status.history or ())
    others_train = draft.controller.phase is Phase.TRAINING  # it is one replica group's
    if cause.reason != Reason.GPU_UNSUITED or has_run or others_train:
        return cause
    tried = [node for node in draft.status.avoided_nodes or () if gpus.TROUBLE in node.reason]
    names = {node.name for node in tried} | {cause.node}
    if len(names) >= NODES_TO_TRY:
        why = f"{len(names)} nodes have been tried"
    elif any(node.name == cause.node and not node.strict for node in tried):
        why = "no other node would take it"
    else:
        return cause
    return dataclasses.replace(cause, budget=None, summary=f"{cause.summary} ({why})")
