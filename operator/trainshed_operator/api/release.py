"""What tells one release from another: a client, a CRD and an operator may each be of their own."""

import functools
import importlib.metadata
from collections.abc import Iterator, Mapping
from typing import Any

from trainshed_operator.api import crd

PROBE_VERSION = 1  # of how the operator runs `trainshed doctor`'s jobs, and of what they return


def version() -> str:
    return importlib.metadata.version("trainshed")


@functools.cache
def own_fields() -> frozenset[str]:
    return fields(crd.build()["spec"]["versions"][0]["schema"]["openAPIV3Schema"])


def fields(schema: Mapping[str, Any]) -> frozenset[str]:
    """The paths in a TrainJob's schema, such as spec.runConfig.name."""
    return frozenset(path for path in _paths(schema) if path.startswith(("spec.", "status.")))


def _paths(schema: Mapping[str, Any]) -> Iterator[str]:
    for name, child in schema.get("items", schema).get("properties", {}).items():
        yield name
        yield from (f"{name}.{path}" for path in _paths(child))
