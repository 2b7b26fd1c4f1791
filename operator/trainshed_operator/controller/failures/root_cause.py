"""Which of a broken attempt's many errors caused the others."""

import dataclasses
from collections.abc import Sequence

from trainshed.protocol.messages import Failure
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Loss
from trainshed_operator.controller.core.reasons import Reason

_SILENT = Loss(Budget.PREEMPTION, Reason.POD_UNREACHABLE, "stopped answering")
_TERMINATED = Loss(Budget.PREEMPTION, Reason.POD_DELETED, "was terminated")
LINK_LOST = ("LeaderLost", "PeerLost")


@dataclasses.dataclass(frozen=True)
class Cause:
    budget: Budget | None  # None: no retry can fix it
    reason: str
    summary: str  # a clause: "rank 1 in pod x raised ValueError: bad batch"
    detail: str = ""
    rank: int | None = None
    pod: str | None = None
    node: str | None = None
    error: str = ""  # the summary without the rank and the pod


def find(members: Sequence[Member], workers_per_pod: int, announced: bool) -> Cause | None:
    """The cause, once every member has settled or has had its time to.

    In a drain that was `announced`, ranks lose their peers without anything having failed.
    """
    unfinished = [member for member in members if not member.succeeded]
    failures = sorted(
        (
            (member, member.failure)
            for member in unfinished
            if member.failure and not (announced and member.failure.collateral)
        ),
        key=lambda pair: _suspicion(pair[1]),
    )
    # Being taken away explains any error, so it comes before a pod that died by its own fault.
    losses = sorted(
        ((member, member.loss) for member in unfinished if member.loss),
        key=lambda pair: not pair[1].is_preemption,
    )
    own_fault = failures and not failures[0][1].collateral
    # The event that says so of the pod may be late, or lost.
    losses += [(m, _TERMINATED) for m in unfinished if m.terminating and not m.loss]
    if not (announced or own_fault):
        losses += [
            (member, _SILENT) for member in unfinished if not (member.settled or member.loss)
        ]

    if losses and not (failures and failures[0][1].permanent):
        member, loss = losses[0]
        return of_loss(member, loss, group.first_rank(members, member, workers_per_pod))
    if not own_fault and (cut := [pair for pair in failures if pair[1].reason in LINK_LOST]):
        # Every agent is back and none saw a fault of its own, so the network had one.
        return dataclasses.replace(_of_failure(*cut[0]), budget=Budget.PREEMPTION)
    return _of_failure(*failures[0]) if failures else None


def _suspicion(failure: Failure) -> tuple[bool, bool, int, float, int]:
    """The lowest is the likeliest cause."""
    return (
        not failure.permanent,
        failure.collateral,
        failure.collectives,
        failure.time,
        failure.rank,
    )


def of_loss(member: Member, loss: Loss, rank: int | None = None) -> Cause:
    summary = f"pod {member.name} {loss.summary}"
    return Cause(
        loss.budget, loss.reason, summary, loss.detail, rank, member.name, member.node, loss.summary
    )


def of_failed_start(member: Member, loss: Loss) -> Cause:
    """No worker had run in the pod, so its loss is not the workers' failure."""
    return dataclasses.replace(of_loss(member, loss), budget=loss.budget and Budget.CONTROLLER)


def _of_failure(member: Member, failure: Failure) -> Cause:
    return Cause(
        None if failure.permanent else Budget.WORKER,
        failure.reason,
        f"rank {failure.rank} in pod {member.name} {failure.summary}",
        failure.detail,
        failure.rank,
        member.name,
        member.node,
        failure.summary,
    )
