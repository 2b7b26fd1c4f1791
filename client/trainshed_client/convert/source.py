"""An object that is being converted. Whatever is not taken from it is reported, by construction."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from trainshed_client.documents.problems import FieldPath, Problem, shown
from trainshed_client.documents.reading import Document
from trainshed_client.errors import ManifestError

T = TypeVar("T")

_KINDS = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    bool: "true or false",
}


class Source:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.notes: list[Problem] = []
        self._taken: set[FieldPath] = {("apiVersion",), ("kind",), ("status",)}

    def peek(self, path: FieldPath, kind: type[T]) -> T | None:
        value: Any = self.document.value
        for depth, step in enumerate(path):
            holder = list if isinstance(step, int) else dict
            value = self._expect(path[:depth], value, holder)
            value = value[step] if isinstance(step, int) else value.get(step)
            if value is None:
                return None
        return copy.deepcopy(self._expect(path, value, kind))

    def take(self, path: FieldPath, kind: type[T]) -> T | None:
        """The caller carries the field over, or says why not."""
        self._taken.add(path)
        return self.peek(path, kind)

    def items(self, path: FieldPath) -> list[FieldPath]:
        return [(*path, index) for index in range(len(self.peek(path, list) or ()))]

    def note(self, path: FieldPath, message: str) -> None:
        self.notes.append(self.document.locate(Problem(path, message)))

    def refuse(self, path: FieldPath, message: str) -> NoReturn:
        raise ManifestError(str(self.document.locate(Problem(path, message))))

    def report(self, reasons: Mapping[str, str]) -> list[Problem]:
        """The notes, and one for each field left behind. `reasons` go by the field's name."""
        left = []
        for path in self._left(self.document.value, ()):
            reason = next((reasons[s] for s in reversed(path) if s in reasons), None)  # type: ignore[index]
            left.append(Problem(path, "not carried over" + (f": {reason}" if reason else "")))
        notes = [*self.notes, *map(self.document.locate, left)]
        return sorted(dict.fromkeys(notes), key=lambda note: note.line or 0)

    def _left(self, value: Any, path: FieldPath) -> Iterator[FieldPath]:
        if path in self._taken or value is None:
            return
        if not any(taken[: len(path)] == path for taken in self._taken):
            yield path
            return
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from self._left(child, (*path, step))

    def _expect(self, path: FieldPath, value: Any, kind: type[T]) -> T:
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            self.refuse(path, f"must be {_KINDS[kind]}, not {shown(value, 40)}")
        return value
