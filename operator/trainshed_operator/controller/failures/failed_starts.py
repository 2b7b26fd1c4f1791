"""Pods that get a node and do not start. Unlike a wait for room, that seldom mends by itself."""

from trainshed_operator.api.spec import UNLIMITED
from trainshed_operator.api.starts import FailedStarts
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import node_exclusion
from trainshed_operator.controller.failures.failure_policy import Limit
from trainshed_operator.controller.failures.root_cause import Cause

RETRIES = 3
RETRIES_ONCE_RUN = 10  # such pods have started before, so an outage is the likelier cause


def note(draft: Draft, cause: Cause) -> Limit | None:
    """Count a try. Returns the limit, if that is now exceeded."""
    assert cause.pod
    before = draft.controller.failed_starts
    if before and pod_set.serial(cause.pod) <= before.serial:
        return None  # the pods of one try fail one after another
    tries, serial = before.count + 1 if before else 1, draft.controller.pods.last_serial
    draft.controller.failed_starts = FailedStarts(count=tries, serial=serial, node=cause.node)
    if before and cause.node and cause.node == before.node:
        _doubt_node(draft, cause, cause.node)
    allowed = _allowed(draft)
    return Limit("maxStartFailures", allowed) if UNLIMITED < allowed < tries else None


def forget(draft: Draft) -> None:
    """Workers are starting, or the user has stepped in."""
    draft.controller.failed_starts = draft.controller.stuck = None


def _allowed(draft: Draft) -> int:
    config = draft.spec.run_config.failure_config
    if config.max_start_failures is not None:
        return config.max_start_failures
    if config.controller_failure_limit is not None:
        return UNLIMITED
    return RETRIES_ONCE_RUN if draft.status.attempt else RETRIES


def _doubt_node(draft: Draft, cause: Cause, node: str) -> None:
    """An init container may be checking the node, so it counts if it passes on others."""
    if cause.reason in (Reason.SIDECAR_FAILED, Reason.START_TIMEOUT):
        return
    if node_exclusion.stands_out(draft, node) or not cause.container:
        node_exclusion.avoid_for_start(draft, node, cause.summary)
