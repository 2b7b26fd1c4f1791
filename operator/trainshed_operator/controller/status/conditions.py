"""The conditions of a status, which follow from its state."""

import datetime

from trainshed_operator.api.status import TERMINAL_STATES, Condition, State, Status


def derive(status: Status, now: datetime.datetime) -> list[Condition]:
    state = status.state
    done = state in TERMINAL_STATES
    stalled = done and state is not State.FINISHED
    started = status.attempt > 0 or state is State.SUSPENDED
    holds = {
        "Running": state is State.RUNNING,
        "Suspended": state is State.SUSPENDED,
        "Succeeded": state is State.FINISHED,
        "Failed": state is State.ERRORED,
        "Done": done,
        # A job that is bound to fail must not look healthy to Helm or Flux on its way there.
        "Ready": started and status.controller.ending in (None, State.FINISHED),
        "Reconciling": not started and not done,
        "Stalled": stalled,
    }
    previous = {condition.type: condition for condition in status.conditions}
    return [
        _condition(kind, value, status, previous.get(kind), now) for kind, value in holds.items()
    ]


def _condition(
    kind: str, holds: bool, status: Status, previous: Condition | None, now: datetime.datetime
) -> Condition:
    value, reason = "True" if holds else "False", status.reason if holds else str(status.state)
    message = status.message if holds else ""
    unchanged = previous is not None and previous.status == value
    if previous and unchanged and (previous.reason, previous.message) == (reason, message):
        return previous
    since = previous.last_transition_time if previous and unchanged else now.replace(microsecond=0)
    return Condition(
        type=kind, status=value, reason=reason, message=message, last_transition_time=since
    )
