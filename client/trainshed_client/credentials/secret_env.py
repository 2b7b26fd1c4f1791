"""Splits a job's secret variables off into a Secret."""

import base64
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from trainshed_client import variables
from trainshed_client.credentials import detection
from trainshed_operator.api import names

Manifest = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Split:
    job: Manifest  # with a reference in the place of each value
    secret_name: str
    values: dict[str, str] = dataclasses.field(repr=False)  # by their keys in the Secret

    def secret(self, owner: Mapping[str, Any] | None = None) -> Manifest:
        """`owner` is the stored job's metadata."""
        metadata: Manifest = {"name": self.secret_name}
        if owner:
            kind = {"apiVersion": names.API_VERSION, "kind": names.KIND}
            metadata["ownerReferences"] = [kind | {"name": owner["name"], "uid": owner["uid"]}]
        data = {key: _encoded(value) for key, value in self.values.items()}
        header = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        return header | {"immutable": True, "data": data}

    def without_values(self, text: str) -> str:
        """An admission policy that refuses the Secret may quote it."""
        for value in sorted(self.values.values(), key=len, reverse=True):
            for form in (_encoded(value), *value.split()):
                text = text.replace(form, "***")
        return text


def split(job: Mapping[str, Any], suffix: str = "") -> Split:
    """The job need not be valid: what has the wrong shape stays for the checks to name."""
    metadata, spec = job.get("metadata") or {}, job.get("spec")
    stem = str(metadata.get("name") or metadata.get("generateName"))
    secret_name = f"{re.sub('[^a-z0-9]+', '-', stem.lower())[:63].strip('-') or 'job'}-env{suffix}"
    if not (isinstance(spec, Mapping) and isinstance(spec.get("env"), list | tuple)):
        return Split(dict(job), secret_name, {})
    env, values = [*spec["env"]], {}
    for index, variable in enumerate(env):
        if (value := _secret_value(variable)) is not None:
            name = variable["name"]
            is_fit = re.fullmatch(r"\w[\w.-]{0,252}", name, re.ASCII) and name not in values
            values[key := name if is_fit else f"-{index}"] = value
            source = {"secretKeyRef": {"name": secret_name, "key": key}}
            env[index] = {"name": name, "valueFrom": source}
    return Split({**job, "spec": {**spec, "env": env}}, secret_name, values)


def _secret_value(variable: object) -> str | None:
    if not (isinstance(variable, Mapping) and variable.keys() == {"name", "value"}):
        return None
    name, value = variable["name"], variable["value"]
    # The kubelet expands no $(NAME) in what comes from a Secret.
    if not (isinstance(name, str) and isinstance(value, str)) or variables.has_reference(value):
        return None
    value = variables.expanded(value, {})
    return value if detection.is_secret_variable(name, value) else None


def _encoded(value: str) -> str:
    return base64.b64encode(value.encode(errors="surrogateescape")).decode()
