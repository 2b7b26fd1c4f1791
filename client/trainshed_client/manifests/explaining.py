"""Plain words for what the API server, or the JSON encoder, would not take."""

import json
from typing import Any

from trainshed_client.documents.problems import FieldPath, Problem
from trainshed_client.manifests import schema, shape

_DEEPEST = 100  # a dict may hold itself


def not_json(value: Any, path: FieldPath = ()) -> Problem | None:
    """The first value that cannot be sent."""
    if isinstance(value, dict | list | tuple):
        if len(path) > _DEEPEST:
            return Problem(path[:3], "is not JSON: it holds itself, or is nested too deeply")
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(key, str | int | float | None):
                return Problem(path, f"a key of type {_type(key)} is not JSON: use text")
            if found := not_json(child, (*path, key if isinstance(key, int) else str(key))):
                return found
        return None
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        return Problem(path, f"{value} is not JSON, whose numbers are finite: pass it as text")
    except TypeError:
        advice = "call its .tolist()" if hasattr(value, "tolist") else "use text, numbers or lists"
        return Problem(path, f"a value of type {_type(value)} is not JSON: {advice}")
    return None


def schema_errors(part: dict[str, Any]) -> list[Problem]:
    """Wrong names, types and ranges in a job or in a patch, which may lack any field."""
    sent = _without_nulls(json.loads(json.dumps(part)))
    return [found for found in shape.check(sent, schema.of_job()) if found.message != "is required"]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(child) for key, child in value.items() if child is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _type(value: Any) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}".removeprefix(
        "builtins."
    )
