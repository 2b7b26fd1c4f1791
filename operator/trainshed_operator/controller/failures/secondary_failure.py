"""Secondary failures: those that only say that a peer has gone."""

import datetime

from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member

# A rank's peers can notice its exception before it has reported it. Stopping the group at once
# could kill that rank, and lose the primary failure.
PRIMARY_FAILURE_WAIT = datetime.timedelta(seconds=2)


def is_only_fault(member: Member) -> bool:
    return bool(not member.loss and member.failure and member.failure.collateral)


def awaits_primary(draft: Draft, broken: list[Member]) -> bool:
    if not all(map(is_only_fault, broken)):
        return False
    first_heard = min(member.agent.failure_heard_at or draft.now for member in broken)
    return not draft.reached(first_heard + PRIMARY_FAILURE_WAIT)
