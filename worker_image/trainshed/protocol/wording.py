"""How the messages of the pods and of the operator name ranks."""

import itertools
from collections.abc import Iterable

_MAX_SPANS = 12


def describe_ranks(ranks: Iterable[int]) -> str:
    """For example "rank 3" or "ranks 0-2, 7"."""
    ordered = sorted(ranks)
    spans = []
    for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in run)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    if len(spans) > _MAX_SPANS:
        spans[_MAX_SPANS:] = [f"... ({len(ordered)} in all)"]
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(spans)}"
