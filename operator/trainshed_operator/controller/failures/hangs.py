"""Workers that are alive but get nowhere."""

import datetime

from trainshed.protocol import messages
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member

# Without hangTimeoutS, a silence this long is named in the status. It is also the least that
# hangTimeoutS allows for the first sign of progress, since imports and data loading show none.
NOTABLE_SILENCE = datetime.timedelta(seconds=60)

_NOTICED_AFTER = datetime.timedelta(seconds=messages.QUIET_AFTER_S)


def quiet_since(draft: Draft, members: list[Member]) -> datetime.datetime | None:
    """Since when no rank has progressed. One that works alone keeps the others waiting rightly."""
    agents = [
        member.agent for member in members if not (member.succeeded or member.awaiting_replacement)
    ]
    moments = [agent.quiet_since for agent in agents if agent.connected and agent.quiet_since]
    return max(moments) - _NOTICED_AFTER if agents and len(moments) == len(agents) else None


def is_hung(draft: Draft, members: list[Member]) -> bool:
    seconds = draft.spec.run_config.failure_config.hang_timeout_s
    since = quiet_since(draft, members)
    # Survivors may be waiting for a quorum, which is no fault of theirs.
    if seconds is None or since is None or any(member.awaiting_replacement for member in members):
        return False
    if draft.controller.replicas and draft.controller.replicas.rejoined_at:
        since = max(since, draft.controller.replicas.rejoined_at)
    timeout = datetime.timedelta(seconds=seconds)
    if not any(member.state and member.state.progressed for member in members):
        timeout = max(timeout, NOTABLE_SILENCE)
    return draft.reached(since + timeout)


def describe_silence(draft: Draft) -> str | None:
    since = quiet_since(draft, draft.members)
    if since is None or not draft.reached(since + NOTABLE_SILENCE):
        return None
    advice = "" if draft.spec.run_config.failure_config.hang_timeout_s else "; see hangTimeoutS"
    return f"no rank has made progress since {since:%H:%M:%S} UTC{advice}"
