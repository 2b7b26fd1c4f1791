"""A PyYAML loader that reads one document as kubectl does, and keeps the line of every field."""

import base64
import dataclasses
import math
from typing import Any, ClassVar

import yaml

from trainshed_client.documents import scalars
from trainshed_client.documents.problems import FieldPath, Problem, UnreadableError, shown

_TAG = "tag:yaml.org,2002:"
_TAG_OF_TYPE = {bool: "bool", int: "int", float: "float", type(None): "null", str: "str"}
_MOST_BYTES = 16 << 20  # far more than the API server would take; aliases can make terabytes
_DEEPEST = 150  # beyond what the operator takes, and within what Python can recurse


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a value is in its file."""

    line: int
    node: yaml.Node | None = None
    first_line: int = 1  # the document's, from which its marks count

    def at(self, path: FieldPath) -> "Place":
        """The field's place or, if it is missing, that of the nearest field around it."""
        fields: dict[str | int, tuple[yaml.Node, yaml.Node]] = {}
        if isinstance(self.node, yaml.MappingNode):
            fields = {key.value: (key, value) for key, value in self.node.value}
        elif isinstance(self.node, yaml.SequenceNode):
            fields = {index: (item, item) for index, item in enumerate(self.node.value)}
        if not path or path[0] not in fields:
            return self
        start, node = fields[path[0]]
        return Place(self.first_line + start.start_mark.line, node, self.first_line).at(path[1:])


def load(text: str, first_line: int = 1) -> tuple[Any, Place, list[Problem]]:
    """The document, None if it is empty, and warnings about what it loses in the reading."""
    loader = _Loader(text, first_line)
    try:
        node = loader.get_node() if loader.check_node() else None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, first_line) from None
    except yaml.reader.ReaderError as error:
        line = first_line + text.encode()[: error.position].count(b"\n")
        message = f"YAML forbids the control character {error.character:#04x}: remove it"
        raise UnreadableError(line, message) from None
    if node is None:
        return None, Place(first_line), []
    if _has_more(loader):
        message = "kubectl ignores the rest of this document: add ---"
        loader.warn((), first_line + node.end_mark.line, message)
    warnings = sorted(loader.warnings, key=lambda warning: warning.line or 0)
    return loader.construct_document(node), Place(loader.line(node), node, first_line), warnings


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml parses, since kubectl's parser is a port of it. Python composes, within limits."""

    yaml_constructors: ClassVar[dict[Any, Any]] = {}  # any other tag is ignored

    def __init__(self, text: str, first_line: int) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self.warnings: list[Problem] = []
        self._first_line = first_line
        self._path: FieldPath = ()
        self._bytes = 0  # so far, with aliases expanded
        self._sizes: dict[yaml.Node, int] = {}  # of the nodes that are complete

    def line(self, marked: Any) -> int:
        return self._first_line + int(marked.start_mark.line)

    def warn(self, path: FieldPath, line: int, message: str) -> None:
        self.warnings.append(Problem(path, message, warning=True, line=line))

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _TAG + ("merge" if value == "<<" else _TAG_OF_TYPE[type(scalars.resolve(value))])
        return _TAG + "str"

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        around, before = self._path, self._bytes
        if parent:
            self._path += (index if isinstance(index, int) else str(index and index.value),)
        if len(self._path) > _DEEPEST:
            raise UnreadableError(
                self.line(event), f"this is nested more than {_DEEPEST} levels deep"
            )
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # kubectl lets an anchor be set again
            event.tag = f"{_TAG}str" if event.tag == "!" else event.tag
        elif self.anchors.get(event.anchor) not in self._sizes:
            message = f"*{event.anchor} needs a complete &{event.anchor} above it"
            raise UnreadableError(self.line(event), f"{message}, in the same document")
        node: Any = super().compose_node(parent, index)
        self._bytes += self._sizes.get(node) or 1 + len(node.value)
        if self._bytes > _MOST_BYTES:
            message = f"this expands to more than {_MOST_BYTES >> 20} MiB"
            raise UnreadableError(self.line(event), message)
        self._sizes[node], self._path = self._bytes - before, around
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Keys become text, and the later one wins, also if `<<` brings it in."""
        node = super().compose_mapping_node(anchor)
        fields: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        written: set[str] = set()
        for key, value in node.value:
            if key.tag == f"{_TAG}merge":
                merged = self._merged(value, self.line(key))
                for name in sorted(written & merged.keys()):
                    message = "kubectl lets << override it: put << first"
                    self.warn((*self._path, name), self.line(key), message)
                fields |= merged
                continue
            if (name := self._key(key)) in written:
                message = f"also set on line {self.line(fields[name][0])}, which kubectl ignores"
                self.warn((*self._path, name), self.line(key), message)
            written.add(name)
            fields[name] = yaml.ScalarNode(f"{_TAG}str", name, key.start_mark), value
        node.value = [*fields.values()]
        return node

    def construct_typed(self, node: yaml.Node) -> scalars.Scalar:
        value, tag = scalars.resolve(self.construct_scalar(node)), node.tag.removeprefix(_TAG)
        if _TAG_OF_TYPE[type(value)] != tag and (type(value), tag) != (int, "float"):
            raise UnreadableError(self.line(node), f"{shown(node.value)} is no !!{tag}")
        if isinstance(value, float) and not math.isfinite(value):
            message = "Kubernetes has no .inf or .nan: put it in quotes"
            raise UnreadableError(self.line(node), message)
        return (
            scalars.through_json(value) if isinstance(value, float) or type(value) is int else value
        )

    def construct_binary(self, node: yaml.Node) -> str:
        try:
            encoded = self.construct_scalar(node).replace("\n", "")
            return base64.b64decode(encoded, validate=True).decode(errors="replace")
        except ValueError:
            raise UnreadableError(self.line(node), "this !!binary is not base64") from None

    def construct_scalar(self, node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise UnreadableError(self.line(node), "a list or an object cannot have this tag")
        return str(node.value)

    def _key(self, node: yaml.Node) -> str:
        line = self.line(node)
        if not isinstance(node, yaml.ScalarNode):
            message = "a key cannot be a list or an object: if this is a {{ template }}, render it"
            raise UnreadableError(line, f"{message} first, or else put it in quotes")
        if (value := self.construct_object(node)) is None:
            raise UnreadableError(line, "a key cannot be null or empty: put it in quotes")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if node.tag == f"{_TAG}float" and float(text := f"{value:g}") != value:
            raise UnreadableError(line, f"kubectl may round the key {node.value}: put it in quotes")
        if text != node.value:
            message = f"kubectl reads the key {node.value} as {shown(text)}: put it in quotes"
            self.warn(self._path, line, message)
        return text

    def _merged(self, source: yaml.Node, line: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        parts = source.value if isinstance(source, yaml.SequenceNode) else [source]
        if not all(isinstance(part, yaml.MappingNode) for part in parts):
            raise UnreadableError(line, "<< merges an object, or a list of objects")
        return {key.value: (key, value) for part in reversed(parts) for key, value in part.value}


_Loader.add_constructor(f"{_TAG}binary", _Loader.construct_binary)
for _name in ("bool", "int", "float", "null"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_typed)


def _has_more(loader: _Loader) -> bool:
    try:
        return bool(loader.check_node())
    except yaml.YAMLError:
        return True


def _syntax_error(error: yaml.MarkedYAMLError, text: str, first_line: int) -> UnreadableError:
    lines = text.splitlines()
    # An open quote or a missing colon is found only later, so look where the construct began.
    began = "quoted scalar" in str(error.context) or "simple key" in str(error.context)
    mark = error.context_mark if began else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    message = f"not valid YAML: {error.problem}"
    if "\t" in lines[index][: len(lines[index]) - len(lines[index].lstrip())]:
        message = "not valid YAML: indent with spaces, not tabs"
    elif lines[index].startswith("```"):
        message = "not valid YAML: remove Markdown's ``` lines"
    elif lines[0].startswith("//"):
        index, message = 0, "not valid JSON or YAML: neither has // comments"
    # After a colon, one joins its line to the next, where the parser then stops.
    elif spaced := [i for i in range(max(index - 1, 0), index + 1) if "\xa0" in lines[i]]:
        index = spaced[0]
        message += ": replace this line's no-break spaces with plain ones"
    elif "mapping values are not allowed" in message:
        message += ": check the indentation, and put text that holds ': ' in quotes"
    elif error.context:
        since = error.context_mark.line if error.context_mark else index
        message += f" {error.context}" + (f" from line {first_line + since}" * (since < index))
    return UnreadableError(first_line + index, message)
