"""How a job gets off a node that it is leaving, with no step lost and nothing charged.

It trains on while spares are made elsewhere. Only once they are there does it drain, and they take
their places before the next launch. So a job with nowhere to go is never stopped. Nor is one that
would lose much by it, as a node with a sign of ill health may well last.
"""

import datetime

from trainshed_operator.api.drain import DrainReason
from trainshed_operator.api.status import Phase
from trainshed_operator.api.suspicion import Moves
from trainshed_operator.controller.core import pod_set
from trainshed_operator.controller.core.draft import Draft
from trainshed_operator.controller.core.group import Member
from trainshed_operator.controller.core.reasons import Reason
from trainshed_operator.controller.failures import crash_loop, node_exclusion, unhealthy_nodes
from trainshed_operator.controller.run import progress, steps
from trainshed_operator.controller.scaling import obstacles, sole_copies

# Trouble that the job brings along, such as a full disk, would drive it from node to node. After
# this many moves in close succession, each waits twice as long as the last.
PROMPT_MOVES = 3
FIRST_HOLD = datetime.timedelta(hours=1)
# For how long a start waits for replacements that are on their way.
START_PATIENCE = datetime.timedelta(seconds=60)
# What a move may cost a program that cannot save in a drain.
MOST_LOST = datetime.timedelta(minutes=5)


def note(draft: Draft) -> None:
    if draft.controller.ending:
        return
    unhealthy_nodes.note(draft)
    drain, began, last = draft.status.drain, draft.controller.since, draft.controller.moves
    if drain and drain.reason is DrainReason.MOVE and began and not (last and last.time >= began):
        _count(draft, began)
    elif _finds_no_better_node(draft):
        _count(draft, draft.now, at_least=PROMPT_MOVES)


def replacements_wanted(draft: Draft) -> int:
    """In a start, they must not take the room that the group still needs."""
    if draft.controller.phase is Phase.PLACING:
        is_due = all(member.node for member in draft.members)
    else:
        is_due = not (draft.spec.suspend or _held_until(draft) or _stays(draft))
    return sum(map(len, _departing(draft).values())) if is_due else 0


def is_due(draft: Draft) -> bool:
    """Whether to drain, or to go on draining."""
    if not _departing(draft):
        return False
    if draft.controller.phase is Phase.DRAINING:  # a new operator has yet to hear from the spares
        return bool(_coverable(draft, [spare for spare in _spares(draft) if spare.node]))
    if any(m.succeeded or m.agent.problem for m in draft.members) or _held_until(draft):
        return False
    if not sole_copies.are_shared(draft):
        return False
    warm = [spare for spare in _spares(draft) if spare.warm]
    return not _would_lose_work(draft) and bool(_coverable(draft, warm))


def holds_start(draft: Draft) -> bool:
    """Put the right pods in the right slots. False if the start can go on."""
    if _is_split(draft):
        draft.release_pods()
        return True
    ready = [spare for spare in _spares(draft) if spare.ready]
    keepers = sole_copies.possible_nodes(draft) if _departing(draft) else set()
    if leaving := {n: there for n, there in _coverable(draft, ready).items() if n not in keepers}:
        slots = [m.slot for members in leaving.values() for m in members if m.slot is not None]
        for node in leaving:
            node_exclusion.have_left(draft, node)
        draft.use(pod_set.replace(draft.controller.pods, slots, [spare.id for spare in ready]))
        return True
    if not all(member.ready for member in draft.members):
        return False
    may_leave = _departing(draft).keys() - keepers
    if may_leave and _are_coming(draft) and not draft.phase_lasted(START_PATIENCE):
        draft.say(f"waiting to start: {describe(draft)}", Reason.WAITING_FOR_PODS)
        return True
    return crash_loop.move_ranks(draft)


def describe(draft: Draft) -> str | None:
    """The first node that the job is to leave, and what keeps it there."""
    used = {member.node for member in draft.members}
    entry = next(
        (e for e in draft.status.avoided_nodes or () if e.leaving and e.name in used), None
    )
    if entry is None:
        return None
    subject = f"{entry.name} ({entry.reason})"
    if draft.controller.phase is Phase.DRAINING:
        return f"moving off {subject}"
    if entry.name not in _departing(draft):
        return f"staying on {subject}, as a pod there has files that no storage keeps"
    if until := _held_until(draft):
        return f"staying on {subject} until {until:%H:%M:%S} UTC, as moving has not helped"
    if _stays(draft):
        return f"staying on {subject} until the next restart, as the program has saved nothing"
    if _would_lose_work(draft):
        return f"leaving {subject} after the program's next save"
    why = draft.controller.spares_setback
    for spare in _spares(draft):
        if not spare.ready and (obstacle := obstacles.find(draft, spare)):
            why = f"pod {spare.name} {obstacle.text}"
    return f"leaving {subject} once other pods are ready" + (f": {why}" if why else "")


def _would_lose_work(draft: Draft) -> bool:
    if draft.controller.phase is not Phase.TRAINING or not _departing(draft):
        return False
    told = [member.state.steps for member in draft.members if member.state and member.state.steps]
    if any(one.source == "adapter" or any(pace.drains for pace in one.paces) for one in told):
        return False
    if (reported := progress.latest(draft)) and reported.checkpoint:
        return False
    launched = draft.controller.launched_at or draft.now
    return draft.reached(max(launched, _last_save(draft) or launched) + MOST_LOST)


def _stays(draft: Draft) -> bool:
    """Whether no save is to be expected, so that replacements would only lie idle."""
    are_heard = all(member.heard for member in draft.members)
    return _would_lose_work(draft) and are_heard and not _last_save(draft)


def _last_save(draft: Draft) -> datetime.datetime | None:
    told = steps.latest(draft)
    if not (told and told.saves and told.saves.seconds):
        return None
    seconds = min(max(told.saves.ended_at, 0), draft.now.timestamp())
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def _finds_no_better_node(draft: Draft) -> bool:
    """Once no more nodes can be avoided, replacements stay on unhealthy ones."""
    if draft.controller.phase is not Phase.TRAINING or not _departing(draft) or _held_until(draft):
        return False
    left = draft.nodes_being_left()
    placed = [one.node for one in draft.sound_spares() if one.ready and one.node not in left]
    return bool(placed) and all(unhealthy_nodes.ailment(draft, node) for node in placed)


def _count(draft: Draft, began: datetime.datetime, at_least: int = 1) -> None:
    last = draft.controller.moves
    follows = last and began < last.time + 2 * max(_hold(last), FIRST_HOLD)
    count = last.count + 1 if last and follows else 1
    draft.controller.moves = Moves(count=max(count, at_least), time=began)


def _is_split(draft: Draft) -> bool:
    """Whether a spare that was made for a move has joined pods that must share a node."""
    if draft.spec.scaling_config.placement_strategy != "STRICT_PACK":
        return False
    nodes = {member.node for member in draft.members} - {None}
    has_spare = any(member.pod and member.pod.slot is None for member in draft.members)
    return has_spare and len(nodes) > 1 and not any(map(draft.holds_files, draft.members))


def _departing(draft: Draft) -> dict[str, list[Member]]:
    """The members that are to move, by node."""
    found: dict[str, list[Member]] = {}
    if leaving := draft.nodes_being_left():
        for member in draft.members:
            if member.node and member.node in leaving and not member.loss:
                found.setdefault(member.node, []).append(member)
    return {node: there for node, there in found.items() if not any(map(draft.holds_files, there))}


def _coverable(draft: Draft, spares: list[Member]) -> dict[str, list[Member]]:
    """Those of them whose nodes the job can do without, given these spares."""
    found, room = {}, len(spares)
    # An elastic job would rather shrink than stay on a node that may fail.
    placed = sum(member.node is not None for member in draft.sound(draft.members))
    slack = 0 if _are_coming(draft) else placed - draft.bounds.least
    for node, there in _departing(draft).items():
        if len(there) <= room + (max(slack, 0) if unhealthy_nodes.ailment(draft, node) else 0):
            found[node], room = there, room - len(there)
    return found


def _spares(draft: Draft) -> list[Member]:
    """The list of avoided nodes is bounded, and may lack one that is unhealthy."""
    left = draft.nodes_being_left()
    spares = (one for one in draft.sound_spares() if one.node not in left)
    return [one for one in spares if not unhealthy_nodes.ailment(draft, one.node)]


def _are_coming(draft: Draft) -> bool:
    """Whether a replacement is yet to be asked for, or is on its way."""
    if draft.controller.spares_setback or draft.observation.pod_revision.conflict:
        return False
    spares = _spares(draft)
    is_unasked = len(spares) < replacements_wanted(draft) and len(spares) == len(draft.spares)
    return is_unasked or any(not (one.warm or (one.pod and one.pod.obstacle)) for one in spares)


def _hold(moves: Moves) -> datetime.timedelta:
    beyond = min(moves.count - PROMPT_MOVES, 12)
    return FIRST_HOLD * (1 << beyond) if beyond >= 0 else datetime.timedelta()


def _held_until(draft: Draft) -> datetime.datetime | None:
    last = draft.controller.moves
    if not last or draft.controller.phase is not Phase.TRAINING:
        return None
    until = last.time + _hold(last)
    return until if _departing(draft) and not draft.reached(until) else None
