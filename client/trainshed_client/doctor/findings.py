"""The checks, and how each can come out."""

import dataclasses
import enum
from collections.abc import Iterable, Sequence
from typing import Any

FORMAT_VERSION = 1


class Check(enum.StrEnum):
    CRD = "crd"
    OPERATOR = "operator"
    RIGHTS = "rights"
    QUEUE = "queue"
    PODS = "pods"
    OPERATOR_TO_POD = "operator-to-pod"
    POD_TO_POD = "pod-to-pod"
    STORAGE = "storage"
    SHARED_STORAGE = "shared-storage"
    GPUS = "gpus"


class Outcome(enum.StrEnum):
    """From the worst to the best."""

    FAILED = "failed"
    UNCHECKED = "unchecked"  # it could not be made
    WARNING = "warning"
    SKIPPED = "skipped"  # it was not asked for, or there is nothing to check
    PASSED = "passed"


@dataclasses.dataclass(frozen=True)
class Finding:
    check: Check
    outcome: Outcome
    message: str
    remedy: str | None = None
    details: Sequence[str] = ()


def worst(findings: Iterable[Finding]) -> Outcome:
    return min((finding.outcome for finding in findings), key=list(Outcome).index)


def document(namespace: str, findings: Sequence[Finding]) -> dict[str, Any]:
    checks = [
        {
            "check": one.check.value,
            "outcome": one.outcome.value,
            "message": one.message,
            "details": list(one.details),
            "remedy": one.remedy,
        }
        for one in findings
    ]
    return {"version": FORMAT_VERSION, "namespace": namespace, "checks": checks}
