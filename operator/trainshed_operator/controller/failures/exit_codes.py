"""What `podFailurePolicy` says of a root cause."""

from typing import NamedTuple

from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.failures.root_cause import Cause


class Ruling(NamedTuple):
    is_final: bool  # or else it is free
    summary: str  # the cause's, with the rule


def rule_on(draft: Draft, cause: Cause) -> Ruling | None:
    """None if the failure counts as any other."""
    policy, code = draft.spec.pod_failure_policy, cause.exit_code
    if not (policy and (matched := policy.match(cause.container, code))):
        return None
    index, action = matched
    is_final = action == "FailJob"
    # While other replica groups are down, it may only have followed from their fault.
    in_outage = draft.controller.replicas and draft.controller.replicas.outage
    if action == "Count" or (is_final and in_outage):
        return None
    why = f"podFailurePolicy.rules[{index}] says {action} for exit code {code}"
    return Ruling(is_final, f"{cause.summary} ({why})")
