"""Which ranks hold the others back, going by what each says of its own steps.

Only lengths of time are compared, so the pods' clocks need not agree.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from trainshed.protocol.pace import Pace

NAMED_AT = 0.15  # of its peers' own time
CLEARED_AT = 0.08
LEAST_SHARE = 0.05  # of a step that the excess must be
LEAST_EXCESS_S = 0.002
# Of its window. Pods report at different moments, and the steps may have changed for all between.
_MOST_OUT_OF_STEP = 3 / 8

_Number = TypeVar("_Number", int, float)


class Straggler(NamedTuple):
    pace: Pace
    slower: float  # 0.3 if it takes 30% longer than its peers
    excess_s: float  # in each step


def judge(
    paces: Iterable[Pace], nodes: Mapping[int, str], named: Collection[int], moved: Collection[int]
) -> list[Straggler]:
    """The slowest first. `named` were slow the last time, and `moved` have been on other nodes."""
    by_role: dict[str, list[Pace]] = {}
    for pace in paces:
        if pace.role:
            by_role.setdefault(pace.role, []).append(pace)
    found: list[tuple[Straggler, Pace]] = []
    for peers in by_role.values():
        least_s = _middle([peer.own_s for peer in peers]) * (1 + CLEARED_AT)
        if least_s and (suspects := [peer for peer in peers if peer.own_s >= least_s]):
            usual = _usual(peers)
            compared = (_compare(pace, usual, pace.rank in named) for pace in suspects)
            found += [(straggler, usual) for straggler in compared if straggler]
    others = {nodes[straggler.pace.rank] for straggler, _ in found if straggler.pace.rank}
    has_evidence = 0 in moved or nodes.get(0) in others
    slow = [
        straggler
        for straggler, usual in found
        if straggler.pace.rank or has_evidence or not _may_log(straggler, usual, 0 in named)
    ]
    return sorted(slow, key=lambda straggler: (-straggler.excess_s, straggler.pace.rank))


def _compare(pace: Pace, usual: Pace, is_named: bool) -> Straggler | None:
    # Attention takes time in the square of a batch's length.
    larger = min(max(pace.work / usual.work, 1), 1e6) if usual.work else 1
    allowance = larger**2
    excess_s = pace.own_s - usual.own_s
    unexplained = pace.own_s / (usual.own_s * allowance) - 1
    is_slow = unexplained >= CLEARED_AT
    if not is_named:
        is_slow = (
            unexplained >= NAMED_AT
            and pace.low_s > max(usual.high_s, usual.own_s * (1 + CLEARED_AT)) * allowance
            and excess_s >= max(LEAST_EXCESS_S, LEAST_SHARE * (pace.own_s + pace.wait_s))
            and usual.wait_s - pace.wait_s >= excess_s / 2  # the others do wait for it
            and abs(pace.step - usual.step) <= pace.steps * _MOST_OUT_OF_STEP
        )
    return Straggler(pace, excess_s / usual.own_s, excess_s) if is_slow else None


def _may_log(straggler: Straggler, usual: Pace, is_named: bool) -> bool:
    """Rank 0's chores are outside the model, and it has had them from the start."""
    pace, margin = straggler.pace, CLEARED_AT if is_named else NAMED_AT
    if pace.model_s - usual.model_s >= max(margin * usual.model_s, straggler.excess_s / 4):
        return False
    if not usual.best_s:
        return True
    expected_s = max(
        usual.own_s + pace.best_s - usual.best_s, usual.own_s * pace.best_s / usual.best_s
    )
    chance_s = 2 * (usual.high_s - usual.low_s)  # the best of a few steps is partly luck
    return pace.own_s - expected_s < max(margin * usual.own_s, chance_s)


def _usual(peers: Sequence[Pace]) -> Pace:
    """Of two halves it is like the faster, since a job of two nodes may have one slow one."""
    return Pace(
        rank=0,
        role=peers[0].role,
        step=_middle([peer.step for peer in peers]),
        steps=_middle([peer.steps for peer in peers]),
        own_s=_middle([peer.own_s for peer in peers]),
        low_s=_middle([peer.low_s for peer in peers]),
        high_s=_middle([peer.high_s for peer in peers]),
        best_s=_middle([peer.best_s for peer in peers]),
        model_s=_middle([peer.model_s for peer in peers]),
        wait_s=-_middle([-peer.wait_s for peer in peers]),
        work=_middle([peer.work for peer in peers]),
    )


def _middle(values: list[_Number]) -> _Number:
    return sorted(values)[(len(values) - 1) // 2]
