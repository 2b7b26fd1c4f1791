"""Failures that keep coming: the same error with no progress, or on the same node."""

import datetime
import re
import zlib

from trainshed_operator.api.status import Streak
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import failure_policy, node_exclusion
from trainshed_operator.controller.failures.root_cause import Cause
from trainshed_operator.controller.run import progress

FAILURES_TO_EXCLUDE_A_NODE = 3

# Of a program that keeps its own checkpoints, all that we know is how long it ran.
PROGRESS_TIME = datetime.timedelta(seconds=30)


def note(draft: Draft, cause: Cause) -> str | None:
    """Take in a worker's failure. If the restart must wait, say why."""
    before = draft.controller.streak or Streak()
    reported = progress.latest(draft)
    stored = draft.status.checkpoint
    # A framework's may be the one of a drain long ago, and is written too late to go by.
    checkpoint = (reported and reported.checkpoint) or (
        stored if stored and stored.step is None else None
    )
    seen = (cause.reason, re.sub(r"\d+", "", cause.error), checkpoint and checkpoint.path)
    error = zlib.crc32(repr((seen, checkpoint and sorted(checkpoint.metrics.items()))).encode())
    repeated = error == before.error and (bool(checkpoint) or not _seems_to_progress(draft, cause))

    # A node that holds all of the pods is where every failure happens, so that says nothing of it
    # unless the job is getting nowhere.
    stands_out = any(member.node != cause.node for member in draft.members)
    node = suspected_node(cause)
    again = node == before.node and (stands_out or repeated)
    streak = Streak(
        error=error,
        errors=before.errors + 1 if repeated else 1,
        node=node,
        node_failures=before.node_failures + 1 if again else 1,
    )
    if streak.errors > FAILURES_TO_EXCLUDE_A_NODE:
        # It has outlasted a move, so it is the program's.
        if before.node_failures == 0 and before.node != node:
            node_exclusion.clear(draft, before.node)
    elif streak.node and streak.node_failures >= FAILURES_TO_EXCLUDE_A_NODE:
        why = f"{streak.node_failures} failures in a row began there"
        node_exclusion.exclude(draft, streak.node, why)
        streak.node_failures = 0
    draft.controller.streak = streak
    if streak.errors == 1:
        return None
    delay = failure_policy.backoff(streak.errors - 1)
    draft.controller.not_before = draft.now + delay
    return (
        f"backing off for {delay.total_seconds():g} s, since the same error has come"
        f" {streak.errors} times with no progress"
    )


def suspected_node(cause: Cause) -> str | None:
    return None if cause.reason == Reason.SIDECAR_FAILED else cause.node


def _seems_to_progress(draft: Draft, cause: Cause) -> bool:
    lasted = draft.now - (draft.controller.launched_at or draft.now) >= PROGRESS_TIME
    # A kill from outside says nothing about the next attempt, if this one was under way.
    under_way = any(member.state and member.state.progressed for member in draft.members)
    return lasted or (under_way and "SIGKILL" in cause.error)
