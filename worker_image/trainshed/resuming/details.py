"""What may tell two calls of one shape apart, as the folds of a cross-validation."""

import argparse
import contextlib
import hashlib
from collections.abc import Mapping

_MOST_WRAPPERS = 4  # a dataset and its sampler may hold each other


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:16]


def of_data(data: object, depth: int = 0) -> object:
    """Which rows a dataset or a loader has, as far as it says so. No row is read."""
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list | tuple):  # of loaders, or of rows
        return [of_data(one, depth) for one in data] if data and hasattr(data[0], "sampler") else []
    found = getattr(data, "__dict__", {})
    indices = found.get("indices")
    if indices is not None and hasattr(indices, "tolist"):  # whose `repr` leaves most of them out
        indices = indices.tolist()
    parts = ("dataset", "sampler") if depth < _MOST_WRAPPERS else ()
    inner = [of_data(found[name], depth + 1) for name in parts if name in found]
    return found.get("_fingerprint"), isinstance(indices, list | tuple | range) and indices, inner


def of_settings(value: object) -> object:
    """The plain values in it. The `repr` of another may hold its address."""
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    with contextlib.suppress(Exception):  # a config may refuse to give a value that is not set
        if isinstance(value, Mapping):
            return sorted((str(key), repr(of_settings(one))) for key, one in value.items())
        if isinstance(value, list | tuple):
            return [of_settings(one) for one in value]
    return value if isinstance(value, int | float | str) else None
