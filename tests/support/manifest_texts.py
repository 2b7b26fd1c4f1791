"""Manifests as people save them. The cluster tests hold our reading of each to kubectl's."""

import codecs
import json

HEAD = "apiVersion: trainshed.dev/v1alpha1\nkind: TrainJob\n"
JOB = f"""{HEAD}metadata:
  name: job
spec:
  trainLoopPerWorker: train:main
  files:
    train.py: |
      def main():
      \tprint("caf\N{LATIN SMALL LETTER E WITH ACUTE} \N{ROCKET}")
"""
AS_OBJECT = {
    "apiVersion": "trainshed.dev/v1alpha1",
    "kind": "TrainJob",
    "metadata": {"name": "job"},
    "spec": {
        "trainLoopPerWorker": "train:main",
        "files": {"train.py": 'def main():\n\tprint("caf\xe9 \N{ROCKET}")\n'},
    },
}
JSON = json.dumps(AS_OBJECT)
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\n"

# Each of these is AS_OBJECT.
SAME_JOB = {
    "plain": JOB,
    "crlf": JOB.replace("\n", "\r\n"),
    "bom": codecs.BOM_UTF8 + JOB.encode(),
    "bom-crlf-separator": codecs.BOM_UTF8 + f"---\n{JOB}".replace("\n", "\r\n").encode(),
    "utf-16-le": codecs.BOM_UTF16_LE + JOB.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": codecs.BOM_UTF16_BE + JOB.encode("utf-16-be"),
    "no-final-newline": JOB.rstrip("\n"),
    "empty-documents": f"---\n# nothing\n--- # here\n\n---\n{JOB}---\nnull\n---\n",
    "document-end": f"{JOB}...\n",
    "other-kinds": f"{CONFIG_MAP}---\n{JOB}",
    "indented": "".join(f"  {line}\n" for line in JOB.splitlines()),
    "tab-after-colon": JOB.replace("name: job", "name:\tjob\t# tabs"),
    "nulls": JOB.replace("spec:", "spec:\n  image:\n  env: ~\n  scalingConfig: null"),
    "status": f"{JOB}status: {{state: Finished}}\n",
    "duplicate-key": JOB.replace("name: job", "name: first\n  name: job"),
    "json": JSON,
    "json-tabs-bom": codecs.BOM_UTF8 + json.dumps(AS_OBJECT, indent="\t").encode(),
    "json-run": json.dumps({"apiVersion": "v1", "kind": "List", "items": []}) + JSON,
    "json-then-yaml": f"{JSON}\n---\n{CONFIG_MAP}",
    "json-trailing-comma": json.dumps(AS_OBJECT, ensure_ascii=False)[:-1] + ",}",
    "list": f"apiVersion: v1\nkind: List\nitems: [{json.dumps(AS_OBJECT, ensure_ascii=False)}]",
    "typed-list": json.dumps(
        {"apiVersion": AS_OBJECT["apiVersion"], "kind": "TrainJobList", "items": [AS_OBJECT]}
    ),
}

_WORDS = """
    1e-3 1E3 1.0 -0.0 .5 5. +.5e+2 1e 1e400 1e21 1e18 1.5e300 3e-4 1_000 1__0 _1 1_0.5 ._5 .5_5 +1
    0755 0o755 0O17 089 00 -017 0x1F 0X1f -0x1f 0x 0b101 -0b11 0b2 1:30 190:20:30.15 1,000 1.2.3
    9223372036854775807 9223372036854775808 18446744073709551616 -9223372036854775809
    9007199254740993 9007199254740993.0 0.1234567890123456789 1234567890123456789.0
    yes Yes YES yEs no on On off OFF y Y n N true True tRUE null Null nULL ~ none None = <<
    2024-01-02 2024-1-2 2001-12-14t21:59:43.10-05:00 inf nan .Nan -.nan + . "4" '1e-3' "yes"
"""
SCALARS = [
    *_WORDS.split(),
    *("!!str 4", "!!int '4'", "!!float 4", "!!bool yes", "!!null ''", "!custom 4", "! 4"),
    *("!!binary aGk=", "!!timestamp 2024-01-02", '"\\u00e9\\x41\\t"', "a # b", "a#b"),
]
_KEY_WORDS = "1 0x10 1.5 1.0 1e3 1e6 1e-5 0.1 0.125 123456.0 y off 2024-01-02 '<<' 0755"
KEYS = _KEY_WORDS.split()


def with_config(*lines):
    return JOB + "  trainLoopConfig:\n" + "".join(f"    {line}\n" for line in lines)


def with_spec(*lines):
    return JOB + "".join(f"  {line}\n" for line in lines)


OTHER_VALUES = {
    "scalars": with_config(*(f"v{n}: {text}" for n, text in enumerate(SCALARS))),
    "keys": with_config(*(f"k{n}: {{{text}: 1}}" for n, text in enumerate(KEYS))),
    "merges": with_config(
        "a: &a {x: 1, z: [1]}",
        "b: &b {x: 2, w: 2}",
        "first: {<<: *a, x: 3}",
        "last: {x: 3, <<: *a}",
        "both: {<<: [*a, *b]}",
        "twice: {<<: *a, <<: *b}",
        "again: &a 5",
        "alias: *a",
        "*a : key",
    ),
    "blocks": with_config("a: >", "  one", "  two", "", "b: |+", "  x", "", "c: |2-", "    y"),
    "free-nulls": with_config("a: null", "b: [null, {c: ~}]"),
    "json-numbers": JSON[:-2] + ', "trainLoopConfig": {"a": [1.0, 1e3, 1e-3, -0, 1e30, "\\/"]}}}',
    "json-half-pair": JSON.replace("\\ude80", ""),
    "whole-float": with_spec("scalingConfig: {numWorkers: 4.0, sparePods: 1e1}"),
    "quantities": with_spec("scalingConfig: {resourcesPerWorker: {CPU: .5, memory: 1e9, a/b: ~}}"),
    "null-file": with_spec("  __init__.py:"),
    "null-label": JOB.replace("name: job", "name: job\n  labels: {a: }\n  creationTimestamp: null"),
    "two-jobs": f"{JOB}---\n{JOB.replace('name: job', 'name: second')}",
    "after-document-end": f"{JOB}...\n{CONFIG_MAP}",
    "flow-yaml": "{apiVersion: trainshed.dev/v1alpha1, kind: TrainJob, metadata: {name: job},"
    " spec: {command: [python, 'a.py', --lr=1e-3]}}",
}

# The text, the line of its fault, and words that our message must hold.
REFUSED = {
    "tab-indent": (JOB.replace("  name:", "\tname:"), 4, "spaces, not tabs"),
    "open-quote": (JOB.replace("name: job", "name: 'job"), 4, "quoted scalar"),
    "colon-in-text": (with_spec("image: a: b"), 11, "in quotes"),
    "bad-indent": (JOB.replace("  files:", " files:"), 7, "not valid YAML"),
    "control-character": (JOB.replace("job", "j\x1bob"), 4, "control character 0x1b"),
    "utf-16-no-bom": (JOB.replace("\xe9 \N{ROCKET}", "").encode("utf-16-le"), None, "as UTF-8"),
    "text-after-separator": (f"--- !tag\n{JOB}", 1, "may follow ---"),
    "directive": (f"%YAML 1.1\n---\n{JOB}", 1, "not valid YAML"),
    "alias-across-documents": (
        f"{with_spec('image: &i a')}---\n{with_spec('image: *i')}",
        23,
        "&i",
    ),
    "alias-of-itself": (with_config("a: &a [*a]"), 12, "complete &a"),
    "merge-of-text": (with_config("<<: text"), 12, "<< merges"),
    "infinity": (with_config("best: .inf"), 12, "no .inf"),
    "null-key": (with_config("~: 1"), 12, "cannot be null"),
    "template": (with_spec("image: {{ .Values.image }}"), 11, "render it"),
    "wrong-tag": (with_config("a: !!int x"), 12, "no !!int"),
    "json-missing-comma": (json.dumps(AS_OBJECT, indent=1).replace('Job",', 'Job"'), 4, "JSON"),
    "a-list-of-jobs": (f"[{json.dumps(AS_OBJECT, ensure_ascii=False)}]", 1, "expected an object"),
    "no-kind": (JOB.replace("kind: TrainJob\n", ""), 1, "no kind"),
    "kind-case": (JOB.replace("TrainJob", "Trainjob"), 2, "must be TrainJob"),
    "version": (JOB.replace("v1alpha1", "v1"), 1, "must be trainshed.dev/v1alpha1"),
    "group": (JOB.replace(".dev", ".io"), 1, "must be trainshed.dev/v1alpha1"),
    "no-spec": (f"{HEAD}metadata: {{name: job}}", 1, "spec: is required"),
    "no-name": (JOB.replace("name: job", "labels: {}"), 3, "metadata.name: is required"),
    "bad-name": (JOB.replace("name: job", "name: My_Job"), 4, "lower-case"),
    "long-name": (JOB.replace("name: job", f"name: {'a' * 64}"), 1, "63 characters"),
    "numeric-name": (JOB.replace("name: job", "name: 2024"), 4, "put it in quotes"),
    "numeric-label": (JOB.replace("job\n", "job\n  labels: {v: 1}\n"), 5, "put it in quotes"),
    "bad-label": (JOB.replace("job\n", "job\n  labels: {v: a b}\n"), 5, "is no label"),
    "bad-label-key": (JOB.replace("job\n", "job\n  labels: {a/b/c: d}\n"), 5, "no valid key"),
    "metadata-typo": (JOB.replace("job\n", "job\n  label: {}\n"), 5, "did you mean labels?"),
    "quoted-number": (with_spec('scalingConfig: {numWorkers: "4"}'), 11, "remove the quotes"),
    "fraction": (with_spec("scalingConfig: {numWorkers: 1.5}"), 11, "a whole number, not 1.5"),
    "huge-number": (with_spec("backendConfig: {timeoutS: 1e30}"), 11, "a whole number"),
    "too-few": (with_spec("scalingConfig: {numWorkers: 0}"), 11, "at least 1, not 0"),
    "quoted-boolean": (with_spec('suspend: "true"'), 11, "remove the quotes"),
    "env-yes": (with_spec("env:", "- name: A", "  value: yes"), 13, "env[0].value: must be text"),
    "env-as-object": (with_spec("env: {A: b}"), 11, "must be a list"),
    "env-no-name": (with_spec("env: [{value: b}]"), 11, "env[0].name: is required"),
    "null-item": (with_spec("env: [null]"), 11, "env[0]: must be an object, not null"),
    "snake-case": (with_spec("scalingConfig:", "  num_workers: 2"), 12, "did you mean numWorkers?"),
    "wrong-level": (with_spec("maxFailures: 2"), 11, "spec.runConfig.failureConfig.maxFailures?"),
    "unknown-null": (with_spec("colour:"), 11, "spec.colour: unknown field"),
    "enum": (with_spec("launch: perpod"), 11, "did you mean PerPod?"),
    "rule": (with_spec("runConfig:", "  storagePath: runs"), 12, "storagePath: use pvc://"),
}


def encoded(text):
    return text if isinstance(text, bytes) else text.encode()
