"""Failures that keep coming: the same error with no progress, or on the same node.

A failure that may be a node's or a rank's is put to a test: after the second, the node's ranks go
to other pods. Only if the third stays behind is the node left.
"""

import datetime
import re
import zlib

from trainshed_operator.api.status import Streak
from trainshed_operator.controller.core import group, pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import (
    failure_policy,
    node_evidence,
    node_exclusion,
    suspicion,
)
from trainshed_operator.controller.failures.node_evidence import Evidence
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
    streak = Streak(error=error, errors=before.errors + 1 if repeated else 1)
    _judge_node(draft, cause, before, streak)
    draft.controller.streak = streak
    if streak.errors == 1:
        return None
    delay = failure_policy.backoff(streak.errors - 1)
    draft.controller.not_before = draft.now + delay
    return (
        f"backing off for {delay.total_seconds():g} s, since the same error has come"
        f" {streak.errors} times with no progress"
    )


def note_in_group(draft: Draft, cause: Cause, index: int, failures: int) -> None:
    """Take in a replica group's failure, the last of so many in a row. Its ranks cannot move."""
    evidence = node_evidence.weigh(cause)
    if not cause.node or evidence < Evidence.HARDWARE or failures > FAILURES_TO_EXCLUDE_A_NODE:
        return
    if evidence is Evidence.PROOF:
        node_exclusion.exclude(draft, cause.node, cause.summary)
    elif failures == FAILURES_TO_EXCLUDE_A_NODE:
        node_exclusion.exclude(draft, cause.node, f"replica group {index} kept failing there")


def move_ranks(draft: Draft) -> bool:
    """Before a launch: whether the ranks of a node in doubt have just gone to other pods."""
    streak = draft.controller.streak
    if not streak or streak.node_failures < FAILURES_TO_EXCLUDE_A_NODE - 1:
        return False
    ranked = group.in_rank_order(draft.members)
    if _node_of(draft, ranked, streak.rank) != streak.node:
        return False
    if not (order := _with_rank_moved(draft, streak)):
        return False
    pods = draft.controller.pods
    draft.use(pod_set.assign(pods, [member.id for member in order], pods.spares))
    return True


def _judge_node(draft: Draft, cause: Cause, before: Streak, streak: Streak) -> None:
    if cause.reason == Reason.COLLECTIVE_TIMEOUT:
        suspicion.note(draft, None, "a collective timed out, and no rank is known to be at fault")
    evidence = node_evidence.weigh(cause)
    if not cause.node or evidence is Evidence.NONE:
        return
    streak.node, streak.rank, streak.node_failures = cause.node, cause.rank, 1
    # A node that holds all of the pods is where every failure happens, so that says nothing of it
    # unless the job is getting nowhere.
    stands_out = any(member.node != cause.node for member in draft.members)
    if cause.node == before.node and before.node_failures and (stands_out or streak.errors > 1):
        streak.node_failures = min(before.node_failures + 1, FAILURES_TO_EXCLUDE_A_NODE)
        streak.rank = before.rank
    if streak.errors > FAILURES_TO_EXCLUDE_A_NODE:
        # It has outlasted a move, so it is the program's.
        if before.node_failures == 0 and before.node != cause.node:
            node_exclusion.clear(draft, before.node)
        streak.node_failures = 1
        return
    if evidence >= Evidence.HARDWARE or streak.node_failures > 1:
        suspicion.note(draft, cause.node, cause.summary)
    if why := _verdict(draft, cause, evidence, streak):
        node_exclusion.exclude(draft, cause.node, why)
        streak.node_failures = 0


def _verdict(draft: Draft, cause: Cause, evidence: Evidence, streak: Streak) -> str | None:
    """Why the node is to be left, if it is."""
    if evidence is Evidence.PROOF:
        return cause.summary
    if streak.node_failures < FAILURES_TO_EXCLUDE_A_NODE:
        return None
    why = f"{streak.node_failures} failures in a row began there"
    if _node_of(draft, group.in_rank_order(draft.members), streak.rank) not in (None, cause.node):
        return f"{why}, although its ranks had moved"
    return why if evidence is Evidence.HARDWARE else None


def _with_rank_moved(draft: Draft, streak: Streak) -> list[Member] | None:
    """An order of the pods that has the rank on another node."""
    if any(map(draft.holds_files, draft.members)) or draft.controller.replicas:
        return None  # a rank must find the files that it wrote
    ranked = group.in_rank_order(draft.members)
    there = [member for member in ranked if member.node == streak.node]
    others = [member for member in ranked if member.node != streak.node]
    orders = (others + there, there + others)
    return next((one for one in orders if _node_of(draft, one, streak.rank) != streak.node), None)


def _node_of(draft: Draft, ranked: list[Member], rank: int | None) -> str | None:
    if rank is None or rank >= len(ranked) * draft.workers_per_pod:
        return None
    return ranked[rank // draft.workers_per_pod].node


def _seems_to_progress(draft: Draft, cause: Cause) -> bool:
    lasted = draft.now - (draft.controller.launched_at or draft.now) >= PROGRESS_TIME
    # A kill from outside says nothing about the next attempt, if this one was under way.
    under_way = any(member.state and member.state.progressed for member in draft.members)
    return lasted or (under_way and "SIGKILL" in cause.error)
