"""The CRD's schema as JSON Schema, for editors and for `validate` alike."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

from trainshed_client.documents.problems import FieldPath
from trainshed_operator.api import crd, names, runtime_ref

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
# A CRD leaves metadata to the API server, so its fields are not in ours.
_METADATA = {
    "type": "object",
    "properties": {
        **dict.fromkeys(("name", "generateName", "namespace"), _TEXT),
        **dict.fromkeys(("labels", "annotations"), _TEXTS),
        **dict.fromkeys(("uid", "resourceVersion", "selfLink"), _TEXT),
        **dict.fromkeys(("creationTimestamp", "deletionTimestamp"), _TEXT),
        **dict.fromkeys(("generation", "deletionGracePeriodSeconds"), {"type": "integer"}),  # noqa: RUF024
        "finalizers": {"type": "array", "items": _TEXT},
        "ownerReferences": {"type": "array", "items": {"type": "object"}},
        "managedFields": {"type": "array", "items": {"type": "object"}},
    },
}


def of_job() -> Schema:
    return _of_kind(names.KIND)


def of(document: dict[str, Any]) -> Schema:
    """A runtime's for a runtime, and a job's for all else."""
    return _of_kind(next((k for k in runtime_ref.PLURALS if k == document.get("kind")), names.KIND))


@functools.cache
def _of_kind(kind: str) -> Schema:
    """With Kubernetes' own keywords still in it, the CEL rules among them."""
    definition = crd.build_runtime(kind) if kind in runtime_ref.PLURALS else crd.build()
    schema: Schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    schema["required"] = ["apiVersion", "kind", "metadata", "spec"]
    schema["properties"] |= {
        "apiVersion": {"type": "string", "enum": [names.API_VERSION]},
        "kind": {"type": "string", "enum": [kind]},
        "metadata": copy.deepcopy(_METADATA),
        "status": {"type": "object", "description": "Written by the operator, and ignored here."},
    }
    for _, part in parts(schema):
        if "properties" in part and not part.get("x-kubernetes-preserve-unknown-fields"):
            part["additionalProperties"] = False
    return schema


def for_editors() -> Schema:
    schema = copy.deepcopy(of_job())
    for _, part in parts(schema):
        for keyword in [key for key in part if key.startswith("x-kubernetes-")]:
            del part[keyword]
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": names.KIND, **schema}


def parts(schema: Schema, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Schema]]:
    """The schema and every schema within it."""
    yield path, schema
    for name, child in schema.get("properties", {}).items():
        yield from parts(child, (*path, name))
    for keyword, step in (("items", 0), ("additionalProperties", "*")):
        if isinstance(schema.get(keyword), dict):
            yield from parts(schema[keyword], (*path, step))


def walk(
    value: Any, schema: Schema, path: FieldPath = ()
) -> Iterator[tuple[FieldPath, Any, Schema]]:
    """The value and each value within it that the schema knows, with their paths and schemas."""
    yield path, value, schema
    if isinstance(value, dict):
        for key in list(value):
            if (child := of_field(schema, key)) is not None:
                yield from walk(value[key], child, (*path, key))
    elif isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from walk(item, schema["items"], (*path, index))


def of_field(schema: Schema, key: str) -> Schema | None:
    child = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return child if isinstance(child, dict) else None
