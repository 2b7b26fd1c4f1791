"""What the API server asks of any object's name, labels and annotations."""

import re
from collections.abc import Iterator
from typing import Any

from trainshed_client.documents.problems import FieldPath, Problem, shown

ANNOTATION_BYTES = 256 * 1024

_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"(?=[^/]{{1,253}}(/|\Z)){_DNS_LABEL}(\.{_DNS_LABEL})*"
_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_WORD_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_NAME_RULE = "use lower-case letters, digits and '-', with a letter or digit at each end"


def is_dns_label(name: str) -> bool:
    return len(name) <= 63 and re.fullmatch(_DNS_LABEL, name) is not None


def check_name(metadata: dict[str, Any]) -> Iterator[Problem]:
    if not metadata.get("name") and not metadata.get("generateName"):
        yield Problem(("metadata", "name"), "is required", options_may_fix=True)
    for key, pattern, rule in (
        ("name", _SUBDOMAIN, _NAME_RULE),
        ("generateName", f"{_SUBDOMAIN}-*", _NAME_RULE),
        ("namespace", rf"(?=.{{1,63}}\Z){_DNS_LABEL}", f"{_NAME_RULE}, 63 at most"),
    ):
        value = metadata.get(key)
        if value and isinstance(value, str) and not re.fullmatch(pattern, value):
            yield Problem(("metadata", key), f"{shown(value)} is no valid name: {rule}")


def check_labels(metadata: dict[str, Any], path: FieldPath) -> Iterator[Problem]:
    labels, annotations = (texts(metadata.get(key)) for key in ("labels", "annotations"))
    for kind, entries in (("labels", labels), ("annotations", annotations)):
        for key in entries:
            if not re.fullmatch(
                f"({_SUBDOMAIN}/)?{_WORD}", key if kind == "labels" else key.lower()
            ):
                message = f"is no valid key: use an optional domain and '/', then {_WORD_RULE}"
                yield Problem((*path, kind, key), message)
    for key, value in labels.items():
        if value and not re.fullmatch(_WORD, value):
            yield Problem((*path, "labels", key), f"{shown(value)} is no label: use {_WORD_RULE}")
    size = sum(len(f"{key}{value}".encode()) for key, value in annotations.items())
    if size > ANNOTATION_BYTES:
        message = f"take {size} bytes, and the limit is {ANNOTATION_BYTES}"
        yield Problem((*path, "annotations"), message)


def texts(entries: Any) -> dict[str, str]:
    """What is of another type has been reported by then."""
    pairs = entries.items() if isinstance(entries, dict) else ()
    return {key: value for key, value in pairs if isinstance(value, str)}
