"""Reads a `python ...` command line as the interpreter would."""

import dataclasses
import posixpath
import re
from collections.abc import Sequence
from typing import Literal

_Kind = Literal["script", "-m", "-c"]

_INTERPRETER = re.compile(r"python(3(\.\d+t?)?)?")
# Switches, then perhaps one option with its value. Not -h, -i, -V or -x: with those, the
# interpreter does something other than run the program as written.
_OPTIONS = re.compile(r"-(?P<switches>[bBdEIOPqRsSuv]*)(?:(?P<option>[cmWX])(?P<value>.*))?", re.S)


@dataclasses.dataclass(frozen=True)
class PythonCommand:
    interpreter: str
    flags: tuple[str, ...]
    kind: _Kind
    target: str  # the path, the module's name or the code
    args: tuple[str, ...]
    # How the user spelled the three fields before `args`, if they did: for `sys.orig_argv`.
    spelling: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    def argv(self) -> list[str]:
        if self.spelling:
            return [self.interpreter, *self.spelling, *self.args]
        if self.kind == "script":
            selector = ["--"] if self.target.startswith("-") else []
        else:
            selector = [self.kind]
        return [self.interpreter, *self.flags, *selector, self.target, *self.args]


def parse(command: Sequence[str]) -> PythonCommand | None:
    """`None` unless `command` is Python running a script, a module or a string."""
    interpreter, *rest = command
    if not _INTERPRETER.fullmatch(posixpath.basename(interpreter)):
        return None
    flags: list[str] = []

    def found(kind: _Kind, target: str) -> PythonCommand:
        spelling = tuple(command[1 : len(command) - len(rest)])
        return PythonCommand(interpreter, tuple(flags), kind, target, tuple(rest), spelling)

    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        if word == "--check-hash-based-pycs" and rest:
            flags += [word, rest.pop(0)]
            continue
        match = _OPTIONS.fullmatch(word)
        if word == "-" or not match:
            return None
        if match["switches"]:
            flags.append("-" + match["switches"])
        if option := match["option"]:
            if not match["value"] and not rest:
                return None
            value = match["value"] or rest.pop(0)
            if option in "cm":
                return found("-c" if option == "c" else "-m", value)
            flags += ["-" + option, value]
    if not rest or rest[0] == "-":
        return None
    return found("script", rest.pop(0))
