"""What can be wrong with a manifest, and where."""

import dataclasses
import json
import re
from typing import Any

FieldPath = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class Problem:
    path: FieldPath
    message: str
    warning: bool = False  # the cluster accepts it, but it is probably not what was meant
    for_kubectl: bool = False  # it matters only if `kubectl apply` sends the job
    options_may_fix: bool = False  # a missing name or a broken rule, in a job of a sound shape
    suggestion: FieldPath | None = None  # the field that was probably meant
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        parts = (place, "warning" if self.warning else "", dotted(self.path), self.message)
        return ": ".join(part for part in parts if part)

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "line": self.line,
            "severity": "warning" if self.warning else "error",
            "field": dotted(self.path) or None,
            "message": self.message,
            "suggestion": dotted(self.suggestion) if self.suggestion else None,
        }


class UnreadableError(Exception):
    """The text of a document is not YAML or JSON that kubectl would read."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.problem = Problem((), message, line=line)


def dotted(path: FieldPath) -> str:
    """As in spec.env[0].name and spec.files["train.py"]."""
    steps = (
        f".{step}"
        if isinstance(step, str) and re.fullmatch(r"[\w-]+", step)
        else f"[{shown(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def shown(value: Any, width: int = 80) -> str:
    """A user's value on one short line, with nothing in it that a terminal would act on."""
    text = json.dumps(value, ensure_ascii=False)
    text = text if text.isprintable() else json.dumps(value)
    return text if len(text) <= width else f"{text[: width - 3]}..."
