"""How much memory the pod's processes can still take.

Kubernetes has the kernel kill a whole container when it is out of memory, so standbys must be gone
before that.
"""

import contextlib
import pathlib
import re
from collections.abc import Iterator
from typing import NamedTuple

# The limit, the use, and the prefix of the counts in memory.stat that include the groups below.
_FILES = {
    "cgroup2": ("memory.max", "memory.current", ""),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class Room(NamedTuple):
    free: int  # with the cached files, which the kernel drops first
    limit: int


class Gauge:
    def __init__(self, root: pathlib.Path = pathlib.Path("/")) -> None:
        self._machine = root / "proc/meminfo"
        self._groups: list[tuple[pathlib.Path, str]] = []
        with contextlib.suppress(OSError, ValueError):
            self._groups = list(_groups(root))

    def read(self) -> list[Room]:
        """The machine's, and that of each control group of ours that has a lower limit."""
        text = self._machine.read_text()
        machine = Room(_count(text, "MemAvailable:") << 10, _count(text, "MemTotal:") << 10)
        rooms = [machine]
        for directory, kind in self._groups:
            limit_file, use_file, prefix = _FILES[kind]
            with contextlib.suppress(OSError, ValueError):  # as for "max"
                if (limit := int((directory / limit_file).read_text())) < machine.limit:
                    text = (directory / "memory.stat").read_text()
                    cached = sum(_count(text, f"{prefix}{age}active_file") for age in ("", "in"))
                    used = int((directory / use_file).read_text()) - cached
                    rooms.append(Room(limit - used, limit))
        return rooms


def _groups(root: pathlib.Path) -> Iterator[tuple[pathlib.Path, str]]:
    lines = (line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines())
    paths = {name: path for _, names, path in lines for name in names.split(",")}
    for line in (root / "proc/self/mountinfo").read_text().splitlines():
        _, _, _, top, point, *_, kind, _, options = line.split()
        is_ours = kind == "cgroup2" or (kind == "cgroup" and "memory" in options.split(","))
        if is_ours and (own := paths.get("" if kind == "cgroup2" else "memory")):
            path = pathlib.Path(own)
            below = path.relative_to(top) if path.is_relative_to(top) else pathlib.Path()
            for group in (below, *below.parents):
                if (root / point[1:] / group / _FILES[kind][0]).exists():
                    yield root / point[1:] / group, kind


def _count(text: str, name: str) -> int:
    found = re.search(rf"(?m)^{name} +(\d+)", text)
    return int(found[1]) if found else 0
