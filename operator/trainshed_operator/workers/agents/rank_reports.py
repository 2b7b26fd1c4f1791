"""Cuts an agent's reports of its ranks down to what the protocol allows."""

import dataclasses
import itertools
from collections.abc import Callable

from trainshed.protocol import stalls
from trainshed.protocol.stalls import Group, Peer, Position, RankReport

_MAX_WORDS_CHARACTERS = 120
_MAX_DIGITS = 18
_LARGEST_RANK = 2**31 - 1

Clean = Callable[[str, int], str]


def bounded(reports: list[RankReport], clean: Clean) -> list[RankReport]:
    """`clean` makes a text fit to store, within a length."""

    def words(text: str) -> str:
        return " ".join(clean(text, _MAX_WORDS_CHARACTERS).split())

    def group(told: Group) -> Group:
        calls = itertools.islice(told.calls.items(), stalls.MAX_CALLS)
        return dataclasses.replace(
            told,
            id=words(told.id),
            name=words(told.name),
            begun=_count(told.begun),
            done=_count(told.done),
            calls={number: words(call) for number, call in calls if _is_number(number)},
        )

    def peer(told: Peer) -> Peer:
        return dataclasses.replace(
            told, rank=_rank(told.rank), sent=words(told.sent), received=words(told.received)
        )

    def position(told: Position) -> Position:
        groups, peers = told.groups[: stalls.MAX_GROUPS], told.peers[: stalls.MAX_PEERS]
        return dataclasses.replace(told, groups=[*map(group, groups)], peers=[*map(peer, peers)])

    return [
        dataclasses.replace(
            report,
            rank=_rank(report.rank),
            position=report.position and position(report.position),
            inside=words(report.inside),
            place=words(report.place),
            stack=clean(report.stack, stalls.MAX_STACK_CHARACTERS),
        )
        for report in reports[: stalls.MAX_RANKS]
    ]


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS


def _count(number: int) -> int:
    return min(max(number, 0), 10**_MAX_DIGITS - 1)


def _rank(number: int) -> int:
    return min(max(number, 0), _LARGEST_RANK)
