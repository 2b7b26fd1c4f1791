"""From a file's bytes to the Kubernetes objects in it, as kubectl finds them."""

import codecs
import dataclasses
import json
import math
import pathlib
import re
import sys
from collections.abc import Iterator
from typing import Any

from trainshed_client.documents import loader, scalars
from trainshed_client.documents.problems import Problem, UnreadableError, shown

STDIN = "-"
UNTYPED = "this document has no apiVersion and no kind"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]..")


@dataclasses.dataclass(frozen=True)
class Document:
    value: dict[str, Any]
    file: str
    place: loader.Place

    def locate(self, problem: Problem) -> Problem:
        return dataclasses.replace(problem, file=self.file, line=self.place.at(problem.path).line)


@dataclasses.dataclass
class Contents:
    """A document that cannot be read is a problem, and the others are still read."""

    file: str
    text: str = ""
    documents: list[Document] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)

    def note(self, problem: Problem) -> None:
        self.problems.append(dataclasses.replace(problem, file=self.file))


def read(path: str) -> Contents:
    try:
        data = sys.stdin.buffer.read() if path == STDIN else pathlib.Path(path).read_bytes()
    except OSError as error:
        problem = Problem((), f"cannot be read: {error.strerror}", file=path)
        return Contents(path, problems=[problem])
    return parse(data, "<stdin>" if path == STDIN else path)


def parse(data: bytes, file: str) -> Contents:
    contents = Contents(file)
    try:
        contents.text = _decode(data)
    except UnreadableError as error:
        contents.text = data.decode(errors="replace")
        contents.note(error.problem)
        return contents
    is_json = contents.text.lstrip().startswith("{")
    for value, place in _json_or_yaml(contents) if is_json else _yaml(contents, contents.text, 1):
        _collect(contents, value, place, {})
    return contents


def _decode(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:  # kubectl would quietly put U+FFFD in the user's text
        line = data[: error.start].count(b"\n") + 1
        raise UnreadableError(line, f"is not {error.encoding.upper()}: save it as UTF-8") from None
    if "\0" in text:
        raise UnreadableError(None, "is binary, or UTF-16 or UTF-32 text: save it as UTF-8")
    if "\r---" in text:  # kubectl would quietly read the first document alone
        raise UnreadableError(None, "ends its lines with CR alone: save it with LF or CRLF")
    return text.replace("\r\n", "\n")


def _yaml(contents: Contents, text: str, first_line: int) -> Iterator[tuple[Any, loader.Place]]:
    """kubectl cuts at each line that starts with ---, before it parses anything."""
    for chunk in re.split(r"(?m)^(?=---)", text if text.endswith("\n") else f"{text}\n"):
        try:
            if re.match(r"---[ \t]*[^\s#]", chunk):
                raise UnreadableError(first_line, "only a comment may follow --- on its line")
            value, place, warnings = loader.load(re.sub(r"\A---.*", "", chunk), first_line)
        except UnreadableError as error:
            contents.note(error.problem)
        else:
            for warning in warnings:
                contents.note(warning)
            if value is not None:
                yield value, place
        first_line += chunk.count("\n")


def _json_or_yaml(contents: Contents) -> Iterator[tuple[Any, loader.Place]]:
    """A run of JSON objects. If the first or the second is not JSON, kubectl tries YAML."""
    text, start, count = contents.text, 0, 0
    decoder = json.JSONDecoder(parse_int=number, parse_float=number, parse_constant=number)
    while (start := len(text) - len(text[start:].lstrip())) < len(text):
        line = text.count("\n", 0, start) + 1
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            as_yaml = Contents(contents.file)
            values = list(_yaml(as_yaml, text[start:], line))
            failed = not values and as_yaml.problems and text[start:].lstrip("{ \t\n")[:1] == '"'
            if count > 1 or failed:
                message = f"not valid JSON: {getattr(error, 'msg', error)}"
                contents.note(Problem((), message, line=getattr(error, "lineno", line)))
            else:
                if type(error) is ValueError:  # from `number`
                    contents.note(Problem((), f"{error}, so it is read as text", warning=True))
                contents.problems += as_yaml.problems
                yield from values
            return
        try:  # JSON is nearly YAML, whose parser tells the lines
            _, place, warnings = loader.load(
                _SURROGATE_ESCAPE.sub(r"\\ufffd", text[start:end]), line
            )
        except UnreadableError:
            place, warnings = loader.Place(line), []
        for warning in warnings:
            contents.note(warning)
        yield value, place
        start, count = end, count + 1


def number(text: str) -> int | float:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text[:20]} is no number that Kubernetes can hold")
    return scalars.through_json(int(text) if text.lstrip("-").isdigit() else float(text))


def _collect(
    contents: Contents, written: Any, place: loader.Place, inherited: dict[str, Any]
) -> None:
    """Adds the object, or the objects of a list."""
    if not isinstance(written, dict):
        message = f"expected an object with apiVersion and kind, not {shown(written, 40)}"
        contents.note(Problem((), message, line=place.line))
        return
    typed = "kind" in written or "apiVersion" in written
    value = written if typed else inherited | written
    if missing := [key for key in ("apiVersion", "kind") if not _is_text(value.get(key))]:
        message = UNTYPED if len(missing) > 1 else f"this document has no {missing[0]}"
        contents.note(Problem((), message, line=place.line))
    elif isinstance(value.get("items"), list):
        of_items = {"apiVersion": value["apiVersion"], "kind": value["kind"].removesuffix("List")}
        for index, item in enumerate(value["items"]):
            _collect(contents, item, place.at(("items", index)), of_items)
    else:
        # Through JSON, so that aliases share nothing and half a surrogate pair becomes U+FFFD.
        wide = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
        value = json.loads(wide.decode("utf-16", "replace"))
        contents.documents.append(Document(value, contents.file, place))


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)
