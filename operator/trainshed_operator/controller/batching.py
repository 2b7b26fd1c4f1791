"""Which steps can share a write of the status, and which writes can wait.

A write costs the API server as much as three pods, and a restart waits for each.
"""

import dataclasses
import datetime

from trainshed_operator.api.job import TrainJob
from trainshed_operator.api.status import Phase, State, Status
from trainshed_operator.controller import machine
from trainshed_operator.controller.core.observation import Observation

_MOST_STEPS = 8  # more than lie between any two states

# They tell people how the job is doing. No action follows from them.
_PROGRESS_FIELDS = (
    "reason",
    "message",
    "conditions",
    "reports",
    "metrics",
    "run_path",
    "checkpoint",
    "best_checkpoint",
    "goodput",
)


def steps(
    job: TrainJob, observation: Observation, now: datetime.datetime, *, hurried: bool = False
) -> list[machine.Step]:
    """Steps of which only the last need be stored, if no hook must run between them.

    They end at the first that has something to do, and before a second change of state: whoever
    watches the job sees every state, except Initializing if `hurried`.
    """
    taken = [machine.step(job, observation, now)]
    stored_state = job.status.state or (State.INITIALIZING if hurried else None)
    # The first step has taken these in.
    observation = dataclasses.replace(observation, refusal=None, callback_error=None)
    while (last := taken[-1]).status != job.status and len(taken) < _MOST_STEPS:
        if last.actions:
            break
        job = dataclasses.replace(job, status=last.status)
        step = machine.step(job, observation, now)
        if last.status.state not in (stored_state, step.status.state):
            break
        taken.append(step)
    return taken


def can_wait(stored: Status, new: Status) -> bool:
    """Whether a new leader would do the same with either, but for repeating a hook."""
    before, after = stored.controller, new.controller
    put_back: dict[str, object] = {"progress_written": before.progress_written}
    if after.hooks.sequence == before.hooks.sequence:
        put_back["hooks"] = before.hooks
    if after.phase is Phase.PLACING:  # a pod that vanishes before the launch is just made again
        put_back["pods"] = after.pods.model_copy(update={"seen_serial": before.pods.seen_serial})
    progress = {name: getattr(stored, name) for name in _PROGRESS_FIELDS}
    controller = after.model_copy(update=put_back)
    return stored == new.model_copy(update=progress | {"controller": controller})
