"""Every change of state that the controller may make. The docs' diagram is drawn from here."""

from trainshed_operator.api.status import TERMINAL_STATES, State

_LIVE = tuple(s for s in State if s not in TERMINAL_STATES and s is not State.SHUTTING_DOWN)

# The ordinary course of a job: (from, to) -> why.
MAIN_TRANSITIONS: dict[tuple[State, State], str] = {
    (State.INITIALIZING, State.SCHEDULING): "a size is chosen",
    (State.SCHEDULING, State.RUNNING): "all workers started",
    (State.SCHEDULING, State.RESCHEDULING): "start failed, gave way, or spec edited",
    (State.RESCHEDULING, State.SCHEDULING): "back-off over",
    (State.RUNNING, State.RESTARTING): "failure within budget",
    (State.RUNNING, State.PREEMPTING): "a pod is taken away",
    (State.RUNNING, State.RESIZING): "room to grow, or a count edited",
    (State.RUNNING, State.SHUTTING_DOWN): "all ranks done, or budget spent",
    (State.PREEMPTING, State.RESTARTING): "within budget",
    (State.RESTARTING, State.SCHEDULING): "a size is chosen",
    (State.RESIZING, State.SCHEDULING): "drained",
    (State.RESIZING, State.RUNNING): "taken back",
    (State.RESIZING, State.PREEMPTING): "a pod is taken away",
    (State.RESIZING, State.RESTARTING): "failure in the drain",
    (State.SUSPENDED, State.SCHEDULING): "resumed",
    (State.SHUTTING_DOWN, State.FINISHED): "success",
    (State.SHUTTING_DOWN, State.ERRORED): "failure",
}

# Ways out of any state before ShuttingDown: to -> why.
EXITS: dict[State, str] = {
    State.SHUTTING_DOWN: "fatal error or deadline",
    State.SUSPENDED: "spec.suspend",
    State.ABORTED: "spec.abort",
}


def is_allowed(source: State | None, target: State) -> bool:
    if source is None:
        return target is State.INITIALIZING
    return (source, target) in MAIN_TRANSITIONS or (source in _LIVE and target in EXITS)
