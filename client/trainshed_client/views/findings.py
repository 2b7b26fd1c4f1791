"""What `doctor` has found: a line for each check, with its details and its remedy below."""

import collections
from collections.abc import Sequence

from trainshed_client import text
from trainshed_client.doctor.findings import Finding, Outcome


def lines(namespace: str, findings: Sequence[Finding]) -> list[str]:
    rows: list[tuple[str, str, str]] = []
    for one in findings:
        word = one.outcome.upper() if one.outcome is Outcome.FAILED else one.outcome
        rows.append((word, one.check, one.message))
        rows += (("", "", f"- {detail}") for detail in one.details)
        if one.remedy:
            rows.append(("", "", f"Remedy: {one.remedy}"))
    counts = collections.Counter(one.outcome for one in findings)
    summary = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])
    return [*text.columns(rows, gap=2), "", f"Namespace {namespace}: {summary}."]
