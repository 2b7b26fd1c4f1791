"""Judges the CRD and the operator: whether they are there, and fit each other and this client."""

from trainshed_client.doctor import rights
from trainshed_client.doctor.facts import Facts
from trainshed_client.doctor.findings import Check, Finding, Outcome
from trainshed_operator.api import names, release

_CRD = f"{names.PLURAL}.{names.GROUP}"
_LEAST_WAIT_S = 10.0  # an operator that is silent for less may only be busy
_MOST_NAMED = 4
_UPGRADE = "Have an administrator upgrade the chart, which brings the CRD and the operator."
_MATCH = "Install the client of the cluster's release, or have an administrator upgrade the chart."


def judge_crd(facts: Facts) -> Finding:
    if facts.has_crd is False:
        remedy = "Have an administrator install trainshed: see docs/getting-started/install.md."
        return Finding(Check.CRD, Outcome.FAILED, f"the cluster has no CRD {_CRD}", remedy)
    if facts.crd_fields is None:
        return Finding(Check.CRD, Outcome.UNCHECKED, f"the cluster does not show you {_CRD}")
    who, needed = "this client", facts.client_fields
    if facts.operator:
        who, needed = "the operator", frozenset(facts.operator["fields"])
    if lacking := needed - facts.crd_fields:
        message = f"the CRD is older than {who}: it lacks {_some(lacking)}"
        remedy = f"{_UPGRADE} If crds.install is false, the CRD takes kubectl apply -f crds/."
        return Finding(Check.CRD, Outcome.FAILED, message, remedy)
    return Finding(Check.CRD, Outcome.PASSED, f"{_CRD} has every field that {who} knows")


def judge_operator(facts: Facts) -> Finding:
    def found(outcome: Outcome, message: str, remedy: str | None = None) -> Finding:
        return Finding(Check.OPERATOR, outcome, message, remedy)

    request, operator = facts.request, facts.operator
    if not (request and request.job):
        return found(Outcome.UNCHECKED, why_unasked(facts))
    if not request.job.state:
        silence = f"no operator has answered in {request.waited_s:.0f} s"
        if request.waited_s < _LEAST_WAIT_S:
            return found(Outcome.UNCHECKED, silence, "Try again with a longer --timeout.")
        return found(
            Outcome.FAILED,
            silence,
            "Have an administrator check that the operator's pods are ready, and that the chart's"
            f" value namespaces is empty or lists {facts.namespace}.",
        )
    if not operator:
        message = "an operator answers, but it or the CRD is too old to be checked by this client"
        return found(Outcome.FAILED, message, _MATCH)
    name = f"operator {operator['version']}"
    if operator["probeVersion"] != release.PROBE_VERSION:
        message = f"{name} cannot be checked by client {facts.client_version}"
        return found(Outcome.FAILED, message, _MATCH)
    known = _of_spec(frozenset(operator["fields"]))
    if ignored := _of_spec(facts.crd_fields or frozenset()) - known:
        message = f"{name} is older than the CRD, and would ignore {_some(ignored)}"
        return found(Outcome.FAILED, message, _UPGRADE)
    if differing := known ^ _of_spec(facts.client_fields):
        message = f"only one of {name} and client {facts.client_version} knows {_some(differing)}"
        return found(Outcome.WARNING, message, _MATCH)
    return found(Outcome.PASSED, f"{name} answers, and fits client {facts.client_version}")


def why_unasked(facts: Facts) -> str:
    """Why no TrainJob has been put to the operator."""
    if facts.has_crd is False:
        return "there is no CRD"
    if facts.request and facts.request.refusal:
        return f"no probe can be made: {facts.request.refusal}"
    missing = [str(right) for right in rights.FOR_PROBES if facts.rights.get(right) is False]
    return f"a probe needs the right to {', '.join(missing)}"


def can_probe(facts: Facts) -> bool:
    """Another release could give the probe GPUs, or leave its run in storage."""
    return bool(facts.operator and facts.operator["probeVersion"] == release.PROBE_VERSION)


def _of_spec(fields: frozenset[str]) -> frozenset[str]:
    return frozenset(path for path in fields if path.startswith("spec."))


def _some(fields: frozenset[str]) -> str:
    outermost = sorted(path for path in fields if path.rpartition(".")[0] not in fields)
    more = len(outermost) - _MOST_NAMED
    return ", ".join(outermost[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
