"""What an import may depend on: the variables, `sys.path`, `sys.argv` and the directory."""

import contextlib
import functools
import os
import sys
from collections.abc import Mapping

from trainshed.launchers import world

# These stand among the variables, whose own names cannot hold "=".
PATH, ARGUMENTS, DIRECTORY = "=sys.path", "=sys.argv", "=the directory"

Setting = dict[str, str]
Changes = Mapping[str, str | None]  # None removes a variable


def current() -> Setting:
    directory = ""
    with contextlib.suppress(OSError):
        directory = os.getcwd()
    # Past the methods of both, on which a standby sees what an import reads.
    variables = _decoded(tuple(vars(os.environ).get("_data", {}).items()))
    arguments = list.copy(sys.argv) if isinstance(sys.argv, list) else ()
    lists = {PATH: sys.path, ARGUMENTS: arguments}
    joined = {name: "\0".join(map(str, words)) for name, words in lists.items()}
    return variables | joined | {DIRECTORY: directory}


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    return {name: new.get(name) for name, _ in sorted(old.items() ^ new.items())}


def changed(old: Mapping[str, str], by: Changes) -> Setting:
    return {name: value for name, value in {**old, **by}.items() if value is not None}


def apply(by: Changes) -> None:
    for name, value in by.items():
        if value is None:
            os.environ.pop(name, None)
        elif name == DIRECTORY:
            with contextlib.suppress(OSError):  # the veil notices that it is another
                os.chdir(value)
        elif name in (PATH, ARGUMENTS):
            (sys.path if name == PATH else sys.argv)[:] = value.split("\0")
        else:
            os.environ[name] = value


def matters_unread(name: str) -> bool:
    """Native code reads variables unseen, so all matter but those that every restart may change."""
    return name not in (PATH, ARGUMENTS) and not world.varies(name)


def describe(name: str) -> str:
    return name[1:] if name.startswith("=") else f"the variable {name}"


@functools.lru_cache(1)
def _decoded(variables: tuple[tuple[bytes, bytes], ...]) -> Setting:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables}
