"""What the pods say of the program's steps, on the operator's clock."""

import dataclasses
import datetime
from typing import NamedTuple

from trainshed.protocol.steps import Saves, Steps
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member


class Told(NamedTuple):
    attempt: int
    steps: Steps  # from the pod that knows of the most
    saved: int | None  # often rank 0 alone saves
    saves: Saves | None  # rank 0's too, with the time on our clock
    first_at: datetime.datetime
    last_at: datetime.datetime
    is_heard: bool  # that pod would tell us if the steps stopped


def of_rank_zero(draft: Draft) -> Steps | None:
    leader = draft.members[0].state if draft.members else None
    return leader.steps if leader else None


def latest(draft: Draft) -> Told | None:
    """Rank 0 says which loop runs. The other pods may know of later steps, as when it has died.

    Of replica groups, those that have trained for longest speak for the job.
    """
    ledger = draft.controller.ledger
    booked = ledger.loops[-1] if ledger and ledger.loops else None
    pods = [
        (member.state.attempt, member.state.steps, member)
        for member in draft.members
        if member.state and member.state.steps and member.state.steps.loop
        if member.state.attempt >= (booked.attempt if booked else 0)
    ]
    if leaders := [pod for pod in pods if pod[1].leads]:
        attempt, lead, leader = min(leaders, key=lambda pod: pod[0])
        key, saved = lead.loop, lead.saved
        ended_at = lead.saves.ended_at + leader.agent.clock_lag_s
        saves = dataclasses.replace(lead.saves, ended_at=ended_at)
    elif booked:
        attempt, key, saved, saves, lead = booked.attempt, booked.key, None, None, None
    else:
        return None
    alike = [pod for pod in pods if (pod[0], pod[1].loop) == (attempt, key)]
    if not alike:
        return None
    _, steps, member = max(alike, key=lambda pod: pod[1].count)
    # To the others, rank 0's saves are part of a step. So its pace holds, also once it has gone.
    if lead and lead.saves.seconds and lead.step_s:
        steps = _at_pace(steps, lead.step or 0, lead.seconds, lead.step_s)
    elif not lead and ledger and ledger.save_seconds and booked and booked.step_seconds:
        steps = _at_pace(steps, booked.step - ledger.offset, ledger.seconds, booked.step_seconds)
    first_at, last_at = (_moment(draft, member, at) for at in (steps.first_at, steps.last_at))
    return Told(attempt, steps, saved, saves, first_at, last_at, member.agent.connected)


def path_for_user(path: str, steps: Steps, work_dir_path: str | None) -> str:
    if work_dir_path and steps.kept_dir and path.startswith(f"{steps.kept_dir}/"):
        return work_dir_path.rstrip("/") + path.removeprefix(steps.kept_dir)
    return path


def _at_pace(steps: Steps, step: int, seconds: float, step_s: float) -> Steps:
    """If those up to `step` took `seconds`, and each later one `step_s`."""
    ahead_s = max((steps.step or 0) - step, 0) * step_s
    return dataclasses.replace(steps, seconds=seconds + ahead_s, step_s=step_s)


def _moment(draft: Draft, member: Member, by_its_clock: float) -> datetime.datetime:
    earliest = (draft.controller.launched_at or draft.now).timestamp()
    seconds = min(max(by_its_clock + member.agent.clock_lag_s, earliest), draft.now.timestamp())
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)
