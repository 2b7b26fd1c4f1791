"""Durations, columns, and users' text made harmless to a terminal."""

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_COLOUR = re.compile(r"(\x1b\[[0-9;:]*m)")
_REDRAW = re.compile(r"\x1b\[\??[0-9;]*[A-Khl]")  # how progress bars move the cursor and erase
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def printable(text: str) -> str:
    """One line, with its control characters spelled out."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def for_terminal(line: str) -> str:
    """A program's line: its colours are kept, and of a progress bar the last drawing."""
    drawings = [part for part in _REDRAW.sub("", line).split("\r") if part.strip()]
    parts = _COLOUR.split(drawings[-1] if drawings else "")
    shown = "".join(part if index % 2 else printable(part) for index, part in enumerate(parts))
    return shown + "\x1b[0m" * (len(parts) > 1)


def duration(seconds: float) -> str:
    """Its two largest units, as in 3h20m."""
    left = max(int(seconds), 0)
    parts: list[str] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def since(moment: datetime.datetime | str | None, now: datetime.datetime) -> str:
    if isinstance(moment, str):
        moment = datetime.datetime.fromisoformat(moment)
    return duration((now - moment).total_seconds()) if moment else ""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def amount(size: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} bytes"


def metric(value: str) -> str:
    """A fraction to five digits. Anything else stays as it is."""
    return f"{float(value):.5g}" if re.fullmatch(r"-?\d+\.\d{6,}(e[-+]?\d+)?", value) else value


def metrics(values: Mapping[str, str]) -> str:
    return "  ".join(f"{name}={metric(value)}" for name, value in values.items())


def columns(rows: Iterable[Sequence[object]], gap: int = 3) -> list[str]:
    cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [(" " * gap).join(map(str.ljust, row, widths)).rstrip() for row in cells]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {printable(line)}".rstrip() for line in lines]
