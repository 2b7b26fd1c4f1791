"""What will become of an exception that is being handled, read from the source on the stack.

It runs none of the program's code. In doubt, the program recovers.
"""

import ast
import builtins
import contextlib
import enum
import functools
import inspect
import linecache
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# They turn an exception into the end of the process.
_TOPS = (
    (f"{_PACKAGE}/worker/runner.py", "main"),
    (f"{_PACKAGE}/train_loop.py", "run"),
    ("/multiprocessing/process.py", "_bootstrap"),
)
_BOTTOMS = ("<module>", "_run_module_as_main")  # not an exit hook, whose errors are only printed
_EXITS = ("sys.exit", "exit", "quit", "os._exit")
_MAY_SUPPRESS = re.compile("suppress|attempt|retr[yi]|ignor|catch|raises|swallow", re.IGNORECASE)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

command = ""  # the program of `python -c`, which is in no file


class _End(enum.Enum):
    """How a block of statements may end."""

    FALLS = enum.auto()
    BREAKS = enum.auto()  # or continues
    RETURNS = enum.auto()
    RERAISES = enum.auto()
    RAISES = enum.auto()  # another exception
    EXITS = enum.auto()


_FAILING = {_End.RERAISES, _End.RAISES, _End.EXITS}
_Kinds = set[type[BaseException] | None]  # that may be on their way up; None if unknown


class _Level(NamedTuple):
    """A compound statement, and the block of it that a line is in. Its header is no block."""

    node: Any
    block: list[ast.stmt]


def is_fatal(error: BaseException, innermost: FrameType) -> bool:
    """Whether it will end the process once the clean-up that runs in this stack is done."""
    stack = [frame for frame, _ in traceback.walk_stack(innermost)]
    if error.__traceback__ is None or error.__traceback__.tb_frame not in stack:
        return False
    index = stack.index(error.__traceback__.tb_frame)
    if index and _is_suppressing_exit(stack[index - 1].f_code, stack[index - 1].f_globals):
        return False
    kinds, levels = _after_clean_up(error, stack[index].f_lineno)
    kinds = _through(levels, kinds, stack[index].f_globals)
    for frame in stack[index + 1 :]:
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if not kinds or any(file.endswith(top) and name == its for top, its in _TOPS):
            return bool(kinds)
        if not (file == contextlib.__file__ or file.startswith("<frozen ")):
            found = _levels(frame.f_code, frame.f_globals, frame.f_lineno)
            kinds = set() if found is None else _through(found, kinds, frame.f_globals)
    return bool(kinds) and stack[-1].f_code.co_name in _BOTTOMS


def is_passed_on(error: BaseException) -> bool:
    """Whether the block that has it now only cleans up, whatever its callers may do."""
    head = error.__traceback__
    return head is not None and bool(_after_clean_up(error, head.tb_frame.f_lineno)[0])


def interrupted_by(error: BaseException) -> BaseException | None:
    """The exception in whose clean-up `error` was raised."""
    earlier = error.__context__
    if earlier is None or earlier.__traceback__ is None:
        return None
    lines = dict(traceback.walk_tb(error.__traceback__))
    line = lines.get(earlier.__traceback__.tb_frame)
    return earlier if line and _after_clean_up(earlier, line)[0] else None


def _after_clean_up(error: BaseException, line: int | None) -> tuple[_Kinds, list[_Level]]:
    """What leaves the block that handles `error` at this line, and the statements around that."""
    assert error.__traceback__
    frame, raised_at = error.__traceback__.tb_frame, error.__traceback__.tb_lineno
    levels = _levels(frame.f_code, frame.f_globals, line) or []
    kinds: _Kinds = {type(error)}
    for index, (node, block) in enumerate(levels):
        if not (line and _spans([node], raised_at)):
            continue
        if isinstance(node, ast.With) and (not block or line == node.lineno):
            return kinds, levels[index + 1 :]
        if not isinstance(node, ast.Try) or _spans(block, raised_at):
            continue
        if block is node.finalbody:
            return _after_finally(_ends_from(block, line), kinds), levels[index + 1 :]
        if any(block is handler.body for handler in node.handlers):
            return _after_handler(_ends_from(block, line), kinds), levels[index:]
    return set(), []


def _through(levels: Iterable[_Level], kinds: _Kinds, names: dict[str, Any]) -> _Kinds:
    """What is left after these statements, from the innermost. Nothing if one may catch it."""
    for node, block in levels:
        if isinstance(node, ast.With) and block:
            for item in node.items:
                kinds = set() if _may_suppress(item.context_expr, kinds, names) else kinds
        elif isinstance(node, ast.Try) and block is not node.finalbody:
            if block is node.body:
                each = [_after_handlers(node.handlers, kind, names) for kind in kinds]
                kinds = set().union(*each) if all(each) else set()
            kinds = kinds and _after_finally(_ends(node.finalbody), kinds)
        elif type(node).__name__ == "TryStar":
            kinds = set()
    return kinds


def _after_handlers(
    handlers: Sequence[ast.ExceptHandler], kind: type[BaseException] | None, names: dict[str, Any]
) -> _Kinds:
    left: _Kinds = set()
    for handler in handlers:
        if (matches := _matches(handler.type, kind, names)) is not False:
            if not (after := _after_handler(_ends(handler.body), {kind})):
                return set()
            left |= after
        if matches:
            return left
    return left | {kind}


def _after_handler(ends: set[_End], kinds: _Kinds) -> _Kinds:
    if not ends <= _FAILING:
        return set()
    by_end: dict[_End, _Kinds] = {_End.RAISES: {None}, _End.EXITS: {SystemExit}}
    return {kind for end in ends for kind in by_end.get(end, kinds)}


def _after_finally(ends: set[_End], kinds: _Kinds) -> _Kinds:
    return _after_handler({_End.RERAISES if end is _End.FALLS else end for end in ends}, kinds)


def _matches(
    caught: ast.expr | None, kind: type[BaseException] | None, names: dict[str, Any]
) -> bool | None:
    """None if it cannot be told."""
    if caught is None:
        return True
    if isinstance(caught, ast.Tuple):
        each = [_matches(one, kind, names) for one in caught.elts]
        return any(each) or (None if None in each else False)
    found = _look_up(caught, names)
    classes = found if isinstance(found, tuple) else (found,)
    if kind is None or not all(isinstance(one, type) for one in classes):
        return None
    return any(one in kind.__mro__ for one in classes)


def _may_suppress(manager: ast.expr, kinds: _Kinds, names: dict[str, Any]) -> bool:
    named = manager.func if isinstance(manager, ast.Call) else manager
    found = _look_up(named, names)
    if found is contextlib.suppress and isinstance(manager, ast.Call):
        caught = ast.Tuple(manager.args, ast.Load())
        return any(_matches(caught, kind, names) is not False for kind in kinds)
    if inspect.isfunction(leave := inspect.getattr_static(found, "__exit__", None)):
        return _is_suppressing_exit(leave.__code__, leave.__globals__)
    generator = inspect.getattr_static(found, "__wrapped__", None)
    if not (inspect.isfunction(generator) and inspect.isgeneratorfunction(generator)):
        return bool(_MAY_SUPPRESS.search(ast.unparse(named)))
    code, its_names = generator.__code__, generator.__globals__
    lines = [node.lineno for node in _nodes(code, its_names) if isinstance(node, ast.Yield)]
    return not all(_through(_levels(code, its_names, n) or [], kinds, its_names) for n in lines)


def _is_suppressing_exit(code: CodeType, names: dict[str, Any]) -> bool:
    """Those of `contextlib` only pass on what a generator or a callback decides."""
    if code.co_name != "__exit__" or code.co_filename == contextlib.__file__:
        return False
    values = (node.value for node in _nodes(code, names) if isinstance(node, ast.Return))
    return any(value and not _is_falsy(value) for value in values)


def _look_up(name: ast.expr, names: dict[str, Any]) -> Any:
    """Not among locals: to read those would keep the program's tensors alive."""
    if isinstance(name, ast.Name):
        return names.get(name.id, vars(builtins).get(name.id))
    if isinstance(name, ast.Attribute):
        return inspect.getattr_static(_look_up(name.value, names), name.attr, None)
    return None


def _ends(block: Iterable[ast.stmt], so_far: set[_End] | None = None) -> set[_End]:
    ends = {_End.FALLS} if so_far is None else so_far
    for statement in block:
        if _End.FALLS in ends:
            ends = (ends - {_End.FALLS}) | _ends_of(statement)
    return ends


def _ends_from(block: list[ast.stmt], line: int) -> set[_End]:
    """Of what is still to run: an `if` that has been passed no longer counts."""
    for index, statement in enumerate(block):
        if isinstance(statement, ast.If | ast.With) and _spans([statement], line):
            for inner in (one for one in _blocks(statement) if _spans(one, line)):
                return _ends(block[index + 1 :], _ends_from(inner, line))
        if _spans([statement], line):
            return _ends(block[index:])
    return _ends(block)


def _ends_of(statement: ast.stmt) -> set[_End]:
    match statement:
        case ast.Raise(exc=ast.Call(func=ast.Name(id="SystemExit"), args=code)):
            return {_End.EXITS if code and not _is_falsy(code[0]) else _End.RETURNS}
        case ast.Expr(value=ast.Call(func=called, args=code)) if ast.unparse(called) in _EXITS:
            return {_End.EXITS if code and not _is_falsy(code[0]) else _End.RETURNS}
        case ast.Raise(exc=raised):
            return {_End.RAISES if isinstance(raised, ast.Call) else _End.RERAISES}
        case ast.Return():
            return {_End.RETURNS}
        case ast.Break() | ast.Continue():
            return {_End.BREAKS}
        case ast.If(body=body, orelse=orelse):
            return _ends(body) | _ends(orelse)
        case ast.With(body=body):
            return _ends(body)
        case ast.Try(body=body, handlers=handlers, orelse=orelse, finalbody=last):
            ends = _ends(body + orelse).union(*(_ends(handler.body) for handler in handlers))
            final = _ends(last)
            return ends | (final - {_End.FALLS}) if _End.FALLS in final else final
    inner = [] if isinstance(statement, _SCOPES) else map(_ends, _blocks(statement))
    ends = {_End.FALLS}.union(*inner)
    return ends - {_End.BREAKS} if isinstance(statement, ast.For | ast.While) else ends


def _is_falsy(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) and not value.value


def _levels(code: CodeType, names: dict[str, Any], line: int | None) -> list[_Level] | None:
    """The statements of its function that are around a line, from the innermost."""
    if not (line and (block := _parse(code.co_filename, names))):
        return None
    levels: list[_Level] = []
    while node := next((one for one in block if _spans([one], line)), None):
        block = next((one for one in _blocks(node) if _spans(one, line)), [])
        levels = [] if isinstance(node, _SCOPES) and block else [_Level(node, block), *levels]
    return [] if code.co_name.startswith("<") and code.co_name != "<module>" else levels


def _nodes(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """Of a function's body."""
    waiting = list(_parse(code.co_filename, names))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(one.lineno for one in node.decorator_list)])
            if first == code.co_firstlineno:
                return ast.walk(node)
        waiting += [statement for block in _blocks(node) for statement in block]
    return iter(())


def _blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    found = (getattr(part, name, []) for part in parts for name in ("body", "orelse", "finalbody"))
    return [block for block in found if block]


def _spans(block: Sequence[ast.stmt], line: int) -> bool:
    return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)


def _parse(file: str, names: dict[str, Any]) -> list[ast.stmt]:
    if file == "<string>":
        return _statements(command) if names.get("__name__") == "__main__" else []
    return _statements("".join(linecache.getlines(file, names)))


@functools.lru_cache(maxsize=32)
def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []
