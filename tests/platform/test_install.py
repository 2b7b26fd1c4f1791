"""Installing, upgrading and removing the operator, by Helm and by kustomize."""

import json
import os
import re
import shutil

import pytest
import yaml

from tests.deploy.tools import CHART, ROOT, attempt
from tests.e2e.cluster import Namespace, kubectl, wait_until
from tests.platform import release

CRD = "trainjobs.trainshed.dev"
SLEEPER = "import time\ndef main(): time.sleep(3600)"

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(autouse=True)
def _no_other_operator(operator_process):
    operator_process.stop()


def evict(api, pod, **query):
    name = pod["metadata"]["name"]
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{release.SYSTEM}/pods/{name}/eviction"
    return api.request("POST", path, body, **query).status_code


def chart_whose_crd_lacks(field, directory):
    chart = shutil.copytree(CHART, directory / "older")
    path = chart / "files" / f"{CRD}.yaml"
    crd = yaml.safe_load(path.read_text())
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["spec"]["properties"][field]
    path.write_text(yaml.safe_dump(crd))
    return chart


def test_a_release_from_its_install_to_its_removal(api, namespace, tmp_path):
    field = "ttlSecondsAfterFinished"
    with release.installed(chart_whose_crd_lacks(field, tmp_path)):
        first, second = release.operator_pods()
        assert first["spec"]["nodeName"] != second["spec"]["nodeName"]
        assert f'"{field}":' not in kubectl("get", "crd", CRD, "-o", "jsonpath={.spec}")
        job = release.plain_job(
            namespace, SLEEPER, runConfig={"failureConfig": {"drainTimeoutS": 2}}
        )
        job.wait(state="Running")
        pods = job.pod_names()

        wait_until(lambda: evict(api, first) == 201)
        assert evict(api, second, dryRun="All") == 429

        labelled = {"metadata": {"labels": {"team": "vision"}}}
        release.upgrade(replicas=1, schedulerName="volcano", podDefaults=labelled)
        assert f'"{field}":' in kubectl("get", "crd", CRD, "-o", "jsonpath={.spec}")
        wait_until(lambda: len(release.operator_pods()) == 1, release.operator_pods)
        job.edit(**{field: 60})
        job.wait(state="Running", attempt=1, observedGeneration=2)
        newcomer = release.plain_job(namespace, name="newcomer")
        assert "Volcano" in newcomer.wait(reason="SchedulerMissing")["message"]
        wait_until(lambda: evict(api, *release.operator_pods(), dryRun="All") == 201)

        release.uninstall()
        assert job.status["state"] == "Running"
        assert job.pod_names() == pods
        assert job.pods()[0]["status"]["phase"] == "Running"

    kubectl("delete", "namespace", namespace.name, "--timeout=200s")


def test_a_release_for_listed_namespaces_runs_their_jobs_and_no_others(api, namespace):
    ignored = release.plain_job(Namespace(api, "default", None), name="unlisted")
    values = {
        "namespaces": [namespace.name],
        "replicas": 1,
        "rbac": {"readNodes": False},
        "networkPolicy": {"enabled": True},
    }
    try:
        with release.installed(**values):
            assert release.plain_job(namespace).wait(state="Finished")["returnValue"] == "done"
            assert ignored.status["observedGeneration"] == -1
            lines = [json.loads(line) for line in release.operator_logs().splitlines()]
            assert lines
            assert [line for line in lines if line["level"].upper() == "ERROR"] == []

            beside = ["--set=crds.install=false,rbac.userRoles=false,namespaces={default}"]
            second = attempt("helm", "install", "second", CHART, "-n", release.SYSTEM, *beside)
            assert 'Role "trainshed"' in second.stderr
    finally:
        kubectl("delete", "tj", "unlisted", "--namespace", "default")


def test_kustomize_installs_it_with_the_manuals_overlay(namespace, tmp_path):
    manual = (ROOT / "docs/getting-started/install.md").read_text()
    [overlay] = re.findall(r"(?s)```yaml\n(# kustomization.yaml\n.*?)```", manual)
    base = os.path.relpath(ROOT / "deploy/kustomize", tmp_path)
    overlay = overlay.replace("[deploy/kustomize]", f"[{base}]")
    overlay = overlay.replace(
        "registry.example.com/ml/trainshed-worker:0.1.0", "localhost/bare-python:1"
    )
    (tmp_path / "kustomization.yaml").write_text(
        overlay.replace("registry.example.com/ml", "localhost")
    )
    try:
        kubectl("apply", "--kustomize", tmp_path)
        kubectl("rollout", "status", "-n", "trainshed-system", "deploy/trainshed", "--timeout=4m")
        status = release.plain_job(namespace).wait(state="Finished")
        assert (status["image"], status["returnValue"]) == ("localhost/bare-python:1", "done")
        assert kubectl("diff", "--kustomize", tmp_path) == ""
    finally:
        kubectl("delete", "--filename", ROOT / "deploy/kustomize/operator.yaml")
        kubectl("delete", "namespace", "trainshed-system")
