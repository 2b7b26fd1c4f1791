"""What must be done to make the world match a status.

The actions depend only on the stored status and the observation, and each can be repeated without
harm. That is what makes a crash between the write and any of them safe.
"""

import dataclasses
import datetime
from collections.abc import Iterator

from trainshed.protocol.messages import Order
from trainshed_operator.api.replicas import RepairPhase
from trainshed_operator.api.status import Phase, State
from trainshed_operator.controller import orders
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.observation import Pod, Stage
from trainshed_operator.controller.phases import checking
from trainshed_operator.controller.run import files, pins
from trainshed_operator.controller.scaling import external_queue

# How long an agent has to exit by itself when the job ends.
EXIT_TIME = datetime.timedelta(seconds=10)


@dataclasses.dataclass(frozen=True)
class CreatePod:
    slot: int | None  # None for a spare
    name: str


@dataclasses.dataclass(frozen=True)
class LabelPod:
    """Mark a pod with the slot that it has taken, or as a spare."""

    name: str
    uid: str
    slot: int | None


@dataclasses.dataclass(frozen=True)
class DeletePod:
    name: str
    uid: str
    promptly: bool  # nothing of the user's has run in it, so it needs no grace period


@dataclasses.dataclass(frozen=True)
class EndPod:
    """Have the kubelet stop the pod's containers, but keep the pod and its logs."""

    name: str
    uid: str


@dataclasses.dataclass(frozen=True)
class SendOrder:
    pod: str
    order: Order


Action = CreatePod | LabelPod | DeletePod | EndPod | SendOrder


def actions(draft: Draft) -> Iterator[Action]:
    """Any order brings the pins, and the first that may brings the attempts for the record."""
    ordered, pinned = set(), pins.stored(draft)
    ended = (one for one in draft.status.history or () if one.end_time and draft.job.storage_path)
    for action in _actions(draft):
        if isinstance(action, SendOrder):
            ordered.add(action.pod)
            order = action.order
            if pinned != order.pins:
                order = dataclasses.replace(order, pins=pinned)
            agent = draft.observation.agents.get(action.pod)
            may_record = order.verb in ("run", "exit") and agent and agent.connected
            if may_record and (attempts := [one.to_json() for one in ended]):
                order = dataclasses.replace(order, attempts=attempts)
            action = SendOrder(action.pod, order)
        yield action
    if draft.controller.commit_source or draft.controller.packages_source:
        for pod in draft.members + draft.spares:
            if pod.agent.state and pod.agent.state.preparation.doing and pod.name not in ordered:
                yield SendOrder(pod.name, Order(verb="stop", attempt=0, pins=pinned))


def _actions(draft: Draft) -> Iterator[Action]:
    status, controller = draft.status, draft.controller
    members, spares = draft.members, draft.spares

    if controller.ending:
        wanted = [] if _logs_have_expired(draft) else members
        for member in wanted:
            if member.pod:
                sending = member.sending or files.awaits(draft, member.name)
                yield from _release(draft, member.pod, sending=sending)
    else:
        wanted = members + spares
        yield from (SendOrder(pod, order) for pod, order in orders.due(draft))
        yield from (SendOrder(pod, order) for pod, order in orders.for_those_that_wait(draft))
        yield from (SendOrder(pod, order) for pod, order in checking.orders(draft))
        yield from _creations(draft)
        yield from _labels(draft, wanted)

    names = {member.name for member in wanted}
    for pod in draft.observation.pods.values():
        if pod.name not in names:
            if pod.stage is Stage.RUNNING:  # so that SIGTERM does not begin a drain
                yield SendOrder(pod.name, Order(verb="exit", attempt=status.attempt))
            if not files.awaits(draft, pod.name):
                yield from _delete(pod)


def _creations(draft: Draft) -> Iterator[CreatePod]:
    controller, members, spares = draft.controller, draft.members, draft.spares
    if external_queue.in_the_way(draft):
        return
    if controller.replicas and controller.phase is Phase.TRAINING:
        for member in members:
            repair = controller.replicas.repairs.get(str(member.replica_group))
            placing = repair and repair.phase is RepairPhase.PLACING and member.uncreated
            if repair and placing and draft.reached(repair.not_before):
                yield CreatePod(member.slot, member.name)
    if controller.phase is Phase.PLACING:
        due, not_before = members + spares, controller.not_before
    elif controller.phase in (Phase.TRAINING, Phase.DRAINING):
        due, not_before = spares, controller.spares_not_before
    else:
        return
    if (missing := [member for member in due if member.uncreated]) and draft.reached(not_before):
        yield from (CreatePod(member.slot, member.name) for member in missing)


def _labels(draft: Draft, members: list[Member]) -> Iterator[LabelPod]:
    if draft.controller.phase is Phase.TRAINING:  # not sooner: the restart must not wait for it
        for member in members:
            if member.pod and not member.loss and member.pod.slot != member.slot:
                yield LabelPod(member.name, member.pod.uid, member.slot)


def _logs_have_expired(draft: Draft) -> bool:
    seconds, ended = draft.spec.ttl_seconds_after_finished, draft.status.completion_time
    if seconds is None or ended is None:
        return False
    return draft.reached(ended + datetime.timedelta(seconds=seconds))


def _release(draft: Draft, pod: Pod, *, sending: bool) -> Iterator[Action]:
    """Free the pod's resources, and keep it if it has logs to read."""
    if pod.stage < Stage.RUNNING:
        yield from _delete(pod)
    elif pod.stage is not Stage.ENDED:
        succeeded = draft.controller.ending is State.FINISHED
        yield SendOrder(
            pod.name, Order(verb="exit", attempt=draft.status.attempt, succeeded=succeeded)
        )
        held_by_sidecar = pod.stage is Stage.LINGERING and pod.has_running_sidecar
        overdue = draft.controller.phase is Phase.DOWN or draft.phase_lasted(EXIT_TIME)
        if (held_by_sidecar or overdue) and not (sending or pod.told_to_end or pod.deleted_by):
            yield EndPod(pod.name, pod.uid)


def _delete(pod: Pod) -> Iterator[DeletePod]:
    if not pod.deleted_by:
        yield DeletePod(pod.name, pod.uid, promptly=pod.stage < Stage.RUNNING)
