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
    if not (policy and code):
        return None
    for index, rule in enumerate(policy.rules):
        wanted = rule.on_exit_codes
        is_listed = code in wanted.values
        if wanted.container_name in (None, cause.container) and is_listed == (
            wanted.operator == "In"
        ):
            is_final = rule.action == "FailJob"
            # While other replica groups are down, it may only have followed from their fault.
            in_outage = draft.controller.replicas and draft.controller.replicas.outage
            if rule.action == "Count" or (is_final and in_outage):
                return None
            why = f"podFailurePolicy.rules[{index}] says {rule.action} for exit code {code}"
            return Ruling(is_final, f"{cause.summary} ({why})")
    return None
