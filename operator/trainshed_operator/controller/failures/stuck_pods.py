"""Pods that their nodes keep trying to start, in vain, while the job's other pods hold their GPUs.

Only failure is timed. A pull or an init container that is merely slow takes as long as it likes.
"""

import datetime
from typing import NamedTuple

from trainshed_operator.api.starts import Stuck
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core import pulls
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import node_exclusion
from trainshed_operator.controller.failures.root_cause import Cause

# A node that cannot pull an image that other nodes run is left after this long.
MOVE_AFTER = datetime.timedelta(seconds=60)
# A missing Secret or ConfigMap, or a malformed name, is the same on every node.
_OWN_MISTAKES = ("CreateContainerConfigError", "InvalidImageName")


class Overdue(NamedTuple):
    member: Member
    cause: Cause
    only_moves: bool  # its node is now excluded, and nothing is charged


def find_overdue(draft: Draft, members: list[Member]) -> Overdue | None:
    """One pod is timed at a time, so that the status does not grow with the job."""
    stuck = {m.name: m for m in members if m.pod and m.pod.stuck_on and not m.loss}
    timed = draft.controller.stuck
    if not (timed and timed.pod in stuck):
        timed = Stuck(pod=next(iter(stuck)), since=draft.now) if stuck else None
    draft.controller.stuck = timed
    if timed is None:
        return None
    member, timeout = stuck[timed.pod], draft.observation.start_timeout
    pod, node = member.pod, member.node
    assert pod
    assert node
    if pod.activity == pulls.PULLING:  # the pod shows its last error until a pull has ended
        return None
    summary = f"pod {member.name} cannot start: {pod.obstacle}"
    is_overdue = draft.lasted(timed.since, timeout)
    may_move = pod.stuck_on in pulls.PULL_FAILURES and node_exclusion.may_leave(draft, node)
    if not (is_overdue or (may_move and draft.lasted(timed.since, MOVE_AFTER))):
        return None
    draft.controller.stuck = None
    fails_everywhere = len({each.node for each in stuck.values()}) > 1
    is_the_specs = pod.stuck_on in _OWN_MISTAKES
    if not is_the_specs and (node_exclusion.stands_out(draft, node) or not fails_everywhere):
        node_exclusion.avoid_for_start(draft, node, summary)
    if is_overdue:
        summary = f"after {timeout.total_seconds():g} s, {summary}"
    cause = Cause(
        Budget.CONTROLLER, Reason.START_TIMEOUT, summary, pod=pod.name, node=node, at_start=True
    )
    return Overdue(member, cause, only_moves=not is_overdue)
