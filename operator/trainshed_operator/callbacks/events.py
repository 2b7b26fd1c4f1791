"""Kubernetes Events for a job's changes of state, its failures and what it is stuck on."""

import dataclasses
import logging
from collections.abc import Callable

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import Budget, State
from trainshed_operator.callbacks.interfaces import ControllerCallback
from trainshed_operator.callbacks.views import TrainRunContext
from trainshed_operator.controller.core import reasons, wording
from trainshed_operator.controller.failures.failure_policy import FailureDecision

logger = logging.getLogger(__name__)

_MAX_MESSAGE_CHARACTERS = 1024
_FAILURE_REASONS = {
    Budget.WORKER: "WorkerFailed",
    Budget.CONTROLLER: "StartFailed",
    Budget.PREEMPTION: "Preempted",
    None: "FatalError",
}


@dataclasses.dataclass(frozen=True)
class Event:
    job: TrainJob
    reason: str
    message: str
    warning: bool
    key: str = ""  # tells apart those that come between two hooks

    @property
    def name(self) -> str:
        """The same when a hook is repeated, so the API server drops the second copy."""
        sequence = self.job.status.controller.hooks.sequence
        return f"{self.job.child_prefix}.{sequence:04d}.{self.reason.lower()}{self.key}"


def _with_stack(message: str, stack: str) -> str:
    """As many of its last lines as an Event has room for."""
    lines = stack.splitlines()
    while lines and len("\n".join([message, *lines])) > _MAX_MESSAGE_CHARACTERS:
        del lines[0]
    return "\n".join([message, *lines])


class EventsCallback(ControllerCallback):
    def __init__(self, context: TrainRunContext, post: Callable[[Event], None]) -> None:
        super().__init__(context)
        self._post = post
        self._stuck_on: str | None = None
        self._node_check = context.job.status.node_check
        self._slow: set[str] = set()

    def after_controller_state_update(self, previous_state: State, current_state: State) -> None:
        status = self.job.status
        self._tell_of_node_check()
        self._tell_of_slow_ranks()
        stuck_on = status.reason if status.reason in reasons.STUCK else None
        if current_state is not previous_state:
            warning = current_state is State.ERRORED
            self._post(Event(self.job, current_state.value, status.message, warning))
        elif stuck_on == reasons.Reason.NO_PROGRESS and (stall := status.stall):
            key = f".{stall.since:%Y%m%d%H%M%S}.{stall.reason.lower()}"
            stuck_on = f"{stuck_on}{key}"
            if stuck_on != self._stuck_on:
                message = _with_stack(status.message, stall.stack or "")
                self._post(Event(self.job, status.reason, message, True, key))
        elif stuck_on and stuck_on != self._stuck_on:
            self._post(Event(self.job, stuck_on, status.message, warning=True))
        self._stuck_on = stuck_on

    def _tell_of_slow_ranks(self) -> None:
        status = self.job.status
        slow = {f".{one.rank}.{one.since.timestamp():.0f}": one for one in status.slow_ranks or ()}
        for key in slow.keys() - self._slow:
            message = f"{wording.sentence(str(slow[key]))} than its peers. {slow[key].message}"
            self._post(Event(self.job, "SlowRank", message, warning=True, key=key))
        self._slow = set(slow)

    def _tell_of_node_check(self) -> None:
        check, told = self.job.status.node_check, self._node_check
        self._node_check = check
        if check and check != told:
            reason, key = f"NodeCheck{check.result}", f".{check.time.timestamp():.3f}"
            self._post(Event(self.job, reason, check.message, check.result != "Passed", key))

    def before_controller_execute_failure_decision(self, failure_decision: FailureDecision) -> None:
        if failure := self.job.status.last_failure:
            summary = failure.message.partition("\n")[0]
            self._post(Event(self.job, _FAILURE_REASONS[failure.budget], summary, warning=True))

    def after_plugin_blocks(self, hook: str | None) -> None:
        """`hook` is None once it has returned."""
        if hook:
            message = f"The operator's callback {hook} has not returned, and the job waits for it"
            logger.warning("%s/%s: %s", self.job.namespace, self.job.name, message)
            self._post(Event(self.job, "CallbackBlocked", message, warning=True))
