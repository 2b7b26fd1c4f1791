"""Finds the modules that are the caller's own, and so in no image. It imports none of them."""

import ast
import functools
import importlib.machinery
import importlib.util
import pathlib
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator

from trainshed_client.errors import ManifestError

_NEVER = ("__main__", "trainshed", "trainshed_client", "trainshed_operator")


def sources(names: Iterable[str], leave_out: Collection[str]) -> dict[str, str]:
    """By relative path, the local ones among the modules and among all that those import."""
    files: dict[str, str] = {}
    pending, seen = sorted(names), set()
    for name in pending:
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in seen or top in (*_NEVER, *leave_out) or not _is_local(top):
            continue
        seen.add(name)
        pending += filter(None, [parent])
        spec = _find(name)
        if spec is None or not spec.has_location:  # no module, or a directory with no __init__.py
            continue
        path, stem = pathlib.Path(str(spec.origin)), name.replace(".", "/")
        is_package = spec.submodule_search_locations is not None
        text = files[f"{stem}/__init__.py" if is_package else f"{stem}.py"] = _read(name, path)
        pending += sorted(_imports(text, name if is_package else parent))
    return files


def _imports(text: str, package: str) -> Iterator[str]:
    """`from a import b` gives "a.b", which may be no module."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the worker will give them
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package.rsplit(".", node.level - 1)[0] if node.level else ""
            yield from (".".join(filter(None, [start, node.module, a.name])) for a in node.names)


def _read(name: str, path: pathlib.Path) -> str:
    try:
        if path.suffix != ".py":
            raise ValueError("it is not Python source")
        return path.read_bytes().decode("utf-8-sig")
    except (OSError, ValueError) as error:
        raise ManifestError(
            f"cannot send the module {name} ({path}): {error}. Put it in the image, and name"
            f" {name.partition('.')[0]!r} in leave_out"
        ) from None


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    parent = name.rpartition(".")[0]
    try:
        if name in sys.modules or not parent:
            return importlib.util.find_spec(name)
        above = _find(parent)
        places = list(above.submodule_search_locations or ()) if above else []
        # By its last part alone: given more, a namespace package would look for its parent.
        return importlib.machinery.PathFinder.find_spec(name.rpartition(".")[2], places)
    except (ImportError, ValueError):  # it was made at run time
        return None


def _is_local(top: str) -> bool:
    spec = _find(top) if top and top not in sys.stdlib_module_names else None
    if spec is None:
        return False
    places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    return any(not _holds_libraries(pathlib.Path(place).parent) for place in places)


@functools.cache
def _holds_libraries(directory: pathlib.Path) -> bool:
    return directory.name.endswith("-packages") or any(directory.glob("*.dist-info"))
