"""Sees every import begin and end, and tells installed modules from the user's own."""

import builtins
import contextlib
import functools
import os
import sys
import types
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

_MACHINERY: Any = sys.modules["_frozen_importlib"]
_FIND_AND_LOAD = _MACHINERY._find_and_load
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(os.path.realpath(os.__file__)) + os.sep
_INSTALLED = ("/site-packages/", "/dist-packages/")


def observe(begin: Callable[[str], Callable[[], object] | None]) -> None:
    """Call `begin` before a module is imported, its package being there, and its result after.

    A finder would see no import end.
    """

    def load(name: str, import_: object) -> object:
        package = name.rpartition(".")[0]
        if package and name not in sys.modules and package not in sys.modules:
            load(package, import_)
        end = None if name in sys.modules else begin(name)
        try:
            return _FIND_AND_LOAD(name, import_)
        finally:
            if end:
                end()

    _MACHINERY._find_and_load = _unseen(load)


@contextlib.contextmanager
def noting_use(names: set[str]) -> Iterator[None]:
    """Add the name of each module that is asked for, though it be there already."""

    def statement(name: str, *args: Any, **kwargs: Any) -> object:
        found = import_(name, *args, **kwargs)
        members = args[2] if len(args) > 2 else kwargs.get("fromlist")
        name = getattr(found, "__name__", name) if members else name
        names.update([name, *(f"{name}.{member}" for member in members or ())])
        return found

    def call(name: str, import_: object) -> object:
        names.update([name, name.rpartition(".")[0]])
        return load(name, import_)

    import_, load = builtins.__import__, _MACHINERY._find_and_load
    builtins.__import__, _MACHINERY._find_and_load = _unseen(statement), _unseen(call)
    try:
        yield
    finally:
        _MACHINERY._find_and_load = load
        if builtins.__import__ is statement:  # or a library has wrapped it
            builtins.__import__ = import_


def names_of(module: object) -> dict[str, Any]:
    """It does not wake a lazy module."""
    with contextlib.suppress(AttributeError, TypeError):
        if isinstance(names := object.__getattribute__(module, "__dict__"), dict):
            return names
    return {}


def is_asked_at_top_level() -> bool:
    """Whether the import under way is a statement outside any function."""
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith((_OURS, "<frozen ")):
        frame = frame.f_back
    return bool(frame and frame.f_code.co_name == "<module>")


def file_of(module: object) -> str:
    return str(names_of(module).get("__file__") or "")


def is_ours(value: object) -> bool:
    """Whether it is one of our patches, which bear the names of what they wrap."""
    if type(value) is types.FunctionType:
        return value.__code__.co_filename.startswith(_OURS)
    return str(type(value).__module__).startswith("trainshed.")


def is_standard(name: str) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names


def is_installed(name: str, file: str, own: Collection[str]) -> bool:
    """`own` are the packages of the program itself, which may be installed too."""
    if file.startswith(_OURS):
        return True
    if any(part in file for part in _INSTALLED):
        return name.partition(".")[0] not in own
    return _is_within_standard(os.path.dirname(file))


def checksum(file: str) -> int | None:
    with contextlib.suppress(OSError), open(file, "rb") as opened:
        return zlib.crc32(opened.read())
    return None


def listing(directory: str) -> set[str]:
    with contextlib.suppress(OSError):
        return set(os.listdir(directory or "."))
    return set()


def first_importable(directory: str, entries: Iterable[str], names: Collection[str]) -> str | None:
    """One of the `entries` that would change what importing these top-level `names` gives."""
    for entry in sorted(entries):
        path, name = os.path.join(directory, entry), entry.partition(".")[0]
        is_code = name in names and (
            entry.endswith((".py", ".pyc", ".so")) or os.path.exists(f"{path}/__init__.py")
        )
        if is_code or entry.endswith((".dist-info", ".pth")):
            return path
    return None


def _unseen(function: Any) -> Any:
    """Tracebacks and warnings leave out the frames that have the import system's file name."""
    function.__code__ = function.__code__.replace(co_filename=_FIND_AND_LOAD.__code__.co_filename)
    return function


@functools.cache
def _is_within_standard(directory: str) -> bool:
    return f"{os.path.realpath(directory)}/".startswith(_STANDARD)
