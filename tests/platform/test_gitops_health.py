"""Helm's --wait and Argo CD's health check, on real jobs."""

import json
import re
import subprocess

import pytest
import yaml

from tests.e2e.cluster import PATIENCE_S, WAITER, Job, kubectl
from tests.support import health
from tests.unit.operator.controller.status import test_conditions as simulated
from trainshed_operator.api.status import State

CHART = "apiVersion: v2\nname: run\nversion: 1.0.0\n"
TEMPLATE = "{{ range .Values.jobs }}\n---\n{{ toYaml . }}\n{{ end }}\n"


@pytest.fixture
def helm(namespace, tmp_path):
    """Installs or upgrades a chart that holds TrainJobs, and waits."""
    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text(CHART)
    (chart / "templates/job.yaml").write_text(TEMPLATE)

    def release(*manifests, timeout_s=PATIENCE_S):
        (chart / "values.yaml").write_text(yaml.safe_dump({"jobs": list(manifests)}))
        command = ["helm", "upgrade", "--install", "run", chart, "--namespace", namespace.name]
        waiting = ["--wait", f"--timeout={timeout_s}s"]
        return subprocess.run([*command, *waiting], capture_output=True, text=True)

    return release


def assert_health(job, kstatus, argo):
    stored = job.get()
    message = stored["status"].get("message", "waiting for the trainshed operator")
    assert (health.kstatus(stored), health.argo([stored])) == (kstatus, [(argo, message)])


def test_a_job_that_no_operator_has_seen_is_not_ready(stopped_operator, namespace, helm):
    stopped_operator.stop()
    assert "status: InProgress" in helm(namespace.manifest(), timeout_s=3).stderr
    assert_health(Job(namespace, "job"), "InProgress", "Progressing")


def test_helm_and_argo_cd_judge_every_kind_of_status(stopped_operator, namespace, helm):
    """The controller wrote these in simulated histories. Here the API server stores them."""
    stopped_operator.stop()
    statuses = {f"job-{n}": status for n, (_, status) in enumerate(simulated.unlike_statuses())}
    assert {status.state for status in statuses.values()} == set(State)
    manifests = {name: namespace.manifest(name) for name in statuses}
    helm(*manifests.values(), timeout_s=1)
    stored = []
    for name, status in statuses.items():
        body = {"status": status.to_json() | {"observedGeneration": 1}}
        stored.append(namespace.api.call("PATCH", f"{Job(namespace, name).path}/status", body))
    kstatus, argo = zip(*map(simulated.expected, statuses.values()), strict=True)
    assert [verdict for verdict, _ in health.argo(stored)] == list(argo)

    complaints = helm(*manifests.values(), timeout_s=20).stderr
    named = dict(re.findall(r"(job-\d+) not ready. status: (\w+)", complaints))
    assert [named.get(name, "Current") for name in statuses] == list(kstatus), complaints


def test_helm_waits_for_the_start_the_suspension_and_no_longer(jobs, helm):
    job = Job(jobs, "job")
    drain = {"failureConfig": {"drainTimeoutS": 1}}
    manifest = jobs.manifest(code=WAITER, runConfig=drain, suspend=True)
    assert helm(manifest).stderr == ""
    assert job.status["state"] == "Suspended"
    assert_health(job, "Current", "Suspended")

    manifest["spec"]["suspend"] = False
    assert helm(manifest).stderr == ""
    assert job.status["attempt"] == 1
    job.wait(state="Running")
    assert_health(job, "Current", "Healthy")

    jobs.signal("finish")
    job.wait(state="Finished")
    assert helm(manifest).stderr == ""
    assert_health(job, "Current", "Healthy")
    assert (job.status["attempt"], job.get()["metadata"]["generation"]) == (1, 2)


def test_a_job_that_fits_nowhere_is_in_progress_and_an_aborted_one_has_failed(jobs, helm):
    manifest = jobs.manifest(scalingConfig={"labelSelector": {"pool": "none"}})
    refused = helm(manifest, timeout_s=3)
    assert refused.returncode
    assert "status: InProgress" in refused.stderr
    job = Job(jobs, "job")
    job.wait_for_message("node")
    assert_health(job, "InProgress", "Progressing")

    job.edit(abort=True)
    job.wait(state="Aborted")
    assert_health(job, "Failed", "Degraded")


def test_a_failed_job_fails_the_release(jobs, helm):
    manifest = jobs.manifest(code=f"{WAITER}    raise ValueError('no \"loss\"')\n")
    assert helm(manifest).stderr == ""
    jobs.signal("finish")
    job = Job(jobs, "job")
    assert 'no "loss"' in job.wait(state="Errored")["message"]
    assert_health(job, "Failed", "Degraded")
    refused = helm(manifest, timeout_s=10)
    assert refused.returncode
    assert "status: Failed" in refused.stderr


def test_a_job_that_can_never_start_fails_the_install(jobs, helm):
    refused = helm(jobs.manifest(scalingConfig={"acceleratorType": "Z80"}), timeout_s=20)
    assert refused.returncode
    assert "status: Failed" in refused.stderr


def test_the_patch_adds_the_check_and_keeps_argo_cds_other_settings(namespace, tmp_path):
    theirs = namespace.create("configmaps", "argocd-cm", data={"admin.enabled": "false"})
    namespace.kubectl("patch", "configmap", "argocd-cm", "--patch-file", str(health.ARGO_PATCH))
    patched = json.loads(namespace.kubectl("get", "configmap", "argocd-cm", "-o", "json"))["data"]
    assert patched.keys() == {"admin.enabled", health.ARGO_KEY}
    unseen = namespace.submit(suspend=True).get()
    assert health.argo([unseen], patched[health.ARGO_KEY]) == health.argo([unseen])

    base = {key: theirs[key] for key in ("apiVersion", "kind", "data")}
    (tmp_path / "base.json").write_text(json.dumps(base | {"metadata": {"name": "argocd-cm"}}))
    (tmp_path / "patch.yaml").write_text(health.ARGO_PATCH.read_text())
    kustomization = {"resources": ["base.json"], "patches": [{"path": "patch.yaml"}]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    assert yaml.safe_load(kubectl("kustomize", str(tmp_path)))["data"] == patched
