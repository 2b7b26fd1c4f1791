"""Checks names, types and ranges against a schema, and words what is wrong."""

from collections.abc import Iterator
from typing import Any

import jsonschema

from trainshed_client.documents import scalars
from trainshed_client.documents.problems import FieldPath, Problem, dotted, shown
from trainshed_client.manifests import schema, suggestions

_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
}
_BOUNDS = {
    "minimum": "must be at least {bound}, not {value}",
    "maximum": "must be at most {bound}, not {value}",
    "maxLength": "may have at most {bound} characters, not {size}",
    "maxItems": "may have at most {bound} items, not {size}",
    "maxProperties": "may have at most {bound} entries, not {size}",
    "pattern": "must match {bound}",
}

# A whole number beyond 64 bits has become a float, which the API server takes for no integer.
_Validator = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    jsonschema.Draft7Validator,
    type_checker=jsonschema.Draft7Validator.TYPE_CHECKER.redefine(
        "integer", lambda _, value: type(value) is int
    ),
)


def check(value: Any, root: schema.Schema, at: FieldPath = ()) -> Iterator[Problem]:
    """For a value that is `at` this path in its document."""
    for error in _Validator(root).iter_errors(value):
        path: FieldPath = tuple(error.absolute_path)
        if error.validator == "additionalProperties":
            known = error.schema["properties"]
            unknown = (key for key in error.instance if key not in known)
            yield from (_unknown(at, (*path, key), known, root) for key in unknown)
        elif error.validator == "required":
            name = next(name for name in error.validator_value if repr(name) in error.message)
            yield Problem((*at, *path, name), "is required", options_may_fix=not (at or path))
        elif error.validator != "enum" or isinstance(error.instance, str):
            yield Problem((*at, *path), _message(error))


def _unknown(at: FieldPath, path: FieldPath, siblings: list[str], root: schema.Schema) -> Problem:
    meant = suggestions.field(path, siblings, root)
    if meant is None:
        choices = f": use one of {', '.join(siblings)}" if len(siblings) <= 12 else ""
        return Problem((*at, *path), f"unknown field{choices}")
    name = meant[-1] if meant[:-1] == path[:-1] else dotted((*at, *meant))
    return Problem((*at, *path), f"unknown field: did you mean {name}?", suggestion=(*at, *meant))


def _message(error: Any) -> str:
    keyword, bound, value = error.validator, error.validator_value, error.instance
    if keyword == "type":
        kinds = [bound] if isinstance(bound, str) else bound
        wanted = " or ".join(_TYPES[kind] for kind in kinds if kind != "null")
        is_env = [*error.absolute_path][-1:] == ["env"]
        advice = ': write it as [{name: LR, value: "0.1"}]' if is_env else _advice(value, kinds)
        return f"must be {wanted}, not {_described(value)}{advice}"
    if keyword == "enum":
        meant = suggestions.word(value, bound)
        choices = bound[0] if len(bound) == 1 else f"one of {', '.join(bound)}"
        advice = f": did you mean {meant}?" if meant and len(bound) > 1 else ""
        return f"must be {choices}, not {shown(value)}{advice}"
    if keyword in ("minLength", "minItems") and not value:
        return "must not be empty"
    if keyword in _BOUNDS:
        size = len(value) if isinstance(value, str | list | dict) else None
        return _BOUNDS[keyword].format(bound=bound, value=shown(value), size=size)
    return str(error.message)[:200]


def _described(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return f"the text {shown(value, 40)}" if isinstance(value, str) else shown(value)


def _advice(value: Any, kinds: list[str]) -> str:
    if "string" in kinds and isinstance(value, int | float):
        reason = " (YAML reads yes, no, y, n, on and off so)" if isinstance(value, bool) else ""
        return f"{reason}: put it in quotes"
    if "array" in kinds and isinstance(value, str):
        return ": write it as [one, two]"
    if "array" in kinds and isinstance(value, dict):
        return ": start each item with '- '"
    if isinstance(value, str):
        unquoted = {bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}}
        if unquoted.get(type(scalars.resolve(value)), set()) & set(kinds):
            return ": remove the quotes"
    return ""
