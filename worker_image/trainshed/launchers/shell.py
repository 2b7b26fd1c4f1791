"""Finds the commands in a shell script without running it."""

import dataclasses
import re
from collections.abc import Iterator, Mapping

UNKNOWN = "\0"  # stands for what only a run would show

_PARENTHESES = r"\((?:[^()]|\([^()]*\))*\)"
_EXPANSION = rf"\$\{{[^{{}}]*\}}|\${_PARENTHESES}|`[^`]*`|\$\w+|\$[@*#?!$]"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_TOKEN = re.compile(
    rf"""\\\n | \#[^\n]*
    | <<-?\ *['"]?(?P<end>\w+)['"]? .*? (?:\n\t*(?P=end)(?=\n)|\Z)
    | (?P<array>[A-Za-z_]\w*)=(?P<items>{_PARENTHESES})
    | (?P<redirection>\d*[<>]+&?|&>+)
    | (?P<operator>&&|\|\||[\n;&|()])
    | (?P<word>(?:{_QUOTED}|{_EXPANSION}|[^\s;&|()<>'"\\`])+)""",
    re.VERBOSE | re.DOTALL,
)
_PIECE = re.compile(f"{_QUOTED}|{_EXPANSION}", re.DOTALL)
_IN_QUOTES = re.compile(rf"\\[\n$`\"\\]|{_EXPANSION}")
_VARIABLE = re.compile(r"\$\{?(\w+)(?:\[[@*]\])?(?::?[-=]([^$`}]*))?\}?")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_DECLARATIONS = ("export", "local", "readonly", "declare")
_NESTING = dict.fromkeys(("if", "case", "for", "while", "until", "{"), 1)
_NESTING |= dict.fromkeys(("fi", "esac", "done", "}"), -1)
_NESTING |= dict.fromkeys(("then", "else", "elif", "do", "!"), 0)
_GAP = "\1"  # a space that an expansion left outside quotes, and so ends a word
_GUESS = "\2"  # marks a value that the environment or a branch may change
# The operator reads anyone's scripts, so the work is bounded, as written and as expanded.
_MOST_CHARACTERS = 64 << 10


@dataclasses.dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    guessed: tuple[str, ...] = ()  # the words that may turn out otherwise
    is_conditional: bool = False


class _Variables:
    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        self._characters_left = _MOST_CHARACTERS

    def get(self, name: str, default: str) -> str:
        value = self.values.get(name, default)
        self._characters_left -= len(value)
        return value if self._characters_left > 0 else UNKNOWN


def commands(script: str, variables: Mapping[str, str]) -> Iterator[Command]:
    """`variables` are those that the script is known to start with, such as `1` for `$1`."""
    known, depth, may_have_ended = _Variables(variables), 0, False
    for words, follows_test in _statements(script[:_MOST_CHARACTERS]):
        while words and words[0] in _NESTING:
            depth += _NESTING[words.pop(0)]
        is_conditional = depth > 0 or follows_test
        if words and words[0] in _DECLARATIONS:
            words.pop(0)
        assigned = {}
        while words and (match := _ASSIGNMENT.fullmatch(words[0])):
            value = _expand(match[2], known).replace(_GAP, " ")
            assigned[match[1]] = value + _GUESS * is_conditional
            words.pop(0)
        if not words:
            known.values |= assigned
        parts = [part for word in words for part in _expand(word, known).split(_GAP)]
        if parts := [part for part in parts if part.strip(_GUESS)]:
            plain = tuple(part.replace(_GUESS, "") for part in parts)
            guessed = tuple(part.replace(_GUESS, "") for part in parts if _GUESS in part)
            yield Command(plain, guessed, is_conditional or may_have_ended)
            may_have_ended |= plain[0] == "exec" or plain in (("exit",), ("exit", "0"))


def tokens(script: str) -> Iterator[re.Match[str]]:
    """Each is a `word`, an `operator`, a `redirection`, an `array` or nothing of note."""
    return _TOKEN.finditer(script[:_MOST_CHARACTERS] + "\n")


def _statements(script: str) -> Iterator[tuple[list[str], bool]]:
    """The words of each as written, and whether it follows `&&` or `||` after a test."""
    words: list[str] = []
    follows_test = is_redirected = False
    for token in tokens(script):
        if token["array"]:
            items = [item["word"] for item in _TOKEN.finditer(token["items"]) if item["word"]]
            words.append(f"{token['array']}={_GAP.join(items)}")
        elif token["word"] and not is_redirected:
            words.append(token["word"])
        elif (operator := token["operator"]) and words:
            is_test = follows_test or words[0] in ("[", "[[", "test")
            yield words, follows_test
            words, follows_test = [], operator == "||" or (operator == "&&" and is_test)
        is_redirected = bool(token["redirection"])


def _expand(word: str, known: _Variables) -> str:
    def value(text: str) -> str:
        if text[0] == "\\":
            return text[1:].strip("\n")
        if not (match := _VARIABLE.fullmatch(text)):
            return UNKNOWN
        default = UNKNOWN if match[2] is None else match[2].strip("\"'") + _GUESS
        return known.get(match[1], default)

    def piece(match: re.Match[str]) -> str:
        text = match[0]
        if text[0] == "'":
            return text[1:-1]
        if text[0] == '"' and not text.endswith('[@]}"'):
            return _IN_QUOTES.sub(lambda inner: value(inner[0]), text[1:-1])
        if text[0] == "\\":
            return value(text)
        found = value(text.strip('"'))
        gap = _GUESS * (_GUESS in found) + _GAP
        return re.sub(r"\s+", gap, found)

    return _PIECE.sub(piece, word)
