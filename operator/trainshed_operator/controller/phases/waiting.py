"""A group that is not complete yet: what it waits for, and when that has taken too long."""

import datetime

from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core import reasons
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Stage
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.core.wording import count
from trainshed_operator.controller.failures.root_cause import Cause
from trainshed_operator.controller.scaling import external_queue, obstacles, yielding

LAUNCH_TIMEOUT = datetime.timedelta(seconds=20)  # for an agent to answer the order to run


def report(draft: Draft) -> None:
    waiting = [member for member in draft.members if not member.ready]
    needed = count(len(draft.members), "pod")
    if draft.bounds.most > len(draft.members):
        needed = f"at least {needed}"
    progress = f"{len(draft.members) - len(waiting)} of {needed} ready"
    if any(member.uncreated for member in waiting):
        if old := external_queue.in_the_way(draft):
            why = f"the queue admits no replacement until pod {old.name} has ended"
            draft.say(f"{progress}: {why}", Reason.WAITING_FOR_PODS)
        elif draft.status.reason not in (*reasons.REFUSALS, Reason.POD_REPLACED):
            draft.say(progress, Reason.WAITING_FOR_PODS)
        return

    why, reason = _explain(draft, waiting)
    draft.say(f"{progress}: {why}" if why else progress, reason)


def _explain(draft: Draft, waiting: list[Member]) -> tuple[str, Reason]:
    """What holds the first pod up or, if none is held up, what the first is busy with."""
    activity = ""
    for member in waiting:
        assert member.pod is not None
        if draft.observation.queue_message and member.pod.stage is Stage.UNSCHEDULED:
            return draft.observation.queue_message, Reason.QUEUED
        if obstacle := obstacles.find(draft, member):
            text = obstacle.text
            if member.pod.short_of and (prospects := yielding.describe_prospects(draft)):
                text = f"{text.rstrip('.')}; {prospects}"
            return f"pod {member.name} {text}", obstacle.reason
        if member.pod.activity and not activity:
            activity = f"pod {member.name} {member.pod.activity}"
    return activity, Reason.WAITING_FOR_PODS


def find_timeout(draft: Draft) -> Cause | None:
    members, timeout = draft.members, draft.observation.start_timeout
    if any(member.uncreated for member in members):
        return None
    # As in Ray, an elastic job waits for its minimum with no limit, if it is in no one's way.
    holds_part = any(member.node for member in members)
    if draft.spec.scaling_config.max_workers and not yielding.has_held_too_long(draft, holds_part):
        return None
    for member in reversed(members):
        assert member.pod is not None
        # Pulling an image or running an init container may take as long as it likes.
        if (
            member.ready
            or member.pod.stage is Stage.STARTING
            or member.pod.stuck_on  # `stuck_pods` times it
            or external_queue.holds(draft, member.pod)
        ):
            continue
        since = member.agent.disconnected_at or member.pod.since
        if draft.reached(since + timeout) and draft.phase_lasted(timeout):
            obstacle = obstacles.find(draft, member)
            why = obstacle.text if obstacle else "is still not ready"
            summary = f"after {timeout.total_seconds():g} s, pod {member.name} {why}"
            return Cause(
                Budget.CONTROLLER, Reason.START_TIMEOUT, summary, pod=member.name, node=member.node
            )
    return None
