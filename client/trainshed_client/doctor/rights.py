"""The rights that the commands need in a namespace, and what a user loses with each."""

from collections.abc import Mapping
from typing import NamedTuple

from trainshed_client.doctor.findings import Check, Finding, Outcome
from trainshed_operator.api import names


class Right(NamedTuple):
    verb: str
    resource: str  # with its subresource, as in pods/log
    group: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {'.'.join(filter(None, [self.resource, self.group]))}"


def _on_jobs(verb: str) -> Right:
    return Right(verb, names.PLURAL, names.GROUP)


FOR_PROBES = tuple(map(_on_jobs, ("create", "get", "delete")))

_THROUGH_STORAGE = "submit of a large directory, metrics, and cp and logs once the pods are gone"
# Without these, a user cannot start a job and see what it does.
_ESSENTIAL = {
    _on_jobs("get"): "every command that names a job",
    _on_jobs("list"): "list, wait, watch, rerun, and following a job",
    _on_jobs("watch"): "wait, watch, and following a job",
    _on_jobs("create"): "submit, rerun and doctor's probe",
    Right("list", "pods"): "describe, watch, logs, stacks, exec and cp",
    Right("watch", "pods"): "watch, and following a job",
    Right("get", "pods/log"): "logs, and following a job",
}
COSTS = _ESSENTIAL | {
    _on_jobs("patch"): "suspend, resume, scale and abort",
    _on_jobs("delete"): "delete, --replace and doctor's probe",
    Right("get", "pods/exec"): f"stacks, exec, cp, {_THROUGH_STORAGE}",
    Right("create", "pods/exec"): f"stacks, exec, cp, {_THROUGH_STORAGE}",
    Right("create", "pods"): _THROUGH_STORAGE,
    Right("create", "jobs", "batch"): _THROUGH_STORAGE,
    Right("get", "controllerrevisions", "apps"): f"{_THROUGH_STORAGE}, with a runtime",
    Right("delete", "jobs", "batch"): "the prompt removal of a storage pod that cannot start",
    Right("create", "secrets"): "submit with secret variables",
    Right("get", "secrets"): "rerun of a job with secret variables",
}


def judge(namespace: str, allowed: Mapping[Right, bool | None]) -> Finding:
    if missing := [right for right in COSTS if allowed.get(right) is False]:
        return Finding(
            Check.RIGHTS,
            Outcome.FAILED if _ESSENTIAL.keys() & missing else Outcome.WARNING,
            f"you lack {len(missing)} of the {len(COSTS)} rights that the commands need",
            f"Ask an administrator for the role edit: kubectl create rolebinding NAME --namespace"
            f" {namespace} --clusterrole edit --user YOU. It covers TrainJobs if the chart's"
            " rbac.userRoles is true.",
            [f"{right}: needed for {COSTS[right]}" for right in missing],
        )
    if None in map(allowed.get, COSTS):
        return Finding(Check.RIGHTS, Outcome.UNCHECKED, "the cluster does not say what you may do")
    return Finding(Check.RIGHTS, Outcome.PASSED, "you may use every command")
