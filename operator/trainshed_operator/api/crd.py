"""The CustomResourceDefinitions, built from the models."""

from collections.abc import Iterable, Mapping
from typing import Any

from trainshed_operator.api import names, rules, runtime
from trainshed_operator.api.model import PRESERVE_UNKNOWN, Model
from trainshed_operator.api.runtime_ref import CLUSTER_WIDE, PLURALS, Kind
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
    ("Runtime", "string", ".status.runtime.name", True),
    ("Checkpoint", "string", ".status.checkpoint.path", True),
    ("Age", "date", ".metadata.creationTimestamp", False),
    ("Message", "string", ".status.message", False),
)
_RUNTIME_COLUMNS = (
    ("Default", "boolean", ".spec.default", False),
    ("Image", "string", ".spec.image", False),
    ("Storage", "string", ".spec.storagePath", False),
    ("Queue", "string", ".spec.queue", False),
    ("Age", "date", ".metadata.creationTimestamp", False),
)


def build() -> Schema:
    """TrainJob's."""
    status = _model_schema(Status, rules.RULES)
    # Without this default, kstatus calls a job that no operator has seen yet "Current".
    status["default"] = {}
    # It has one writer. Tracking an owner for each field would be a third of the cost of a write.
    status["x-kubernetes-map-type"] = "atomic"
    status["properties"]["observedGeneration"]["default"] = -1
    status["properties"]["conditions"] |= {
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    }
    schema = _root_schema(
        "A distributed training run: a group of worker pods and its controller.",
        {"spec": _model_schema(Spec, rules.RULES), "status": status},
        rules.root_rules(),
    )
    definition = _definition(names.KIND, names.PLURAL, schema, _COLUMNS)
    definition["spec"]["names"]["shortNames"] = [names.SHORT_NAME]
    definition["spec"]["versions"][0]["subresources"] = {"status": {}}
    return definition


def build_runtime(kind: Kind) -> Schema:
    whose = "any namespace's" if kind == CLUSTER_WIDE else "its namespace's"
    schema = _root_schema(
        f"An image, storage and pod settings for {whose} TrainJobs.",
        {"spec": _model_schema(runtime.RuntimeSpec, {runtime.RuntimeSpec: runtime.SPEC_RULES})},
        runtime.ROOT_RULES,
    )
    return _definition(kind, PLURALS[kind], schema, _RUNTIME_COLUMNS)


def _definition(
    kind: str, plural: str, schema: Schema, columns: Iterable[tuple[str, str, str, bool]]
) -> Schema:
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": path} | ({"priority": 1} if wide else {})
            for name, type_, path, wide in columns
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Cluster" if kind == CLUSTER_WIDE else "Namespaced",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": plural,
                "singular": kind.lower(),
            },
            "versions": [version],
        },
    }


def _root_schema(
    description: str, parts: dict[str, Schema], root_rules: Iterable[rules.Rule]
) -> Schema:
    return {
        "description": description,
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            **parts,
        },
        "x-kubernetes-validations": _validations(root_rules),
    }


def _model_schema(model: type[Model], all_rules: Mapping[type[Model], list[rules.Rule]]) -> Schema:
    schema = model.model_json_schema()
    definitions = schema.pop("$defs")
    definitions[model.__name__] = schema
    for ruled, model_rules in all_rules.items():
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
