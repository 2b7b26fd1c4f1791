"""When one pod may have the only copy of the newest checkpoint, and so must not be moved.

That is an `ASYNC` one that was still uploading, or the last save of a pod that is lost. The next
attempt brings it to every pod before its workers start.
"""

from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member


def possible_nodes(draft: Draft) -> set[str | None]:
    """Between two attempts. A drain in which all pods took part has stored everything."""
    if not _saves(draft) or all(member.drained or member.succeeded for member in draft.members):
        return set()
    # A new operator has yet to hear which of them have run.
    used = (m for m in draft.members if not m.agent.state or m.agent.state.attempt)
    failing = {member.node for member in draft.members if _failed_at_once(member)}
    return {member.node for member in used} - failing


def are_shared(draft: Draft) -> bool:
    """While an attempt runs."""
    if draft.status.attempt <= 1:
        return True
    states = (member.state for member in draft.members)
    return any(state and (state.progressed or state.quiet or state.steps) for state in states)


def _saves(draft: Draft) -> bool:
    """A program may name its own storage, of which rank 0's pod alone tells."""
    leader = draft.members[0].state if draft.members else None
    told = leader and leader.progress
    has_run = told and (told.run_path or told.checkpoint)
    return bool(draft.job.storage_path or has_run or not leader)


def _failed_at_once(member: Member) -> bool:
    """Its workers started, so all pods had its copies, and they made no new one."""
    failure, state = member.failure, member.state
    has_run = failure is not None and failure.reason in ("Exception", "ExitCode", "Signal")
    return has_run and not (state and (state.progressed or state.steps))
