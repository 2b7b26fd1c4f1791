"""What workers have to show: their log lines and their stacks."""

import collections
from collections.abc import Iterable

from trainshed.protocol.wording import describe_ranks
from trainshed_client import text
from trainshed_client.logs.lines import LogLine
from trainshed_client.stacks import Stack

_RANK_COLOURS = (36, 32, 35, 33, 34)
_DIM = 2


def log_line(
    line: LogLine, *, prefix: bool, timestamps: bool, terminal: bool, colour: bool = False
) -> str:
    """Into a pipe, the program's text goes as it is."""
    lead = f"{line.time:%Y-%m-%dT%H:%M:%S.%fZ} " if timestamps else ""
    if prefix:
        ranks = line.ranks if line.rank is None else [line.rank]
        lead += f"[{describe_ranks(ranks) if ranks else line.pod}] "
    if lead and colour:
        code = _DIM if line.rank is None else _RANK_COLOURS[line.rank % len(_RANK_COLOURS)]
        lead = f"\x1b[{code}m{lead}\x1b[0m"
    return lead + (text.for_terminal(line.text) if terminal else line.text)


def stacks(found: Iterable[Stack]) -> list[str]:
    """Ranks that are in the same place are shown once, so that the odd one stands out."""
    alike = collections.defaultdict(list)
    for stack in sorted(found, key=lambda stack: stack.rank):
        alike[stack.note, stack.text].append(stack)
    lines: list[str] = []
    for (note, body), group in alike.items():
        pods = {stack.pod for stack in group}
        where = f"pod {group[0].pod}" if len(pods) == 1 else f"{len(pods)} pods"
        title = f"{describe_ranks({stack.rank for stack in group})} ({where}): {note}"
        lines += ["", text.printable(title.removesuffix(": ")), *text.indented(body.splitlines())]
    return lines[1:]
