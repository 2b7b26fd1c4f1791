"""Every change of state and of phase that the controller may make. The docs draw both from here."""

from trainshed_operator.api.status import LIVE_PHASES, TERMINAL_STATES, Phase, State

_LIVE = tuple(s for s in State if s not in TERMINAL_STATES and s is not State.SHUTTING_DOWN)

# The ordinary course of a job: (from, to) -> why.
STATE_TRANSITIONS: dict[tuple[State, State], str] = {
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
STATE_EXITS: dict[State, str] = {
    State.SHUTTING_DOWN: "fatal error or deadline",
    State.SUSPENDED: "spec.suspend",
    State.ABORTED: "spec.abort",
}


# The course of a worker group: (from, to) -> why.
PHASE_TRANSITIONS: dict[tuple[Phase, Phase], str] = {
    (Phase.DOWN, Phase.SELECTING): "a size is chosen",
    (Phase.DOWN, Phase.DOWN): "kept pods released to suspend",
    (Phase.SELECTING, Phase.PLACING): "the pods are chosen",
    (Phase.SELECTING, Phase.DOWN): "spec.suspend",
    (Phase.PLACING, Phase.LAUNCHING): "all agents ready, and any check of the nodes over",
    (Phase.PLACING, Phase.DOWN): "start failed, gave way, spec edited, or spec.suspend",
    (Phase.LAUNCHING, Phase.TRAINING): "all agents answered, or one failed",
    (Phase.LAUNCHING, Phase.STOPPED): "an agent did not answer",
    (Phase.TRAINING, Phase.DRAINING): "preemption, suspension, resize or move",
    (Phase.TRAINING, Phase.STOPPING): "failure or hang",
    (Phase.DRAINING, Phase.TRAINING): "taken back",
    (Phase.DRAINING, Phase.STOPPING): "drained, failed or out of time",
    (Phase.STOPPING, Phase.STOPPING): "the status was restored",
    (Phase.STOPPING, Phase.STOPPED): "all agents answered, or timed out",
    (Phase.STOPPED, Phase.CLOSING): "restart or spec.suspend",
    (Phase.CLOSING, Phase.SELECTING): "the next group",
    (Phase.CLOSING, Phase.DOWN): "suspended, or the job ended",
    (Phase.ABORTING, Phase.DOWN): "the pods ended",
    (Phase.RELEASING, Phase.DOWN): "the pods ended",
}

_NO_GROUP = frozenset({Phase.DOWN, Phase.SELECTING})
_STARTED = LIVE_PHASES | {Phase.STOPPED, Phase.CLOSING}

# The phase in which a job waits for its pods to end, by the phase in which its end finds it.
PHASE_EXITS: dict[str, dict[Phase, Phase]] = {
    "success or error": {
        **dict.fromkeys(_NO_GROUP | {Phase.PLACING}, Phase.RELEASING),
        **dict.fromkeys(_STARTED, Phase.CLOSING),
    },
    "spec.abort": {
        **dict.fromkeys(_NO_GROUP, Phase.RELEASING),
        **dict.fromkeys(_STARTED | {Phase.PLACING}, Phase.ABORTING),
    },
}


def allows_state(source: State | None, target: State) -> bool:
    if source is None:
        return target is State.INITIALIZING
    return (source, target) in STATE_TRANSITIONS or (source in _LIVE and target in STATE_EXITS)


def allows_phase(source: Phase, target: Phase) -> bool:
    ends = (exits.get(source) for exits in PHASE_EXITS.values())
    return (source, target) in PHASE_TRANSITIONS or target in ends
