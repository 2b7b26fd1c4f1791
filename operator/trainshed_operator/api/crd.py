"""The CustomResourceDefinition, built from the models."""

from collections.abc import Iterable
from typing import Any

from trainshed_operator.api import names, rules
from trainshed_operator.api.model import PRESERVE_UNKNOWN, Model
from trainshed_operator.api.spec import Spec
from trainshed_operator.api.status import Status

Schema = dict[str, Any]

# (name, type, path, shown only with `-o wide`)
_COLUMNS = (
    ("State", "string", ".status.state", False),
    ("Workers", "integer", ".status.workers", False),
    ("Attempt", "integer", ".status.attempt", False),
    ("Step", "integer", ".status.progress.step", False),
    ("Total", "integer", ".status.progress.totalSteps", False),
    ("Loss", "string", ".status.loss", False),
    # Not a date, which kubectl shows as an age, and as invalid if it is still to come.
    ("ETA", "string", ".status.progress.estimatedEndTime", False),
    ("Reports", "integer", ".status.reports", False),
    ("Last failure", "string", ".status.lastFailure.reason", False),
    ("Metrics", "string", ".status.metrics", True),
    ("Image", "string", ".status.image", True),
    ("Checkpoint", "string", ".status.checkpoint.path", True),
    ("Age", "date", ".metadata.creationTimestamp", False),
    ("Message", "string", ".status.message", False),
)


def build() -> Schema:
    status = _model_schema(Status)
    # Without this default, kstatus calls a job that no operator has seen yet "Current".
    status["default"] = {}
    # It has one writer. Tracking an owner for each field would be a third of the cost of a write.
    status["x-kubernetes-map-type"] = "atomic"
    status["properties"]["observedGeneration"]["default"] = -1
    status["properties"]["conditions"] |= {
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    }
    schema = {
        "description": "A distributed training run: a group of worker pods and its controller.",
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": _model_schema(Spec),
            "status": status,
        },
        "x-kubernetes-validations": _validations(rules.root_rules()),
    }
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})
            for name, kind, path, wide in _COLUMNS
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.PLURAL}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": names.KIND,
                "listKind": f"{names.KIND}List",
                "plural": names.PLURAL,
                "singular": names.KIND.lower(),
                "shortNames": [names.SHORT_NAME],
            },
            "versions": [version],
        },
    }


def _model_schema(model: type[Model]) -> Schema:
    schema = model.model_json_schema()
    definitions = schema.pop("$defs")
    definitions[model.__name__] = schema
    for ruled, model_rules in rules.RULES.items():
        if ruled.__name__ in definitions:
            definitions[ruled.__name__]["x-kubernetes-validations"] = _validations(model_rules)
    return _structural(schema, definitions)


def _structural(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Pydantic's JSON Schema as Kubernetes wants it: no references, unions, titles or defaults."""
    schema = {key: value for key, value in schema.items() if key not in ("title", "default")}
    if "anyOf" in schema:
        (inner,) = (option for option in schema.pop("anyOf") if option.get("type") != "null")
        return _structural(inner | schema, definitions)
    if "$ref" in schema:
        target = definitions[schema.pop("$ref").rpartition("/")[2]]
        return _structural(target | schema, definitions)
    if schema.get("additionalProperties") is True:
        del schema["additionalProperties"]
        schema |= PRESERVE_UNKNOWN
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _structural(schema[key], definitions)
    if "properties" in schema:
        schema["properties"] = {
            name: _structural(child, definitions) for name, child in schema["properties"].items()
        }
    return schema


def _validations(model_rules: Iterable[rules.Rule]) -> list[Schema]:
    return [
        {"rule": rule.rule, "message": rule.message}
        | ({"fieldPath": rule.field_path} if rule.field_path else {})
        for rule in model_rules
    ]
