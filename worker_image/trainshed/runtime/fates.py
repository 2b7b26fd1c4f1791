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
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, GeneratorType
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
_SYSTEM_EXIT = ast.Name("SystemExit", ast.Load())
_MAY_SUPPRESS = re.compile("suppress|attempt|retr[yi]|ignor|catch|raises|swallow", re.IGNORECASE)
_MAX_DEPTH = 4
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

command = ""  # the program of `python -c`, which is in no file


class _End(enum.Enum):
    """How a block of statements may end."""

    FALLS = enum.auto()
    BREAKS = enum.auto()  # or continues
    RETURNS = enum.auto()
    RERAISES = enum.auto()


_Ends = set[_End | ast.expr]  # an expression is one that is raised
_Kinds = set[type[BaseException] | None]  # that may be on their way up; None if unknown
_Names = Mapping[str, Any]


class _Level(NamedTuple):
    """A compound statement, and the block of it that a line is in. Its header is no block."""

    node: Any
    block: list[ast.stmt]


def find_fatal(
    error: BaseException | None, innermost: FrameType, *, with_locals: bool = False
) -> BaseException | None:
    """The one that will end the process once the clean-up that runs in this stack is done.

    Locals tell more, but before Python 3.13 to read them keeps the program's tensors alive.
    """
    for _ in range(_MAX_DEPTH):
        if error is None or _is_fatal(error, innermost, with_locals):
            return error
        # A clean-up may be handling an error of its own. One that goes on up replaces the first.
        error = None if is_passed_on(error) else error.__context__
    return None


def _is_fatal(error: BaseException, innermost: FrameType, with_locals: bool) -> bool:
    def names_in(frame: FrameType) -> _Names:
        return {**frame.f_globals, **frame.f_locals} if with_locals else frame.f_globals

    stack = [frame for frame, _ in traceback.walk_stack(innermost)]
    if error.__traceback__ is None or error.__traceback__.tb_frame not in stack:
        return False
    index = stack.index(error.__traceback__.tb_frame)
    if index and _is_suppressing_exit(stack[index - 1].f_code, stack[index - 1].f_globals):
        return False
    if any(frame.f_code.co_name == "__del__" for frame in stack[index:]):
        return False
    kinds, levels = _after_clean_up(error, stack[index].f_lineno)
    kinds = _through(levels, kinds, names_in(stack[index]))
    for frame in stack[index + 1 :]:
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if not kinds or any(file.endswith(top) and name == its for top, its in _TOPS):
            return bool(kinds)
        if file == contextlib.__file__:
            is_decorator = name == "inner"
            if is_decorator and _suppresses(names_in(frame).get("self"), kinds):
                return False
        elif not file.startswith("<frozen "):
            found = _levels(frame.f_code, frame.f_globals, frame.f_lineno)
            kinds = set() if found is None else _through(found, kinds, names_in(frame))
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
    names = frame.f_globals
    for index, (node, block) in enumerate(levels):
        if not (line and _spans([node], raised_at)):
            continue
        if isinstance(node, ast.With) and (not block or line == node.lineno):
            return kinds, levels[index:]
        if not isinstance(node, ast.Try) or _spans(block, raised_at):
            continue
        if block is node.finalbody:
            return _after_finally(_ends_from(block, line), kinds, names), levels[index + 1 :]
        for handler in (one for one in node.handlers if block is one.body):
            ends = _ends_from(block, line)
            return _after_handler(ends, kinds, names, handler.name), levels[index:]
    return set(), []


def _through(levels: Iterable[_Level], kinds: _Kinds, names: _Names, depth: int = 0) -> _Kinds:
    """What is left after these statements, from the innermost. Nothing if one may catch it."""
    for node, block in levels:
        if isinstance(node, ast.With):
            if any(_may_suppress(one, kinds, names, depth) for one in _managers(node)):
                return set()
        elif isinstance(node, ast.Try) and block is not node.finalbody:
            if block is node.body:
                each = [_after_handlers(node.handlers, kind, names) for kind in kinds]
                kinds = set().union(*each) if all(each) else set()
            kinds = kinds and _after_finally(_ends(node.finalbody), kinds, names)
        elif type(node).__name__ == "TryStar":
            return set()
    return kinds


def _after_handlers(
    handlers: Sequence[ast.ExceptHandler], kind: type[BaseException] | None, names: _Names
) -> _Kinds:
    left: _Kinds = set()
    for handler in handlers:
        if (matches := _matches(handler.type, kind, names)) is not False:
            if not (after := _after_handler(_ends(handler.body), {kind}, names, handler.name)):
                return set()
            left |= after
        if matches:
            return left
    return left | {kind}


def _after_handler(ends: _Ends, kinds: _Kinds, names: _Names, alias: str | None = None) -> _Kinds:
    left: _Kinds = set()
    for end in ends:
        if end is _End.RERAISES or (isinstance(end, ast.Name) and end.id == alias):
            left |= kinds
        elif isinstance(end, _End):
            return set()
        else:
            raised = _look_up(end.func if isinstance(end, ast.Call) else end, names)
            kind = raised if isinstance(raised, type) else None
            if kind and SystemExit in kind.__mro__ and end is not _SYSTEM_EXIT:
                return set()  # its code may be 0
            left.add(kind)
    return left


def _after_finally(ends: _Ends, kinds: _Kinds, names: _Names) -> _Kinds:
    ends = {_End.RERAISES if end is _End.FALLS else end for end in ends}
    return _after_handler(ends, kinds, names)


def _matches(
    caught: ast.expr | None, kind: type[BaseException] | None, names: _Names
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


def _managers(statement: ast.With) -> Iterator[ast.expr]:
    yield from (item.context_expr for item in statement.items)
    for node in ast.walk(statement) if any(item.optional_vars for item in statement.items) else ():
        match node:
            case ast.Call(func=ast.Attribute(attr="enter_context"), args=[entered]):
                yield entered


def _may_suppress(manager: ast.expr, kinds: _Kinds, names: _Names, depth: int) -> bool:
    if isinstance(manager, ast.IfExp):
        either = manager.body, manager.orelse
        return any(_may_suppress(one, kinds, names, depth) for one in either)
    named = manager.func if isinstance(manager, ast.Call) else manager
    found = _look_up(named, names)
    if found is contextlib.suppress and isinstance(manager, ast.Call):
        caught = ast.Tuple(manager.args, ast.Load())
        return any(_matches(caught, kind, names) is not False for kind in kinds)
    suppresses = _suppresses(found, kinds, depth + 1)
    return bool(_MAY_SUPPRESS.search(ast.unparse(named))) if suppresses is None else suppresses


def _suppresses(manager: Any, kinds: _Kinds, depth: int = 0) -> bool | None:
    """Of a context manager, or of the class or function that makes one. None if it is neither."""
    if depth > _MAX_DEPTH:
        return None
    if type(manager) is contextlib.suppress:
        return True
    if type(manager) in (staticmethod, classmethod):
        return _suppresses(manager.__func__, kinds, depth)
    if type(manager) is FunctionType and "__wrapped__" in vars(manager):
        return _suppresses(inspect.unwrap(manager), kinds, depth)
    generator = inspect.getattr_static(manager, "gen", None)  # as `contextmanager` keeps it
    if type(generator) is GeneratorType and (frame := generator.gi_frame):
        code, names = frame.f_code, frame.f_globals
    elif type(manager) is FunctionType:
        code, names = manager.__code__, manager.__globals__
    elif type(leave := inspect.getattr_static(manager, "__exit__", None)) is FunctionType:
        return _is_suppressing_exit(leave.__code__, leave.__globals__)
    else:
        return None
    nodes = list(_nodes(code, names))
    if lines := [node.lineno for node in nodes if isinstance(node, ast.Yield)]:
        return not all(_through(_levels(code, names, n) or [], kinds, names, depth) for n in lines)
    made = (node.value for node in nodes if isinstance(node, ast.Return) and node.value)
    return any(_may_suppress(one, kinds, names, depth) for one in made) or None


def _is_suppressing_exit(code: CodeType, names: dict[str, Any]) -> bool:
    """Those of `contextlib` only pass on what a generator or a callback decides."""
    if code.co_name != "__exit__" or code.co_filename == contextlib.__file__:
        return False
    values = (node.value for node in _nodes(code, names) if isinstance(node, ast.Return))
    return any(value and not _is_falsy(value) for value in values)


def _look_up(name: ast.expr, names: _Names) -> Any:
    if isinstance(name, ast.Name):
        return names.get(name.id, vars(builtins).get(name.id))
    if isinstance(name, ast.Attribute):
        return inspect.getattr_static(_look_up(name.value, names), name.attr, None)
    return None


def _ends(block: Iterable[ast.stmt], so_far: _Ends | None = None) -> _Ends:
    ends: _Ends = {_End.FALLS} if so_far is None else so_far
    for statement in block:
        if _End.FALLS in ends:
            ends = (ends - {_End.FALLS}) | _ends_of(statement)
    return ends


def _ends_from(block: list[ast.stmt], line: int) -> _Ends:
    """Of what is still to run: an `if` that has been passed no longer counts."""
    for index, statement in enumerate(block):
        if isinstance(statement, ast.If | ast.With) and _spans([statement], line):
            for inner in (one for one in _blocks(statement) if _spans(one, line)):
                return _ends(block[index + 1 :], _ends_from(inner, line))
        if _spans([statement], line):
            return _ends(block[index:])
    return _ends(block)


def _ends_of(statement: ast.stmt) -> _Ends:
    match statement:
        case ast.Raise(exc=ast.Call(func=ast.Name(id="SystemExit"), args=code)):
            return {_exit_with(code)}
        case ast.Expr(value=ast.Call(func=called, args=code)) if ast.unparse(called) in _EXITS:
            return {_exit_with(code)}
        case ast.Raise(exc=raised):
            return {raised or _End.RERAISES}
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
    ends = {_End.FALLS, *(end for each in inner for end in each)}
    return ends - {_End.BREAKS} if isinstance(statement, ast.For | ast.While) else ends


def _exit_with(arguments: list[ast.expr]) -> _End | ast.expr:
    """A code that is worked out may be 0."""
    match arguments:
        case [ast.Constant() | ast.UnaryOp(ast.USub()) | ast.JoinedStr() as code]:
            return _End.RETURNS if _is_falsy(code) else _SYSTEM_EXIT
    return _End.RETURNS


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
