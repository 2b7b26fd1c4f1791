"""Gives each loop its `loop-K`, by what was known when it first began."""

import contextlib
import dataclasses
import json
import os
import pathlib
import uuid

from trainshed import errors
from trainshed.integrations.loop.identity.sites import Site, checksum

FORMAT_VERSION = 1

_FILE = "loop.json"


@dataclasses.dataclass(kw_only=True)
class Loop:
    site: Site
    values: int  # of the named state
    data: int
    seed: int
    world_size: int
    limits: list[int]
    key: str = ""  # which it keeps when its lines are edited
    has_ended: bool = False  # so a restart may skip it


def claim(known: dict[int, Loop | None], taken: list[int], loop: Loop) -> int:
    """The number of `loop`, which is a new one unless it has begun before."""
    site = loop.site
    free = {n: one for n, one in sorted(known.items()) if one and n not in taken}
    turn = {n: one for n, one in free.items() if one.site.turn == site.turn}
    same = {n: one for n, one in turn.items() if one.site.lines == site.lines}
    if fitting := [n for n, one in same.items() if not (one.has_ended and _is_other(one, loop))]:
        likeness = {n: _likeness(one, loop) for n, one in same.items()}
        # If it is most like one that it is not, a later loop's checkpoint is still not its own.
        best = max(same, key=lambda n: (likeness[n], n in fitting and same[n].has_ended, -n))
        if best in fitting:
            return best
    following = len(taken) + 1
    if following in known and following not in taken:
        old = known[following]
        is_edited = following in turn and old and old.site.source != site.source
        if not old or (is_edited and not same and not old.has_ended):
            return following
    return max([0, *known, *taken]) + 1


def key_of(known: dict[int, Loop | None], number: int, loop: Loop) -> str:
    if old := known.get(number):
        return old.key
    start = f"{loop.site.lines}-{loop.site.turn}-"
    return start + str(sum(one.key.startswith(start) for one in known.values() if one))


def _likeness(old: Loop, new: Loop) -> tuple[int, bool, bool]:
    return -_changed_counters(old, new), old.data == new.data, old.values == new.values


def _is_other(old: Loop, new: Loop) -> bool:
    """Another seed or world size explains other values and other data."""
    is_same_size = old.world_size == new.world_size
    is_repeatable = is_same_size and old.seed == new.seed
    if not new.site.is_vague:
        return is_repeatable and old.data != new.data
    has_changed = (old.data, old.values) != (new.data, new.values)
    return bool(_changed_counters(old, new)) or (is_repeatable and has_changed)


def _changed_counters(old: Loop, new: Loop) -> int:
    sizes = zip([old.world_size, *old.limits], [new.world_size, *new.limits], strict=False)
    explained = {(checksum(before), checksum(now)) for before, now in sizes}
    before, now = old.site.counters, new.site.counters
    pairs = [(before[name], now[name]) for name in before.keys() & now.keys()]
    return sum(pair[0] != pair[1] and pair not in explained for pair in pairs)


def read_all(directory: str) -> dict[int, Loop | None]:
    paths = pathlib.Path(directory).glob("loop-*")
    return {int(one.name[5:]): _read(one / _FILE) for one in paths if one.name[5:].isdecimal()}


def write(directory: str, loop: Loop) -> None:
    """Pods that share the directory may all do so at once."""
    file = pathlib.Path(directory, _FILE)
    with contextlib.suppress(errors.PermanentError):
        if _read(file) == loop:
            return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(f".{uuid.uuid4().hex}.partial")
    with partial.open("w") as output:
        json.dump({"version": FORMAT_VERSION, **dataclasses.asdict(loop)}, output)
        output.flush()
        os.fsync(output.fileno())
    partial.replace(file)


def _read(file: pathlib.Path) -> Loop | None:
    try:
        document = json.loads(file.read_bytes())
        if (version := document.pop("version")) != FORMAT_VERSION:
            raise ValueError(f"its version is {version}, and not {FORMAT_VERSION}")
        return Loop(**document | {"site": Site(**document["site"])})
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        summary = f"cannot read {file}, which says whose checkpoints these are ({error})"
        raise errors.PermanentError("RunDamaged", summary) from None
