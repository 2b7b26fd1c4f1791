"""Canaries in Secrets and URLs, looked for in statuses, Events, the operator's log and metrics."""

import base64
import json

import pytest

from tests.e2e.cluster import kubectl, merged, wait_until

URL = "https://id:CANARY-password@host.invalid/key?X-Amz-Signature=CANARY-signature"
SECRETS = {
    "one": {"value": "CANARY-by-reference-" + "0123456789" * 8},
    "all": {"PHRASE": "CANARY-by-envFrom", "LINES": "CANARY-first-line\nCANARY-second-line"},
    "file": {"value": "CANARY-in-a-file"},
}
TELL_ALL = f"""
import os, pathlib, sys, trainshed

VALUES = [os.environ[name] for name in ("REFERRED", "P_PHRASE", "P_LINES", "HF_TOKEN")] + [
    pathlib.Path("/secret/value").read_text(),
    pathlib.Path("/trainshed/key/key").read_text(),
    "{URL}",
]

def raises():
    raise ValueError(f"visible {{VALUES}} {{' '.join(VALUES)}}")

def exits():
    print("visible", *VALUES, file=sys.stderr)
    os._exit(3)

def reports():
    trainshed.report({{"note": "visible"}} | {{f"{{n}} {{v}}": v for n, v in enumerate(VALUES)}})
    return {{"visible": VALUES}}
"""
BLURT = "import os, sys; sys.exit(os.environ['P_PHRASE'])"
NO_RETRY = {"runConfig": {"failureConfig": {"controllerFailureLimit": 0}}}


def assert_no_leak(jobs, operator, submitted):
    keys = json.loads(jobs.kubectl("get", "secrets", "-l", "trainshed.dev/job-uid", "-o", "json"))
    encoded = [item["data"]["key"] for item in keys["items"]]
    unwanted = ["CANARY", *(text[:16] for text in encoded)]
    unwanted += [base64.b64decode(text).decode()[:16] for text in encoded]
    for job in submitted:
        wait_until(lambda job=job: {"Errored", "Finished"} & {e["reason"] for e in job.events()})
    shown = [json.dumps([job.status, job.events()]) for job in submitted]
    for text in (*shown, operator.log.read_text(), operator.get("/metrics").text):
        assert not [each for each in unwanted if each in text], text


def submit(jobs, name, function, wrapper=None):
    trainer = {
        "name": "trainer",
        "command": wrapper,
        "envFrom": [{"prefix": "P_", "secretRef": {"name": "all"}}],
        "volumeMounts": [{"name": "file", "mountPath": "/secret"}],
    }
    volumes = [{"name": "file", "secret": {"secretName": "file"}}]
    return jobs.submit(
        name,
        code=TELL_ALL,
        trainLoopPerWorker=f"train:{function}",
        env=[
            {"name": "REFERRED", "valueFrom": {"secretKeyRef": {"name": "one", "key": "value"}}},
            {"name": "CATCH_PHRASE", "value": "visible"},  # only ends like a Secret's key
            {"name": "HF_TOKEN", "value": "CANARY-by-name"},
        ],
        podTemplate={"spec": {"containers": [merged(trainer, {})], "volumes": volumes}},
        **NO_RETRY,
    )


def test_what_a_program_shows_of_its_secrets_stays_in_its_pod(jobs, operator):
    for name, data in SECRETS.items():
        jobs.create("secrets", name, stringData=data)
    raises, exits, reports = (submit(jobs, name, name) for name in ("raises", "exits", "reports"))
    blurts = submit(jobs, "blurts", "raises", ["python3", "-c", BLURT])

    for job in (raises, exits):
        message = job.wait(state="Errored")["lastFailure"]["message"]
        assert "visible" in message
        assert "https://host.invalid/key" in message
        assert "CANARY-by-envFrom" in job.logs()  # the pod's own log is not touched
    status = reports.wait(state="Finished")
    assert (status["metrics"]["note"], status["metrics"]["1 ***"]) == ("visible", "***")
    assert status["returnValue"]["visible"][0] == "***"
    assert "may show a Secret" in blurts.wait(state="Errored")["lastFailure"]["message"]
    assert "CANARY" in json.dumps(blurts.pods()[0]["status"])  # the kubelet's copy of the log
    assert_no_leak(jobs, operator, [raises, exits, reports, blurts])


def test_a_secrets_plain_settings_mangle_no_metric(jobs):
    jobs.create("secrets", "settings", stringData={"STEPS": "100000", "STAGE": "training"})
    code = """
import os, trainshed

def main():
    trainshed.report({"step": 100000, os.environ["STAGE"] + "_loss": 0.5})
"""
    trainer = {"name": "trainer", "envFrom": [{"secretRef": {"name": "settings"}}]}
    job = jobs.submit(code=code, podTemplate={"spec": {"containers": [trainer]}})
    assert job.wait(state="Finished")["metrics"] == {"step": "100000", "training_loss": "0.5"}


def test_credentials_in_the_spec_are_not_repeated(jobs, operator):
    saves = "import trainshed\ndef main(): trainshed.get_checkpoint()"
    stored = jobs.submit(
        "stored", code=saves, runConfig={"storagePath": URL.replace("https", "s3")}
    )
    invalid = jobs.submit("invalid", podTemplate={"metadata": {"labels": {"source": URL}}})
    command = jobs.submit("command", command=[URL])
    blurt = f"import sys; sys.exit('{URL} ' + open('/trainshed/key/key').read())"
    trainer = {"name": "trainer", "command": ["python3", "-c", blurt]}
    wrapper = jobs.submit("wrapper", podTemplate={"spec": {"containers": [trainer]}}, **NO_RETRY)
    submitted = [stored, invalid, command, wrapper]
    for job in submitted:
        assert "/host.invalid/key" in job.wait(state="Errored")["lastFailure"]["message"]
    assert_no_leak(jobs, operator, submitted)


@pytest.fixture
def policy_that_quotes_secrets(namespace):
    name, group = namespace.name, "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule | {"resources": ["secrets"]}]},
            "validations": [
                {"expression": "false", "messageExpression": "'quoted ' + object.data.key + '.'"}
            ],
        },
        "ValidatingAdmissionPolicyBinding": {
            "policyName": name,
            "validationActions": ["Deny"],
            "matchResources": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}
            },
        },
    }
    for kind, spec in specs.items():
        body = {"apiVersion": group, "kind": kind, "metadata": {"name": name}, "spec": spec}
        kubectl("create", "-f", "-", stdin=body)
    probe = {"metadata": {"name": "probe"}, "stringData": {"key": "x"}}
    path = f"{namespace.core}/secrets"
    wait_until(lambda: not namespace.api.request("POST", path, probe, dryRun="All").ok)
    yield
    kubectl("delete", ",".join(specs), name)


@pytest.mark.usefixtures("policy_that_quotes_secrets")
def test_the_jobs_key_is_masked_in_an_api_error(jobs):
    assert "quoted ***." in jobs.submit().wait_for_message("quoted")["message"]
