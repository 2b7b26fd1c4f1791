"""A verdict on a stall, in words. While the job runs they state facts: a rank may be busy."""

from collections.abc import Mapping

from trainshed.protocol.stalls import RankReport
from trainshed.protocol.wording import describe_ranks
from trainshed_operator.controller.failures.stall_verdict import Kind, Side, Verdict

_MAX_SIDES = 3
_STATES = {
    "frozen": "stopped by a signal or a debugger",
    "hampered": "one of its processes is stopped by a signal or a debugger",
    "silent": "it does not answer, and may be in native code that holds the GIL",
    "wedged": "it sleeps in its GPU's driver",
}


def own_part(verdict: Verdict, report: RankReport, *, has_ended: bool) -> str:
    """What follows "rank 2 in pod x "."""
    if verdict.kind is Kind.MISMATCH:
        return f"called {verdict.call}"
    if verdict.kind is Kind.LEFT:
        return "finished" if report.state == "finished" else "left its process group"
    if verdict.kind is Kind.STUCK:
        return f"{'did not complete' if has_ended else 'has not completed'} {verdict.call}"
    if not report.place:
        where = "hung" if has_ended else "shows no progress"
    elif report.is_stale:
        where = f"{'hung, and ' * has_ended}was last seen at {report.place}"
    else:
        where = f"{'hung' if has_ended else 'is'} at {report.place}"
    return f"{where} ({_STATES[report.state]})" if report.state in _STATES else where


def summary(verdict: Verdict, culprit: str, *, has_ended: bool) -> str:
    """`culprit` is the first one with its own part, or nothing."""
    sides = verdict.others
    if alike := verdict.culprits[1:]:
        culprit += f", like {describe_ranks(alike)}"
    if verdict.kind is Kind.MISMATCH:
        calls = _list(sides, "called", "called")
        return f"{culprit}, but {calls}" if culprit else f"the ranks' calls do not match: {calls}"
    if verdict.kind is Kind.IDLE:
        sides = [(f"at {place}" if place else "outside Python", ranks) for place, ranks in sides]
        others = _list(sides, *(("was", "were") if has_ended else ("is", "are")))
    else:
        others = _list(sides, *(("waited in",) * 2 if has_ended else ("waits in", "wait in")))
    if culprit:
        return f"{culprit}, while {others}" if others else culprit
    if verdict.kind is Kind.STUCK:
        return f"{others}, with no rank seen to be missing: a link or a device may have failed"
    return others


def stacks(verdict: Verdict, reports: Mapping[int, RankReport]) -> str:
    """The culprit's. One that has left or disagrees is best understood beside a peer."""
    ranks = verdict.culprits[:1]
    if ranks and verdict.kind not in (Kind.LEFT, Kind.MISMATCH):
        return reports[ranks[0]].stack
    shown = [*ranks, *(side[0] for _, side in verdict.others)][:2]
    return "\n".join(f"Rank {r}:\n{reports[r].stack}" for r in shown if reports[r].stack)


def _list(sides: list[Side], one: str, many: str) -> str:
    parts = [
        f"{describe_ranks(ranks)} {many if ranks[1:] else one} {where}"
        for where, ranks in sides[:_MAX_SIDES]
    ]
    if rest := sum(len(ranks) for _, ranks in sides[_MAX_SIDES:]):
        parts.append(f"{rest} more elsewhere")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
