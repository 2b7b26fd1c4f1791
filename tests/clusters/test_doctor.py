"""`trainshed doctor`, run by a user with rights in one namespace, against faults that are real."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.cli.executable import Background, kubeconfig, trainshed
from tests.e2e.cluster import BARE_IMAGE, JOBS, ROOT, dropping, kubectl, wait_until
from tests.e2e.room import GPU

CRD = "trainjobs.trainshed.dev"
KINDS = "tj,jobs,pods,secrets,configmaps,controllerrevisions"
STORAGE = ("--storage", "pvc://runs/team/a")
OF_A_PROBE = ("queue", "pods", "operator-to-pod", "pod-to-pod", "storage", "shared-storage")


@pytest.fixture(scope="module", autouse=True)
def user_roles(api):
    render = ["helm", "template", "trainshed", ROOT / "charts/trainshed"]
    only = ["--show-only", "templates/user-roles.yaml"]
    roles = subprocess.check_output([*render, *only], text=True)
    kubectl("apply", "-f", "-", stdin=roles)
    wait_until(lambda: "trainjobs" in kubectl("get", "clusterrole", "edit", "-o", "json"))
    yield
    kubectl("delete", "-f", "-", stdin=roles)


class Doctor:
    def __init__(self, namespace, directory):
        self.namespace, self.directory = namespace, directory

    def command(self, *options, role="edit"):
        namespace = self.namespace
        if role not in namespace.kubectl("get", "serviceaccounts", "-o", "name"):
            namespace.create("serviceaccounts", role)
            account = f"--serviceaccount={namespace.name}:{role}"
            namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", account)
        token = namespace.kubectl("create", "token", role).strip()
        config = kubeconfig(self.directory / role, user={"token": token}, namespace=namespace.name)
        return ("doctor", "--kubeconfig", config, "--image", BARE_IMAGE, *options)

    def __call__(self, *options, code, role="edit"):
        done = trainshed(*self.command(*options, "-o", "json", role=role), code=code)
        print(done.stdout, done.stderr)
        checks = {check["check"]: check for check in json.loads(done.stdout)["checks"]}
        assert all(one["remedy"] for one in checks.values() if one["outcome"] == "failed")
        wait_until(lambda: not self.leftovers(), self.leftovers)
        assert list(self.namespace.shared.iterdir()) == []
        return checks

    def leftovers(self):
        if not self.namespace.api.request("GET", f"{JOBS}/trainjobs").ok:
            return []
        names = self.namespace.kubectl("get", KINDS, "-o", "name")
        return [name for name in names.split() if "doctor" in name]


@pytest.fixture
def doctor(namespace, tmp_path):
    return Doctor(namespace, tmp_path)


def having(checks, outcome):
    return {name for name, check in checks.items() if check["outcome"] == outcome}


def claim(namespace, *, mode="ReadWriteMany", **volume):
    """`runs`, which binds to `namespace.shared` unless `volume` says otherwise."""
    size = {"storage": "1Gi"}
    reference = {"namespace": namespace.name, "name": "runs"}
    spec = {"accessModes": [mode], "capacity": size, "claimRef": reference}
    spec |= {"hostPath": {"path": str(namespace.shared)}} | volume
    body = {"metadata": {"name": namespace.name}, "spec": spec}
    namespace.api.call("POST", "/api/v1/persistentvolumes", body)
    unbound_claim(namespace, mode)
    wait_until(lambda: "Bound" in namespace.kubectl("get", "pvc", "runs"))


def unbound_claim(namespace, mode="ReadWriteMany"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", "runs", spec=spec | {"storageClassName": ""})


def test_a_sound_namespace_passes_with_no_gpu_though_its_runtime_gives_some(
    operator, namespace, doctor, gpus
):
    checks = doctor("--runtime", "team", code=1)
    assert having(checks, "failed") == {"pods"}
    assert "team" in checks["pods"]["message"]

    trainer = {"name": "trainer", "resources": {"limits": {GPU: 8}}}
    spec = {"storagePath": "pvc://runs/team/a", "podTemplate": {"spec": {"containers": [trainer]}}}
    runtime = {"metadata": {"name": "team"}, "spec": spec | {"default": True}}
    runtime |= {"apiVersion": "trainshed.dev/v1alpha1", "kind": "TrainRuntime"}
    namespace.kubectl("apply", "-f", "-", stdin=runtime)
    claim(namespace)
    checks = doctor(code=0)
    assert checks["pods"]["message"].endswith("under TrainRuntime team")
    assert having(checks, "skipped") == {"queue", "gpus"}
    assert len(having(checks, "passed")) == 8
    assert "node1 and node2" in checks["shared-storage"]["message"]


def test_a_user_with_only_the_charts_role_is_told_what_that_costs(operator, namespace, doctor):
    checks = doctor(code=1, role="trainshed-edit")
    assert having(checks, "failed") == {"rights", "storage"}
    assert "get pods/log: needed for logs, and following a job" in checks["rights"]["details"]
    assert "jobs have no storage" in checks["storage"]["message"]
    assert having(checks, "passed") == {"crd", "operator", "pods", "operator-to-pod", "pod-to-pod"}

    lines = trainshed(*doctor.command(role="view"), code=1).stdout.splitlines()
    assert lines[-1] == f"Namespace {namespace.name}: 1 failed, 7 unchecked, 1 skipped, 1 passed."


def test_an_operator_that_serves_other_namespaces(operator, doctor):
    operator.start("--namespace=default")
    checks = doctor(code=1)
    assert having(checks, "failed") == {"operator"}
    assert having(checks, "unchecked") == set(OF_A_PROBE)


def test_an_old_crd_and_none(stopped_operator, api, doctor):
    stopped_operator.stop()
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/goodput"
    published = "/openapi/v3" + JOBS
    try:
        patch = json.dumps([{"op": "remove", "path": field}])
        kubectl("patch", "crd", CRD, "--type=json", "-p", patch)
        wait_until(lambda: '"goodput":{' not in api.request("GET", published).text)
        checks = doctor("--timeout", "1s", code=1)
        assert checks["crd"]["message"].endswith("it lacks status.goodput")
        assert checks["operator"]["outcome"] == "unchecked"  # a second is too short to tell

        kubectl("delete", "crd", CRD)
        wait_until(lambda: "trainjobs" not in api.request("GET", JOBS).text)
        checks = doctor(code=1)
        assert checks["crd"]["message"] == f"the cluster has no CRD {CRD}"
        assert having(checks, "unchecked") == {"operator", *OF_A_PROBE}
    finally:
        kubectl("apply", "-f", str(ROOT / "crds"))
        wait_until(lambda: api.request("GET", f"{JOBS}/trainjobs").ok)
        wait_until(lambda: '"goodput":{' in api.request("GET", published).text)


def test_an_unbound_claim_hides_no_other_fault(operator, namespace, doctor):
    unbound_claim(namespace)
    between_pods = ("--source", "10.244.0.0/16", "--destination", "10.244.0.0/16", "-p", "tcp")
    # As a policy that opens only the agents' port does.
    with dropping("FORWARD", *between_pods, "-m", "multiport", "!", "--ports", "7747"):
        checks = doctor(*STORAGE, code=1)
    assert having(checks, "failed") == {"storage", "pod-to-pod"}
    assert "is not bound, but Pending" in checks["storage"]["message"]
    assert "cannot reach the pod at 10.244." in checks["pod-to-pod"]["message"]
    assert having(checks, "unchecked") == {"shared-storage"}


def test_a_claim_that_is_another_directory_on_each_node(operator, namespace, doctor):
    # Each of the sandbox's nodes has a /var/lib of its own.
    disks = [Path(os.environ["SANDBOX_DIR"], f"node{n}/lib", namespace.name) for n in (1, 2)]
    for disk in disks:
        disk.mkdir()
    claim(namespace, hostPath={"path": f"/var/lib/{namespace.name}"})
    checks = doctor(*STORAGE, code=1)
    assert having(checks, "failed") == {"shared-storage"}
    assert [list(disk.iterdir()) for disk in disks] == [[], []]


def test_a_claim_that_draws_all_pods_to_one_node(operator, namespace, doctor):
    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node1"]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}
    claim(namespace, mode="ReadWriteOnce", nodeAffinity=affinity)
    checks = doctor(*STORAGE, code=1)
    assert having(checks, "failed") == {"shared-storage"}
    assert "ReadWriteOnce" in checks["shared-storage"]["message"]
    assert having(checks, "unchecked") == {"pod-to-pod"}


def test_storage_that_a_manifests_user_cannot_write_to(operator, namespace, doctor, tmp_path):
    claim(namespace)
    namespace.shared.chmod(0o755)
    job = namespace.manifest(runConfig={"storagePath": "pvc://runs"})
    job["spec"]["podTemplate"] = {"spec": {"securityContext": {"runAsUser": 1000}}}
    (tmp_path / "job.json").write_text(json.dumps(job))
    checks = doctor("-f", tmp_path / "job.json", code=1)
    assert having(checks, "failed") == {"storage"}
    assert "not writable by user 1000" in checks["storage"]["message"]


def test_a_queue_in_a_cluster_with_no_kueue(operator, doctor):
    checks = doctor("--queue", "team", "--storage", "none", code=1)
    assert having(checks, "failed") == {"queue"}
    assert having(checks, "unchecked") == {"pods", "operator-to-pod", "pod-to-pod"}


def test_an_operator_that_cannot_reach_the_pods(operator, doctor):
    with dropping("OUTPUT", "-p", "tcp", "--dport", "7747"):
        checks = doctor("--storage", "none", code=1)
    assert having(checks, "failed") == {"operator-to-pod"}
    assert checks["pods"]["outcome"] == "passed"


def test_a_gpu_that_is_only_advertised(operator, doctor, gpus):
    gpus.advertise(node1=1)
    checks = doctor("--gpu", "--storage", "none", code=1)
    assert having(checks, "failed") == {"gpus"}
    assert "cannot use its GPUs" in checks["gpus"]["message"]


def test_the_probe_of_a_killed_doctor_goes_by_itself(operator, namespace, doctor):
    claim(namespace)
    with Background(*doctor.command(*STORAGE, "--timeout", "12s")) as running:
        wait_until(lambda: namespace.kubectl("get", "pods", "-o", "name"), lambda: running.stdout)
    assert doctor.leftovers()
    wait_until(lambda: not doctor.leftovers(), doctor.leftovers)
    assert list(namespace.shared.iterdir()) == []
