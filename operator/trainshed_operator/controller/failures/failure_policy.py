"""Ray's three budgets. A limit of N allows N retries, and no progress resets a counter."""

import dataclasses
import datetime
import enum

from trainshed_operator.api.spec import UNLIMITED, FailureConfig
from trainshed_operator.api.status import Budget, Failures

_FIRST_BACKOFF_S = 1
_LONGEST_BACKOFF_S = 30


class FailureDecision(enum.StrEnum):
    RETRY = "RETRY"
    RAISE = "RAISE"


@dataclasses.dataclass(frozen=True)
class Limit:
    setting: str
    value: int


def limit(config: FailureConfig, budget: Budget) -> Limit:
    setting, value, default = {
        Budget.WORKER: ("maxFailures", config.max_failures, 0),
        Budget.CONTROLLER: ("controllerFailureLimit", config.controller_failure_limit, UNLIMITED),
        Budget.PREEMPTION: ("maxPreemptionFailures", config.max_preemption_failures, UNLIMITED),
    }[budget]
    return Limit(setting, default if value is None else value)


def charge(
    config: FailureConfig, failures: Failures, budget: Budget
) -> tuple[Failures, FailureDecision]:
    count = getattr(failures, budget) + 1
    allowed = limit(config, budget).value
    within = allowed == UNLIMITED or count <= allowed
    decision = FailureDecision.RETRY if within else FailureDecision.RAISE
    return failures.model_copy(update={budget.value: count}), decision


def backoff(setbacks: int) -> datetime.timedelta:
    """The wait after this many setbacks in a row."""
    seconds = _FIRST_BACKOFF_S * 2 ** min(setbacks - 1, 16)
    return datetime.timedelta(seconds=min(seconds, _LONGEST_BACKOFF_S))
