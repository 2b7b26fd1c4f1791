"""How an attempt ends early, after its drain if it had one: a stop, then the judgement."""

import dataclasses
import datetime

from trainshed_operator.api.status import Budget, Phase, State
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import crash_loop, node_exclusion, root_cause, sidecars
from trainshed_operator.controller.failures.root_cause import Cause
from trainshed_operator.controller.phases import ending
from trainshed_operator.controller.run import files

# How long an order may go unanswered before the pod is given up and replaced. An agent that we
# can reach may have a large process to take down, and says so itself if it cannot.
UNREACHABLE_TIMEOUT = datetime.timedelta(seconds=8)
REACHABLE_TIMEOUT = datetime.timedelta(seconds=90)
# An agent that is killed for its pod's memory is gone at once. The kubelet says OOMKilled only when
# the workers are gone too, and freeing hundreds of gigabytes takes long.
DYING_TIMEOUT = datetime.timedelta(minutes=5)


def stop(draft: Draft, why: str) -> None:
    draft.enter(Phase.STOPPING)
    draft.say(f"stopping the workers: {why}", Reason.STOPPING)


def stop_hung(draft: Draft) -> None:
    draft.controller.hung = True
    stop(draft, "no rank has made progress within hangTimeoutS")


def describe_overrun(draft: Draft) -> str:
    """A clause to end a message with, or nothing."""
    if not draft.controller.overran:
        return ""
    allowed = f"drainTimeoutS ({draft.spec.drain_timeout_s})"
    if any(member.taken for member in draft.members):
        allowed += " or their pod's notice"
    return (
        f"; the workers did not stop within {allowed},"
        " so the steps since their last checkpoint are lost"
    )


def awaits_answers(draft: Draft, members: list[Member], asked: datetime.datetime | None) -> bool:
    """Whether one that has not answered an order to stop still may."""
    if any(member.saving for member in members):
        return True  # however long it takes, as the pod holds the only copy
    if _missed_holder(draft, members):
        return True
    silent = [member for member in members if not member.settled]
    reachable = any(member.agent.connected for member in silent)
    timeout = REACHABLE_TIMEOUT if reachable else UNREACHABLE_TIMEOUT
    if any(member.rescuing for member in silent):
        timeout += datetime.timedelta(seconds=draft.spec.rescue_timeout_s)
    explained = any(m.loss and m.settled and not m.succeeded for m in members)
    if not explained and _dying(members):
        timeout = DYING_TIMEOUT
    return bool(silent) and not draft.lasted(asked, timeout)


def awaits_kubelet(
    draft: Draft, members: list[Member], cause: Cause, asked: datetime.datetime | None
) -> bool:
    """For news of a dead sidecar. A first restart does not wait, as that news would be free."""
    if not sidecars.may_explain(members, cause):
        return False
    matters = sidecars.has_just_failed(draft, cause.pod) or ending.would_end(draft, cause)
    return matters and not draft.reached((asked or draft.now) + sidecars.KUBELET_TIME)


def _dying(members: list[Member]) -> Member | None:
    return next((member for member in members if member.dying and not member.settled), None)


def _missed_holder(draft: Draft, members: list[Member]) -> Member | None:
    for member in members:
        if member.settled or member.loss or member.agent.connected:
            continue
        was_saving = member.state and member.state.work_dir.stage == "saving"
        since = member.agent.disconnected_at or draft.observation.watched_since
        if (was_saving or draft.holds_files(member)) and not draft.reached(
            since + files.HOLDER_TIMEOUT
        ):
            return member
    return None


def judge(draft: Draft) -> None:
    """Charge nothing until all have answered: a dead node first shows as its peers' errors."""
    if awaits_answers(draft, draft.members, draft.controller.since):
        if holder := _missed_holder(draft, draft.members):
            why = f"pod {holder.name} does not answer, and has files that no storage keeps"
            draft.say(f"stopping the workers, but {why}", Reason.AGENT_UNREACHABLE)
        elif trouble := files.describe_trouble(draft):
            draft.say(f"the workers have stopped, but {trouble}", Reason.WAITING_FOR_STORAGE)
        elif any(member.rescuing for member in draft.members):
            saves = any(member.state and member.state.rescuing for member in draft.members)
            doing = "saving their last step" if saves else "finishing their clean-up"
            draft.say(f"stopping the workers, which are {doing}", Reason.STOPPING)
        elif any(member.saving for member in draft.members):
            draft.say("the workers have stopped; saving the working directory", Reason.STOPPING)
        elif (dying := _dying(draft.members)) and draft.phase_lasted(UNREACHABLE_TIMEOUT):
            why = f"pod {dying.name} has lost its agent, and the kubelet has yet to say why"
            draft.say(f"stopping the workers: {why}", Reason.STOPPING)
        return
    cause = _cause(draft)
    if cause and awaits_kubelet(draft, draft.members, cause, draft.controller.since):
        return
    draft.enter(Phase.STOPPED)
    if all(member.succeeded for member in draft.members):
        ending.finish(draft)
        return
    if cause and not ending.survives(draft, cause):
        return

    delay = crash_loop.note(draft, cause) if cause and cause.budget is Budget.WORKER else None
    for member in draft.members:
        node_exclusion.exclude_if_at_fault(draft, member)
    draft.replace_pods([member for member in draft.members if member.loss or not member.settled])
    if cause and delay:
        draft.move(State.RESTARTING, f"{delay}: {cause.summary}", Reason.BACK_OFF)
    elif cause:
        draft.move(State.RESTARTING, f"restarting: {cause.summary}", cause.reason)
    elif draft.spec.suspend:
        draft.controller.suspending = True
    elif draft.status.state is not State.RESIZING:
        draft.move(State.RESTARTING, f"restarting after a drain{describe_overrun(draft)}")


def _cause(draft: Draft) -> Cause | None:
    """None if the workers stopped only because they were asked to."""
    controller = draft.controller
    found = root_cause.find(draft.members, draft.workers_per_pod, controller.announced)
    if found:
        return dataclasses.replace(found, summary=found.summary + describe_overrun(draft))
    if controller.hung:
        return Cause(Budget.WORKER, Reason.HANG, "no rank made progress within hangTimeoutS")
    if controller.announced:
        return None
    return Cause(Budget.PREEMPTION, Reason.INTERRUPTED, "the workers were interrupted")
