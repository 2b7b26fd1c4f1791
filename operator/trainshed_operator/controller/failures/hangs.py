"""Workers that are alive but get nowhere."""

import dataclasses
import datetime
import re
from collections.abc import Sequence

from trainshed.protocol import messages, stalls
from trainshed_operator.api.stall import Stall
from trainshed_operator.api.status import Phase
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import stall_verdict, stall_wording
from trainshed_operator.controller.failures.stall_verdict import Kind

# Without hangTimeoutS, a silence this long is named in the status. It is also the least that
# hangTimeoutS allows for the first sign of progress, since imports and data loading show none.
NOTABLE_SILENCE = datetime.timedelta(seconds=60)

_NOTICED_AFTER = datetime.timedelta(seconds=messages.QUIET_AFTER_S)
# What no wait can mend is named sooner.
_HOPELESS_SILENCE = datetime.timedelta(seconds=10)
_HOPELESS = {Kind.LEFT: Reason.LEFT_EARLY, Kind.MISMATCH: Reason.COLLECTIVE_MISMATCH}
# How the agents of every release refuse `report()` and its like.
_REFUSAL = re.compile(
    r"raised CollectiveError: (?:(?P<calls>rank.*): all ranks must make the same calls"
    r"|(?P<call>\w+\(\)) cannot complete: ranks? (?P<rank>[0-9]{1,9}).* finished without calling)"
)


@dataclasses.dataclass(frozen=True)
class Finding:
    reason: Reason
    summary: str  # a clause: "rank 2 in pod x hung at train.py:9 in f, while ..."
    detail: str
    error: str  # the same for each attempt that stalls in the same way
    rank: int | None = None  # None if no rank stands out
    member: Member | None = None
    blames_node: bool = False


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


def explain(members: Sequence[Member]) -> Finding | None:
    """Why an attempt has ended in which no rank failed by its own fault.

    None if the ranks' reports show nothing, as after a broken connection, or if there are none.
    """
    failures = [member.failure for member in members if member.failure]
    reports = [report for member in members if member.state for report in member.state.ranks]
    has_lasted = any(one.state == "failed" and one.has_waited for one in reports) or any(
        one.reason == Reason.HANG or one.timed_out for one in failures
    )
    return _find(members, has_lasted=has_lasted, has_ended=True)


def explain_refusal(
    members: Sequence[Member], failure: messages.Failure, workers_per_pod: int
) -> Finding | None:
    """The rank that raises this has only waited for one that left, or that made another call."""
    if not (said := _REFUSAL.match(failure.summary)):
        return None
    if said["calls"]:
        summary = f"the ranks' calls do not match: {said['calls']}"
        return Finding(Reason.COLLECTIVE_MISMATCH, summary, failure.detail, said["calls"])
    rank, ordered = int(said["rank"]), group.in_rank_order(members)
    place = rank // workers_per_pod
    # Not in a replica group that counts its ranks apart, nor if a pod has left no trace.
    if place >= len(ordered) or (
        group.first_rank(members, ordered[place], workers_per_pod) != place * workers_per_pod
    ):
        return None
    member, waited = ordered[place], f"rank {failure.rank} waited in {said['call']}"
    summary = f"rank {rank} in pod {member.name} finished, while {waited}"
    return Finding(Reason.LEFT_EARLY, summary, failure.detail, "finished", rank, member)


def describe_missed_call(members: Sequence[Member], rank: int) -> str:
    """For a rank that has exited with an error, a clause to end a message with, or nothing."""
    reports = [
        dataclasses.replace(report, state="finished") if report.rank == rank else report
        for member in members
        for report in (member.state.ranks if member.state else ())
    ]
    verdict = stall_verdict.judge(reports, has_lasted=False)
    if not (verdict and verdict.kind is Kind.LEFT and verdict.culprits == [rank]):
        return ""
    # The error of such a call says this itself.
    others = [side for side in verdict.others if not side[0].endswith(f"{stalls.OWN_GROUP})")]
    said = stall_wording.summary(dataclasses.replace(verdict, others=others), "", has_ended=True)
    return said and f", while {said}"


def note(draft: Draft) -> None:
    draft.status.stall = _stall(draft)


def describe_silence(draft: Draft) -> str | None:
    """Once it has lasted for a minute."""
    since = quiet_since(draft, draft.members)
    return describe_stall(draft) if since and draft.reached(since + NOTABLE_SILENCE) else None


def describe_stall(draft: Draft) -> str | None:
    since, stall = quiet_since(draft, draft.members), _stall(draft)
    if since is None or not (stall or draft.reached(since + NOTABLE_SILENCE)):
        return None
    advice = "" if draft.spec.run_config.failure_config.hang_timeout_s else "; see hangTimeoutS"
    where = f": {stall.message}" if stall else ""
    return f"no rank has made progress since {since:%H:%M:%S} UTC{where}{advice}"


def _stall(draft: Draft) -> Stall | None:
    if draft.controller.phase not in (Phase.TRAINING, Phase.DRAINING):
        return None
    members = [member for member in draft.members if not member.awaiting_replacement]
    since = quiet_since(draft, members)
    if since is None or not draft.reached(since + _HOPELESS_SILENCE):
        return None
    if not all(member.state and member.state.ranks for member in members):
        return None  # a pod has yet to look, or runs the agent of release 0.1.0
    found = _find(members, has_lasted=True, has_ended=False)
    if not found or (found.reason is Reason.HANG and not draft.reached(since + NOTABLE_SILENCE)):
        return None
    return Stall(
        reason=Reason.NO_PROGRESS.value if found.reason is Reason.HANG else found.reason.value,
        message=found.summary,
        since=since.replace(microsecond=0),
        rank=found.rank,
        pod=found.member.name if found.member else None,
        node=found.member.node if found.member else None,
        stack=found.detail or None,
    )


def _find(members: Sequence[Member], *, has_lasted: bool, has_ended: bool) -> Finding | None:
    told = [(member, report) for member in members if member.state for report in member.state.ranks]
    reports = {report.rank: report for _, report in told}
    if not (verdict := stall_verdict.judge([*reports.values()], has_lasted=has_lasted)):
        return None
    rank = min(verdict.culprits, default=None)
    member, own, culprit = None, verdict.kind.name, ""
    if rank is not None:
        member = next(member for member, report in told if report is reports[rank])
        own = stall_wording.own_part(verdict, reports[rank], has_ended=has_ended)
        culprit = f"rank {rank} in pod {member.name} {own}"
    return Finding(
        reason=_HOPELESS.get(verdict.kind, Reason.HANG),
        summary=stall_wording.summary(verdict, culprit, has_ended=has_ended),
        detail=stall_wording.stacks(verdict, reports),
        error=own,
        rank=rank,
        member=member,
        blames_node=verdict.blames_node,
    )
