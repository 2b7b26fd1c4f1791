"""Rewrites the files that are derived from the source. A test fails when one is stale."""

import json
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import yaml

from trainshed_client.manifests import schema as job_schema
from trainshed_operator.api import crd, runtime_ref
from trainshed_operator.api.status import TERMINAL_STATES, Phase, State
from trainshed_operator.controller.core import transitions

ROOT = pathlib.Path(__file__).resolve().parents[1]
CRD_DIRECTORIES = ("crds", "charts/trainshed/files", "deploy/kustomize")
NOTICE = "Generated from operator/trainshed_operator by `make generate`. Do not edit."


def generated_files() -> dict[pathlib.Path, str]:
    definition = crd.build()
    definitions = [definition, *map(crd.build_runtime, runtime_ref.PLURALS)]
    manifests = {f"{each['metadata']['name']}.yaml": _manifest(each) for each in definitions}
    for_editors = {"$comment": NOTICE, **job_schema.for_editors()}
    architecture = ROOT / "docs/concepts/architecture.md"
    return {
        **{ROOT / d / name: text for d in CRD_DIRECTORIES for name, text in manifests.items()},
        ROOT / "docs/reference/trainjob.md": _field_reference(definition, definitions[1]),
        ROOT / "docs/trainjob.schema.json": json.dumps(for_editors, indent=2) + "\n",
        architecture: _with_diagrams(architecture.read_text()),
    }


def _manifest(definition: dict[str, Any]) -> str:
    return f"# {NOTICE}\n" + yaml.dump(definition, Dumper=_Dumper, sort_keys=False, width=100)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _with_diagrams(page: str) -> str:
    prose = re.split(r"(?s)stateDiagram-v2.*?\n```", page)
    if len(prose) != 3:
        raise ValueError("the architecture page needs two stateDiagram-v2 blocks: states, phases")
    return prose[0] + _diagram(_states()) + prose[1] + _diagram(_phases()) + prose[2]


def _diagram(lines: Iterator[str]) -> str:
    return "stateDiagram-v2\n" + "".join(f"    {line}\n" for line in lines) + "```"


def _states() -> Iterator[str]:
    yield f"[*] --> {State.INITIALIZING}"
    yield from (f"{a} --> {b}: {why}" for (a, b), why in transitions.STATE_TRANSITIONS.items())
    yield 'state "any state before ShuttingDown" as Any'
    yield from (f"Any --> {target}: {why}" for target, why in transitions.STATE_EXITS.items())
    yield from (f"{state} --> [*]" for state in sorted(TERMINAL_STATES))


def _phases() -> Iterator[str]:
    yield f"[*] --> {Phase.DOWN}"
    yield from (f"{a} --> {b}: {why}" for (a, b), why in transitions.PHASE_TRANSITIONS.items())
    for number, (why, exits) in enumerate(transitions.PHASE_EXITS.items()):
        for target in sorted(set(exits.values())):
            sources = ", ".join(phase for phase in Phase if exits.get(phase) is target)
            yield f'state "{sources}" as Before{target}{number}'
            yield f"Before{target}{number} --> {target}: {why}"


def _field_reference(*definitions: dict[str, Any]) -> str:
    job, runtime = (
        each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        for each in definitions
    )
    sections = {
        "spec": job["spec"],
        "status": job["status"],
        "The spec of a TrainRuntime or a ClusterTrainRuntime": runtime["spec"],
    }
    lines = [f"<!-- {NOTICE} -->", "# TrainJob", ""]
    lines += [
        "The API version is `trainshed.dev/v1alpha1`. `kubectl explain tj` also shows these fields."
    ]
    for title, schema in sections.items():
        lines += ["", f"## {title}", "", "| Field | Type | Meaning |", "|---|---|---|"]
        lines += _rows(schema, "")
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
