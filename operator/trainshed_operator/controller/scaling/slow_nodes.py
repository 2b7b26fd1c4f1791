"""Shows slow ranks in the status, and has the job leave their nodes where that costs nothing."""

import datetime

from trainshed.protocol.pace import Pace
from trainshed_operator.api.slowness import SlowMove, SlowRank, SlowWait
from trainshed_operator.api.status import Phase
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.failures import node_exclusion
from trainshed_operator.controller.run import progress, stragglers
from trainshed_operator.controller.run.stragglers import Straggler

MAX_SLOW_RANKS = 16
MAX_MOVES = 8
# For this long a named rank may yet recover where it is.
PATIENCE = datetime.timedelta(seconds=10)

_PERCENT_STEP = 5  # a smaller change is not worth a write
_SLOW_WHEN_NAMED = 0.8  # the part of its window that a rank has been slow for by then
_BLAME = "% slower there"
_FOLLOWED = "The slowness has followed a rank to another node, so the job does not move for it"


def note(draft: Draft) -> None:
    """Before the rules, so that no move begins on what is no longer so."""
    status, controller = draft.status, draft.controller
    # Replica groups wait for each other where that cannot be seen.
    if controller.phase not in (Phase.TRAINING, Phase.DRAINING) or controller.replicas:
        status.slow_ranks = None
        _count_wait(draft, [])
        return
    if not all(member.state and member.state.phase == "running" for member in draft.members):
        return  # a new operator has yet to hear from them, or the attempt is ending
    told = {
        pace.rank: (pace, member)
        for member in draft.members
        if member.state and member.state.steps and member.node
        for pace in member.state.steps.paces[: draft.workers_per_pod]
        if pace.rank < status.workers
    }
    paces = [pace for pace, _ in told.values()]
    nodes = {rank: member.node or "" for rank, (_, member) in told.items()}
    known = {slow.rank: slow for slow in status.slow_ranks or ()}
    moved = [move.rank for move in controller.slow_moves or () if not _hosts(draft, move.node)]
    found = stragglers.judge(paces, nodes, known, moved)[:MAX_SLOW_RANKS]
    slow = [_name(draft, one, told[one.pace.rank][1], known.get(one.pace.rank)) for one in found]
    _settle_moves(draft, slow, paces)
    slow = [one.model_copy(update={"message": _tend(draft, one, paces)}) for one in slow]
    status.slow_ranks = sorted(slow, key=lambda one: one.rank) or None
    _count_wait(draft, found)


def describe(draft: Draft) -> str | None:
    if not (slow := draft.status.slow_ranks):
        return None
    slowest = max(slow, key=lambda one: one.percent_slower)
    return str(slowest) + (f", and {len(slow) - 1} more are slow" if slow[1:] else "")


def _name(draft: Draft, found: Straggler, member: Member, known: SlowRank | None) -> SlowRank:
    percent = round(min(found.slower, 1e6) * 100)
    if known and abs(percent - known.percent_slower) < max(_PERCENT_STEP, percent / 10):
        percent = known.percent_slower
    return SlowRank(
        rank=found.pace.rank,
        node=member.node or "",
        pod=member.name,
        percent_slower=percent,
        since=known.since if known else draft.now,
        message="",
    )


def _settle_moves(draft: Draft, slow: list[SlowRank], paces: list[Pace]) -> None:
    """Take back one that is no longer needed or free, and clear a node that was not to blame."""
    kept = []
    for move in draft.controller.slow_moves or ():
        if _is_leaving(draft, move):
            is_free = draft.controller.phase is Phase.DRAINING or not _obstacle(draft, paces)
            if not (is_free and any(one.node == move.node for one in slow)):
                _clear(draft, move.node)
                continue
        has_followed = any(one.rank == move.rank and one.node != move.node for one in slow)
        if has_followed and not move.followed:
            _clear(draft, move.node)
        kept.append(move.model_copy(update={"followed": move.followed or has_followed}))
    draft.controller.slow_moves = kept or None


def _tend(draft: Draft, slow: SlowRank, paces: list[Pace]) -> str:
    """Set out to leave its node if that is due, and say how things stand."""
    moves = draft.controller.slow_moves or []
    leaving = "The job is moving off this node"
    if any(move.node == slow.node and _is_leaving(draft, move) for move in moves):
        return leaving
    if any(move.followed for move in moves):
        return _FOLLOWED
    if obstacle := _obstacle(draft, paces):
        return f"The job stays on this node, since {obstacle}"
    if any(entry.name == slow.node for entry in draft.status.avoided_nodes or ()):
        return "The job already avoids this node where it can"
    if len(moves) >= MAX_MOVES:
        return f"The job stays on this node, since it has moved {MAX_MOVES} times for slow ranks"
    is_busy = any(_is_leaving(draft, move) for move in moves) or draft.status.drain
    if is_busy or not any(spare.ready for spare in draft.sound_spares()):
        return "The job will move off this node once a spare pod is ready for that"
    if not draft.reached(slow.since + PATIENCE):
        return "The job will move off this node if the rank stays slow"
    node_exclusion.leave(draft, slow.node, f"rank {slow.rank} was {slow.percent_slower}{_BLAME}")
    if slow.node not in draft.nodes_being_left():
        return "The job stays on this node, since it avoids too many already"
    draft.controller.slow_moves = [*moves, SlowMove(rank=slow.rank, node=slow.node)]
    return leaving


def _obstacle(draft: Draft, paces: list[Pace]) -> str | None:
    """Why a move would cost something."""
    if not draft.spec.scaling_config.spare_pods:
        return "it has no sparePods"
    if any(map(draft.holds_files, draft.members)):
        return "its pods hold files that no storage keeps"
    drains = {pace.drains for pace in paces}
    if drains == {"step"}:
        return None
    if "signal" in drains or "checkpoint" not in drains or not draft.status.checkpoint:
        return "a drain could lose steps of this program"
    if draft.spec.run_config.failure_config.drain_timeout_s is not None:
        return "drainTimeoutS could end a drain before the next checkpoint"
    return None


def _hosts(draft: Draft, node: str) -> bool:
    return any(member.node == node for member in draft.members)


def _is_leaving(draft: Draft, move: SlowMove) -> bool:
    return move.node in draft.nodes_being_left() and _hosts(draft, move.node)


def _clear(draft: Draft, node: str) -> None:
    """Unless there is something else against it by now."""
    avoided = draft.status.avoided_nodes or ()
    if any(entry.name == node and entry.reason.endswith(_BLAME) for entry in avoided):
        node_exclusion.clear(draft, node)


def _count_wait(draft: Draft, found: list[Straggler]) -> None:
    stored = draft.controller.slow_wait or SlowWait()
    if not found:
        if stored.counted is not None:
            draft.controller.slow_wait = SlowWait(seconds=stored.seconds)
        return
    slowest = found[0]
    count = max(m.state.steps.count for m in draft.members if m.state and m.state.steps)
    steps = (
        slowest.pace.steps * _SLOW_WHEN_NAMED if stored.counted is None else count - stored.counted
    )
    if steps > 0 and progress.may_write(draft):
        seconds = round(stored.seconds + steps * slowest.excess_s, 3)
        draft.controller.slow_wait = SlowWait(seconds=seconds, counted=count)
