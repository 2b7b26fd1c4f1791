"""Rewrites the files that are derived from the source. A test fails when one is stale."""

import json
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import yaml

from trainshed_client.manifests import schema as job_schema
from trainshed_operator.api import crd
from trainshed_operator.api.status import TERMINAL_STATES, State
from trainshed_operator.controller.core import transitions

ROOT = pathlib.Path(__file__).resolve().parents[1]
CRD_FILE = "trainjobs.trainshed.dev.yaml"
NOTICE = "Generated from operator/trainshed_operator by `make generate`. Do not edit."


def generated_files() -> dict[pathlib.Path, str]:
    definition = crd.build()
    manifest = f"# {NOTICE}\n" + yaml.dump(definition, Dumper=_Dumper, sort_keys=False, width=100)
    for_editors = {"$comment": NOTICE, **job_schema.for_editors()}
    architecture = ROOT / "docs/architecture.md"
    return {
        ROOT / "crds" / CRD_FILE: manifest,
        ROOT / "charts/trainshed/files" / CRD_FILE: manifest,
        ROOT / "deploy/kustomize" / CRD_FILE: manifest,
        ROOT / "docs/reference.md": _field_reference(definition),
        ROOT / "docs/trainjob.schema.json": json.dumps(for_editors, indent=2) + "\n",
        architecture: _with_state_diagram(architecture.read_text()),
    }


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _with_state_diagram(page: str) -> str:
    lines = ["stateDiagram-v2", f"    [*] --> {State.INITIALIZING}"]
    lines += [f"    {a} --> {b}: {why}" for (a, b), why in transitions.MAIN_TRANSITIONS.items()]
    lines += ['    state "any state before ShuttingDown" as Any']
    lines += [f"    Any --> {target}: {why}" for target, why in transitions.EXITS.items()]
    lines += [f"    {state} --> [*]" for state in sorted(TERMINAL_STATES)]
    page, found = re.subn(r"(?s)stateDiagram-v2.*?\n```", "\n".join([*lines, "```"]), page)
    if found != 1:
        raise ValueError("the architecture page needs exactly one stateDiagram-v2 block")
    return page


def _field_reference(definition: dict[str, Any]) -> str:
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    lines = [f"<!-- {NOTICE} -->", "# TrainJob reference", ""]
    lines += ["`apiVersion: trainshed.dev/v1alpha1`. `kubectl explain tj` prints the same."]
    for part in ("spec", "status"):
        lines += ["", f"## {part}", "", "| Field | Type | Meaning |", "|---|---|---|"]
        lines += _rows(schema["properties"][part], "")
    return "\n".join(lines) + "\n"


def _rows(schema: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        kind = ", ".join(field.get("enum", [])) or field.get("type", "any")
        yield f"| `{prefix}{name}` | {kind} | {field['description']} |"
        if name != "controller":  # not for programs to read
            yield from _rows(field, f"{prefix}{name}.")
            yield from _rows(field.get("items", {}), f"{prefix}{name}[].")


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
