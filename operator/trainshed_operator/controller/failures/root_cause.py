"""Which of a broken attempt's many errors caused the others."""

import dataclasses
import re
import signal
from collections.abc import Sequence

from trainshed.protocol.messages import Failure
from trainshed_operator.api import names
from trainshed_operator.api.status import Budget
from trainshed_operator.controller.core import group, imposed_limits
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Loss
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import hangs

_SILENT = Loss(Budget.PREEMPTION, Reason.POD_UNREACHABLE, "stopped answering")
_TERMINATED = Loss(Budget.PREEMPTION, Reason.POD_DELETED, "was terminated")
LINK_LOST = ("LeaderLost", "PeerLost")
# gloo fails in the rank that expected less, whichever of the two made the wrong call.
_MISMATCH = re.compile(r"op\.preamble\.length <= op\.nbytes|distributed collective mismatch")
_ENDING = re.compile(r"exited with code (?P<code>\d{1,3})|was killed by (?P<signal>SIG\w+)")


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
    container: str | None = None
    exit_code: int | None = None  # None for a secondary failure, which no policy is about
    at_start: bool = False  # the pod had a node, and never got as far as running workers
    is_secondary: bool = False  # its rank only waited for another, or lost it
    blames_node: bool = False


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
    are_symptoms = failures and all(is_symptom(failure) for _, failure in failures)
    finding = hangs.explain(members) if are_symptoms else None
    names_nothing = finding is None or (finding.rank is None and finding.reason is Reason.HANG)
    timeouts = [pair for pair in failures if pair[1].timed_out]
    if timeouts and names_nothing and not own_fault:
        return _of_timeout(*timeouts[0], seen=finding.summary if finding else "")
    if finding:
        return _of_finding(finding)
    if not failures:
        return None
    if refusal := hangs.explain_refusal(members, failures[0][1], workers_per_pod):
        return _of_finding(refusal)
    cause = _of_failure(*failures[0])
    if cause.reason == "ExitCode":
        missed = hangs.describe_missed_call(members, failures[0][1].rank)
        return dataclasses.replace(cause, summary=cause.summary + missed)
    return cause


def is_symptom(failure: Failure) -> bool:
    """Whether it leaves open which rank is at fault."""
    return failure.collateral or failure.reason == Reason.HANG or _is_mismatch(failure)


def _is_mismatch(failure: Failure) -> bool:
    return bool(_MISMATCH.search(failure.summary))


def _suspicion(failure: Failure) -> tuple[bool, bool, bool, int, float, int]:
    """The lowest is the likeliest cause."""
    return (
        not failure.permanent,
        failure.collateral,
        is_symptom(failure),
        failure.collectives,
        failure.time,
        failure.rank,
    )


def of_loss(member: Member, loss: Loss, rank: int | None = None) -> Cause:
    cause = of_pod(member.name, member.node, loss)
    limit = imposed_limits.explain(member.pod, loss.reason)
    return dataclasses.replace(cause, rank=rank, summary=cause.summary + limit)


def of_pod(name: str, node: str | None, loss: Loss) -> Cause:
    return Cause(
        loss.budget,
        loss.reason,
        f"pod {name} {loss.summary}",
        loss.detail,
        pod=name,
        node=node,
        error=loss.summary,
        container=loss.container,
        exit_code=loss.exit_code,
    )


def of_failed_start(member: Member, loss: Loss) -> Cause:
    """No worker had run in the pod, so its loss is not the workers' failure."""
    budget = loss.budget and Budget.CONTROLLER
    return dataclasses.replace(of_loss(member, loss), budget=budget, at_start=True)


def _of_failure(member: Member, failure: Failure) -> Cause:
    limit = imposed_limits.explain(member.pod, failure.summary)
    return Cause(
        None if failure.permanent else Budget.WORKER,
        failure.reason,
        f"rank {failure.rank} in pod {member.name} {failure.summary}{limit}",
        failure.detail,
        failure.rank,
        member.name,
        member.node,
        failure.summary,
        container=names.TRAINER_CONTAINER,
        exit_code=None if failure.collateral else _exit_code(failure),
        is_secondary=failure.collateral or _is_mismatch(failure),
    )


def _of_finding(finding: hangs.Finding) -> Cause:
    return Cause(
        Budget.WORKER,
        finding.reason.value,
        finding.summary,
        finding.detail,
        finding.rank,
        finding.member.name if finding.member else None,
        finding.member.node if finding.member else None,
        finding.error,
        blames_node=finding.blames_node,
    )


def _of_timeout(member: Member, failure: Failure, seen: str) -> Cause:
    """It names no rank, pod or node: those that it could name have only waited."""
    summary = (
        "a wait for other ranks timed out, which is only a symptom, and no rank is known to be at"
        f" fault: rank {failure.rank} in pod {member.name} {failure.summary}"
    )
    return Cause(Budget.WORKER, Reason.COLLECTIVE_TIMEOUT, summary, f"{failure.detail}\n{seen}")


def _exit_code(failure: Failure) -> int | None:
    """As a container's would be. Read from the summary, which agents of every release write."""
    if failure.reason not in ("Exception", "ExitCode", "Signal"):
        return None
    if failure.exit_code or failure.reason == "Exception":
        return failure.exit_code or 1
    if not (ending := _ENDING.match(failure.summary)):
        return None
    if ending["code"]:
        return int(ending["code"])
    number = signal.Signals.__members__.get(ending["signal"])
    return number and 128 + number
