"""Where in the program a loop begins."""

import ast
import dataclasses
import functools
import linecache
import re
import sys
import sysconfig
import zlib
from collections.abc import Iterator
from types import FrameType
from typing import Any

_LIBRARIES = ("<frozen", *(sysconfig.get_path(one) for one in ("stdlib", "purelib", "platlib")))
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


@dataclasses.dataclass(kw_only=True)
class Site:
    lines: int  # of the calls that lead there, whatever is edited around them
    turn: int  # the functions of those calls, and the variables of the `for` loops around them
    source: int  # of their files
    is_vague: bool  # other loops may have the same lines and turn, as within a `while`
    counters: dict[str, int]  # arguments and variables that may tell those apart, or be random


def checksum(value: object) -> int:
    return zlib.crc32(ascii(value).encode())


def find() -> Site:
    frames, is_vague = _frames()
    lines, source, counters = [], [], {}
    turn: list[object] = []
    for depth, frame in enumerate(frames):
        code, number, values = frame.f_code, frame.f_lineno, frame.f_locals
        text = linecache.getlines(code.co_filename, frame.f_globals)
        shapes = [_shape(line) for line in text[:number]]
        lines.append((shapes[-1], shapes.count(shapes[-1])) if shapes else number)
        source.append(text)
        turn.append(code.co_name)
        names = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        is_vague |= not text
        for loop in _loops("".join(text)):
            first = loop.lineno if isinstance(loop, _COMPREHENSIONS) else loop.body[0].lineno
            last = loop if isinstance(loop, _COMPREHENSIONS) else loop.body[-1]
            if not first <= number <= (last.end_lineno or first):
                continue
            names |= {one.id for one in _names(loop) if isinstance(one.ctx, ast.Store)}
            if isinstance(loop, ast.For) and first > loop.lineno:
                held = [values.get(one.id, ...) for one in _names(loop.target)]
                turn.append([one for one in held if _is_plain(one)])
                is_vague |= not all(map(_is_plain, held))
            else:
                is_vague = True
        for name in names:
            if isinstance(values.get(name), int | str) and not name.lower().endswith("port"):
                counters[f"{depth} {name}"] = checksum(values[name])
    return Site(
        lines=checksum(lines),
        turn=checksum(turn),
        source=checksum(source),
        is_vague=is_vague,
        counters=counters,
    )


def _frames() -> tuple[list[FrameType], bool]:
    """The program's own, and whether a library has called one, which it may do many times."""
    found: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    is_called_back = is_in_library = False
    while frame:
        package = _package(frame)
        is_own = not found or package == _package(found[0])
        if package == "trainshed":
            pass
        elif is_own or not frame.f_code.co_filename.startswith(_LIBRARIES):
            found.append(frame)
            is_called_back |= is_in_library
        else:
            is_in_library = True
        if (package, frame.f_code.co_name) == ("__main__", "<module>"):
            return found, is_called_back or is_in_library
        frame = frame.f_back
    return found, is_called_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _shape(line: str) -> str:
    """Without its numbers, since a limit may be raised."""
    return re.sub(r"\b\d[\d_.]*|\s+|#.*", "", line)


@functools.lru_cache(8)
def _loops(source: str) -> list[Any]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return []
    return [one for one in nodes if isinstance(one, (ast.For, ast.While, *_COMPREHENSIONS))]


def _names(node: ast.AST) -> Iterator[ast.Name]:
    return (one for one in ast.walk(node) if isinstance(one, ast.Name))


def _is_plain(value: object) -> bool:
    """Whether its `repr` says what it is, and the same in every process."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
