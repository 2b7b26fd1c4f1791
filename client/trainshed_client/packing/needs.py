"""Which of a directory's files a program may open or import, going by the names in its text."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath


def reachable(start: str, files: Mapping[str, str]) -> set[str]:
    """Those that `start` names, those that these name, and so on. It errs towards too many."""
    found: set[str] = set()
    words: set[str] = set()
    fresh = [start]
    while fresh:
        for text in fresh:
            words.update(re.findall(r"\w+", text), re.findall(r"[\w.-]*\w", text))
        named = [name for name in files.keys() - found if _called(name, words) in words]
        found.update(named)
        fresh = [files[name] for name in named]
    return found


def _called(name: str, words: set[str]) -> str:
    path = PurePosixPath(name)
    if path.name in ("__init__.py", "__main__.py"):
        return path.parent.name
    is_hydras = path.suffix == ".yaml" and "hydra" in words  # which names its configs bare
    return (path.stem if path.suffix == ".py" or is_hydras else path.name).rpartition(" ")[2]
