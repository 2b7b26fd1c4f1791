"""What the members' agents are told. To its agents, each replica group is a job of its own."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from trainshed.protocol.messages import Assignment, Lighthouse, Notice, Order, Replica, Teacher
from trainshed_operator.api.replicas import RepairPhase
from trainshed_operator.api.status import LIVE_PHASES, Phase, Status
from trainshed_operator.controller.core import group
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.phases import draining
from trainshed_operator.controller.run import replicas

Orders = Iterator[tuple[str, Order]]  # by the pod's name


def due(draft: Draft) -> Orders:
    members, attempt, phase = draft.members, draft.status.attempt, draft.controller.phase
    if phase not in LIVE_PHASES:
        # A pod that is kept for its files after a failed launch still waits for its peers.
        for member in members:
            if member.pod and member.state and member.state.phase == "running":
                yield member.name, Order(verb="stop", attempt=member.state.attempt)
        return
    if phase is Phase.LAUNCHING and any(m.loss for m in members):
        return
    if draft.controller.replicas:
        yield from _by_replica_group(draft)
    elif phase is Phase.LAUNCHING:
        yield from _run(draft, group.in_rank_order(members), Order(verb="run", attempt=attempt))
    elif phase is Phase.DRAINING:
        yield from _to_all(members, _drain(draft))
    elif phase is Phase.STOPPING:
        yield from _to_all(members, Order(verb="stop", attempt=attempt, hung=draft.controller.hung))


def for_those_that_wait(draft: Draft) -> Orders:
    """Whom spares and new pods ask what to import. Most ranks are like the last, not the first."""
    is_live = draft.controller.phase in LIVE_PHASES
    waiting = [spare for spare in draft.spares if spare.ready]
    if not is_live or draft.controller.replicas:
        new = (m for m in draft.members if m.ready and not _has_run(m))
        waiting += [m for m in new if m.awaiting_replacement or not is_live]
    pods = (m.pod for m in reversed(draft.members) if _has_run(m) and not m.loss)
    if waiting and (pod := next(pods, None)) and pod.ip:
        teacher = Teacher(pod=pod.name, host=pod.ip, port=pod.port)
        yield from _to_all(waiting, Order(verb="stop", attempt=0, teacher=teacher))


def _has_run(member: Member) -> bool:
    return bool(member.agent.state and member.agent.state.attempt)


def with_context_args(order: Order, status: Status, args: Mapping[str, list[Any]]) -> Order:
    """Add the pod's share of what `before_init_train_context` has returned since the step."""
    if not (args and order.assignment):
        return order
    first = order.assignment.rank_offset + order.assignment.first_rank
    ranks = range(first, first + (status.workers_per_pod or 1))
    by_worker = [{key: values[rank] for key, values in args.items()} for rank in ranks]
    assignment = dataclasses.replace(order.assignment, context_args=by_worker)
    return dataclasses.replace(order, assignment=assignment)


def _by_replica_group(draft: Draft) -> Orders:
    """A group that trains is told to run again, in case the lighthouse has moved."""
    stored, phase = replicas.of(draft), draft.controller.phase
    lighthouse, found = _lighthouse(draft), replicas.groups(draft)
    drain = _drain(draft) if phase is Phase.DRAINING else None
    over = phase is Phase.STOPPING or (drain is not None and _is_saved(draft))
    for index, members in found.items():
        repair = stored.repairs.get(str(index))
        if repair and repair.phase in group.BETWEEN_ATTEMPTS:
            continue
        order = Order(verb="run", attempt=stored.attempt_of(index), lighthouse=lighthouse)
        if over or (repair and repair.phase is RepairPhase.STOPPING):
            hung = draft.controller.hung or bool(repair and repair.hung)
            yield from _to_all(members, dataclasses.replace(order, verb="stop", hung=hung))
        elif drain:
            own = dataclasses.replace(drain, attempt=order.attempt, lighthouse=lighthouse)
            yield from _to_all(members, own)
        elif not any(member.loss for member in members):
            place = Replica(index=index, count=len(found), returning=str(index) in stored.attempts)
            yield from _run(draft, members, order, place)


def _to_all(members: list[Member], order: Order) -> Orders:
    return ((member.name, order) for member in members if member.pod)


def _run(draft: Draft, ranked: list[Member], order: Order, place: Replica | None = None) -> Orders:
    leader, per_pod = ranked[0].pod, draft.workers_per_pod
    if leader is None or leader.ip is None:
        return
    for pod_rank, member in enumerate(ranked):
        assignment = Assignment(
            world_size=len(ranked) * per_pod,
            pod_count=len(ranked),
            pod_rank=pod_rank,
            first_rank=pod_rank * per_pod,
            leader_pod=leader.name,
            leader_host=leader.ip,
            leader_port=leader.port,
            drain_timeout_s=draining.time_after_sigterm_s(draft, member),
            rescue_timeout_s=draft.spec.rescue_timeout_s,
            has_stepped=bool(draft.controller.ledger and draft.controller.ledger.loops),
            worker_failures=draft.status.failures.worker,
            replica=place,
        )
        yield member.name, dataclasses.replace(order, assignment=assignment)


def _drain(draft: Draft) -> Order:
    attempt = draft.status.attempt
    if draining.is_being_withdrawn(draft):
        return Order(verb="continue", attempt=attempt, generation=draft.job.generation)
    return Order(verb="drain", attempt=attempt, notice=_notice(draft))


def _notice(draft: Draft) -> Notice:
    per_pod = draft.workers_per_pod
    deadline = min([draining.notice_deadline(draft), *draining.ends_of_pods(draft)])
    leaving: dict[str, list[int]] = {}
    for pod_rank, member in enumerate(group.in_rank_order(draft.members)):
        if member.pod and member.node and member.loss:
            ranks = range(pod_rank * per_pod, (pod_rank + 1) * per_pod)
            leaving.setdefault(member.node, []).extend(ranks)
    return Notice(deadline=deadline.timestamp(), ranks_by_node=leaving)


def _is_saved(draft: Draft) -> bool:
    """The drain's checkpoint is committed. Groups that report none would wait out the deadline."""
    committer = replicas.committer(draft.members)
    return bool(draft.job.storage_path and committer and committer.drained)


def _lighthouse(draft: Draft) -> Lighthouse | None:
    stored = replicas.of(draft)
    pod = next((m.pod for m in draft.members if m.name == stored.lighthouse_pod), None)
    if pod is None or pod.ip is None:
        return None
    return Lighthouse(pod=pod.name, host=pod.ip, port=pod.port, term=stored.lighthouse_term)
