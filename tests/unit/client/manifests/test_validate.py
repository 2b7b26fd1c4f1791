import json
import pathlib
import random

import jsonschema
import pytest
from typer.testing import CliRunner

from tests.e2e.cluster import merged
from tests.support import manifest_texts as texts
from trainshed_client import manifests
from trainshed_client.cli.commands import offline
from trainshed_client.errors import ManifestError
from trainshed_client.manifests import checking, rules, schema

ROOT = pathlib.Path(__file__).resolve().parents[4]
MANY_FAULTS = f"""{texts.HEAD}metadata: {{name: job}}
spec:
  comand: [python, train.py]
  scalingConfig:
    num_workers: 4
    minWorkers: 2
    resourcesPerWorker: {{memory: 4GB, gpu: 1}}
  podTemplate:
    spec:
      containers:
        - name: trainer
          volumemounts: []
"""


def validate(*arguments, stdin=None):
    return CliRunner().invoke(offline.app, ["validate", *map(str, arguments)], input=stdin)


def faults(**spec):
    return [str(problem) for problem in checking.problems(merged(texts.AS_OBJECT, {"spec": spec}))]


def test_every_fault_is_named_once_in_the_order_of_the_lines():
    result = validate("-", stdin=MANY_FAULTS)
    scaling = "spec.scalingConfig"
    starts = [
        "<stdin>:5: spec.comand: unknown field: did you mean command?",
        f"<stdin>:6: {scaling}: an elastic job needs both minWorkers and maxWorkers",
        f"<stdin>:7: {scaling}.num_workers: unknown field: did you mean numWorkers?",
        f"<stdin>:9: {scaling}.resourcesPerWorker.memory: must be a quantity",
        f"<stdin>:9: {scaling}.resourcesPerWorker.gpu: is no resource",
        "<stdin>:14: spec.podTemplate.spec.containers[0].volumemounts: unknown field: did you mean",
        "Invalid: 1 TrainJob, 6 errors, 0 warnings",
    ]
    lines = result.stdout.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts
    assert result.exit_code == 1


def test_json_output_has_the_same_in_fields():
    report = json.loads(validate("-o", "json", "-f", "-", stdin=MANY_FAULTS).stdout)
    assert (report["valid"], report["jobs"], len(report["problems"])) == (False, 1, 6)
    assert report["problems"][2] == {
        "file": "<stdin>",
        "line": 7,
        "severity": "error",
        "field": "spec.scalingConfig.num_workers",
        "message": "unknown field: did you mean numWorkers?",
        "suggestion": "spec.scalingConfig.numWorkers",
    }


def test_lines_are_right_in_later_documents_lists_and_json():
    bad = merged(texts.AS_OBJECT, {"spec": {"suspend": "no"}})
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": [bad]}, indent="\t")
    for text in (listed, f"a: [\n---\n{texts.JOB}---\n{manifests.dump(bad)}"):
        line = 1 + text[: text.index("suspend")].count("\n")
        assert f"<stdin>:{line}: spec.suspend: must be true" in validate("-", stdin=text).stdout


def test_a_directory_is_searched_for_jobs_and_its_other_yaml_is_left_alone(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "values.yaml").write_text("replicas: {{ unclosed")
    assert "found no trainshed.dev TrainJob" in validate(tmp_path).stdout
    assert validate(tmp_path).exit_code == 1
    (tmp_path / "deep/a.YML").write_bytes(texts.SAME_JOB["utf-16-le"])
    (tmp_path / "deep/b.json").write_text(texts.JSON)
    assert validate(tmp_path).stdout == "Valid: 2 TrainJobs, 0 errors, 0 warnings\n"
    (tmp_path / "deep/c.yaml").write_text(texts.REFUSED["tab-indent"][0])
    assert f"{tmp_path}/deep/c.yaml:4: " in validate(tmp_path).stdout


def test_warnings_fail_only_a_strict_run():
    text = texts.SAME_JOB["duplicate-key"]
    assert [validate(*flags, "-", stdin=text).exit_code for flags in ([], ["--strict"])] == [0, 1]


def test_the_examples_have_no_fault_and_fit_the_editors_schema():
    assert validate("--strict", ROOT / "examples").exit_code == 0
    for_editors = json.loads((ROOT / "docs/trainjob.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(for_editors)
    editor = jsonschema.Draft7Validator(for_editors)
    for path in ROOT.glob("examples/*/trainjob.yaml"):
        editor.validate(*manifests.load(str(path)))
    assert not editor.is_valid(merged(texts.AS_OBJECT, {"spec": {"numWorkers": 2}}))


def test_every_rule_of_the_crd_compiles_offline():
    parts = [part for _, part in schema.parts(schema.of_job())]
    found = [rule["rule"] for part in parts for rule in part.get("x-kubernetes-validations", ())]
    for_new_objects = [rule for rule in found if "oldSelf" not in rule]
    assert len(for_new_objects) > 30
    for rule in for_new_objects:
        rules.compiled(rule)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"files": {"/a.py": ""}}, 'spec.files["/a.py"]: '),
        ({"files": {"a": "x" * 2**20}}, "spec.files: the files may take at most"),
        ({"files": {"a": random.Random(0).randbytes(10**6).decode("latin-1")}}, "the limit is"),
        ({"trainLoopConfig": {"a": json.loads("[" * 120 + "]" * 120)}}, "levels deep"),
        ({"podTemplate": {"volumes": []}}, "did you mean spec.podTemplate.spec.volumes?"),
        ({"podTemplate": {"spec": {"containers": [{"name": "main"}]}}}, "has no image"),
        ({"env": [{"name": "A", "valueFrom": {"secretRef": {}}}]}, "did you mean secretKeyRef?"),
        ({"env": {"LR": 0.1}}, "write it as [{name: LR, value: "),
        ({"scalingConfig": {"resourcesPerWorker": {"memory": 16}}}, "16 means 16 bytes"),
        ({"scalingConfig": {"resourcesPerWorker": {"memory": "512m"}}}, "means 0.512 bytes"),
        ({"replicas": 2}, "did you mean spec.scalingConfig.numWorkers?"),
        ({"scalingConfig": {"acceleratorType": "B200"}}, "warning: spec.scalingConfig.accel"),
        ({"trainLoopConfig": {"a": [{"b": None}]}}, "warning: spec.trainLoopConfig.a[0].b"),
        ({"files": {"a": "x" * 300_000}}, "warning: spec: over 256 KiB"),
        ({"\x1b[2J": 1}, 'spec["\\u001b[2J"]: unknown field'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_beyond_the_schema(spec, words):
    assert words in faults(**spec)[0]


@pytest.mark.parametrize("program", ["python train.py --lr 3", "LR=1", "2", "--lr"])
def test_a_command_that_cannot_start_is_a_warning(program):
    job = texts.AS_OBJECT | {"spec": {"command": [program, "train.py"]}}
    (problem,) = checking.problems(job)
    assert str(problem).startswith("warning: spec.command: ")


def test_a_program_of_the_jobs_own_may_have_any_name():
    spec = {"command": ["./my run"], "files": {"my run": "#!/bin/sh"}}
    assert not checking.problems(texts.AS_OBJECT | {"spec": spec})


def test_a_job_built_in_python_is_checked_as_it_would_be_sent():
    manifests.check(merged(texts.AS_OBJECT, {"spec": {"scalingConfig": {"numWorkers": 2.0}}}))
    for config in ({"lr": float("nan")}, {"path": pathlib.Path()}):
        with pytest.raises(ManifestError, match=r"^spec\.trainLoopConfig\.\w+: .* is not JSON"):
            manifests.check(merged(texts.AS_OBJECT, {"spec": {"trainLoopConfig": config}}))


def test_the_editors_schema_in_a_directory_is_no_manifest(tmp_path):
    (tmp_path / "job.json").write_text(texts.JSON)
    (tmp_path / "schema.json").write_text((ROOT / "docs/trainjob.schema.json").read_text())
    assert validate(tmp_path).stdout == "Valid: 1 TrainJob, 0 errors, 0 warnings\n"
