"""The first example, `submit` and `cp` under a namespace's policies, and drains on spot nodes."""

import contextlib
import datetime
import json
import os
import signal

import pytest
import yaml

from tests.cli.executable import Relay, kubeconfig
from tests.cli.repository import on_claim
from tests.deploy.tools import CHART, run
from tests.e2e.cluster import ROOT, kubectl, wait_until
from tests.platform.release import operator_pods, plain_job
from tests.support import openshift

__all__ = ["on_claim"]

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
WHO_AM_I = """
import getpass, os, pathlib

def main():
    (pathlib.Path.home() / ".cache" / "models").mkdir(parents=True)
    return [os.getuid(), getpass.getuser(), sorted(os.listdir(pathlib.Path.home()))]
"""
UNTIL_TOLD = """
import time, probe, trainshed

def main():
    if probe.start() > 1:
        return "resumed"
    while not (notice := trainshed.get_preemption_info()):
        probe.note(f"asking-{probe.rank()}")
        time.sleep(0.05)
    probe.note(f"deadline-{probe.rank()}", notice.deadline_ms / 1000)
    probe.wait("saved")
"""


@contextlib.contextmanager
def limit_range(namespace):
    """Its default limits are below the requests, and the storage pod is outside all its bounds."""
    rule = {
        "type": "Container",
        "default": {"cpu": "150m", "memory": "300Mi"},
        "min": {"cpu": "150m"},
        "max": {"cpu": "800m", "memory": "512Mi"},
        "maxLimitRequestRatio": {"cpu": "4"},
    }
    namespace.create("limitranges", "bounds", spec={"limits": [rule]})
    wait_until(lambda: "limit-ranger" in openshift.dry_run(namespace).text)
    yield


@contextlib.contextmanager
def quota(namespace):
    """As in Kubernetes' own manual."""
    hard = {"requests.cpu": 1, "requests.memory": "1Gi", "limits.cpu": 2, "limits.memory": "2Gi"}
    namespace.create("resourcequotas", "compute", spec={"hard": hard})
    wait_until(lambda: "must specify" in openshift.dry_run(namespace).text)
    wait_until(lambda: "used" in namespace.kubectl("get", "quota", "-o", "jsonpath={..status}"))
    yield


def hello(namespace):
    return namespace.apply(yaml.safe_load((ROOT / "examples/hello/trainjob.yaml").read_text()))


def trainer(job):
    return job.pods()[0]["spec"]["containers"][0]


@pytest.mark.parametrize("policy", [limit_range, quota, openshift.user_range])
def test_the_first_example_and_a_repository_need_no_edit(on_claim, policy):
    jobs = on_claim.namespace
    with policy(jobs):
        job = hello(jobs)
        status = job.wait(state="Finished", attempt=2)
        assert status["returnValue"].keys() == {"slope", "intercept"}
        if limits := trainer(job)["resources"].get("limits"):
            [warning] = status["warnings"]
            assert f"throttled at 200m of CPU and are killed at {limits['memory']} of" in warning
        else:
            assert trainer(job)["securityContext"]["runAsUser"] == openshift.FIRST_USER

        on_claim.write(train_py="import getpass; open('model', 'w').write(getpass.getuser())")
        on_claim.add_data()  # too much for a manifest, so that it goes through a storage pod
        on_claim.submit(image=None)
        on_claim.delete_pods()
        on_claim.run("cp", "job:model", "fetched")
        assert (on_claim.root / "fetched").read_text() in ("root", "trainer")
        assert jobs.kubectl("get", "pods", "-l", "trainshed.dev/storage-pod", "-o", "name")


def test_a_request_above_the_maximum_waits_and_says_where_its_limit_is_from(jobs):
    with limit_range(jobs):
        job = jobs.submit(scalingConfig={"resourcesPerWorker": {"CPU": 1}})
        message = job.wait(reason="PodsRefused")["message"]
        assert "maximum cpu usage per Container is 800m" in message
        assert "at least what its workers request" in message


def test_guessed_limits_leave_room_for_all_of_a_jobs_pods(jobs):
    with quota(jobs):
        job = jobs.submit(workers=3)
        assert job.wait(state="Finished")["failures"]["controller"] == 0


def test_a_kill_under_a_default_limit_names_it(jobs):
    """The sandbox has no cgroups, so the worker does what the kernel would."""
    with limit_range(jobs):
        job = jobs.submit(code="import os\ndef main(): os.kill(os.getpid(), 9)")
        assert "policy limits it to 300Mi" in job.wait(state="Errored")["message"]


@pytest.mark.parametrize("names_the_range", [True, False])
def test_the_default_user_gives_way_to_the_namespaces(jobs, names_the_range):
    with openshift.user_range(jobs, names_the_range=names_the_range):
        job = plain_job(jobs, WHO_AM_I)
        status = job.wait(state="Finished")
        assert status["returnValue"] == [openshift.FIRST_USER, "trainer", [".cache"]]
        [event] = job.wait_for_events("UserAssigned")
        assert (str(openshift.FIRST_USER) in event["message"]) is names_the_range


def test_the_charts_operator_runs_as_the_user_that_openshift_assigns(stopped_operator, namespace):
    stopped_operator.stop()
    values = {"replicas": 1, "namespaces": [namespace.name], "crds": {"install": False}}
    release = ["policies", "--namespace", namespace.name]
    with openshift.user_range(namespace):
        try:
            install = ["helm", "install", *release, CHART, "--wait", "--values", "-"]
            run(*install, stdin=json.dumps(values))
            [pod] = operator_pods(namespace.name)
            context = pod["spec"]["containers"][0]["securityContext"]
            assert context["runAsUser"] == openshift.FIRST_USER
            plain_job(namespace).wait(state="Finished")
        finally:
            run("helm", "uninstall", *release, "--ignore-not-found")


def test_a_user_without_an_account_has_a_name_and_a_home(jobs):
    user = {"securityContext": {"runAsUser": 4321, "runAsNonRoot": True}}
    unknown = jobs.submit("unknown", code=WHO_AM_I, podTemplate={"spec": user})
    (home := jobs.shared / "home").mkdir(mode=0o755)
    (home / ".netrc").touch()
    env = [{"name": "HOME", "value": "/shared/home"}]
    foreign = jobs.submit("foreign", code=WHO_AM_I, podTemplate={"spec": user}, env=env)
    assert unknown.wait(state="Finished")["returnValue"] == [4321, "trainer", [".cache"]]
    assert foreign.wait(state="Finished")["returnValue"][2] == [".cache", ".netrc"]


def test_autopilots_rules_for_protected_pods_are_met(jobs):
    rule = (
        f"object.metadata.?annotations[?'{SAFE_TO_EVICT}'].orValue('') != 'false'"
        " || !(object.spec.?affinity.?podAffinity.hasValue()"
        " || object.spec.?nodeSelector[?'cloud.google.com/gke-spot'].hasValue())"
    )
    spot = {"cloud.google.com/gke-spot": "true"}
    offender = {"metadata": {"annotations": {SAFE_TO_EVICT: "false"}}, "nodeSelector": spot}
    with openshift.refusing(jobs, rule, "GKE Warden rejected the request", **offender):
        job = jobs.submit()
        job.wait(state="Finished")
        assert job.pods()[0]["metadata"]["annotations"][SAFE_TO_EVICT] == "false"
        on_spot = jobs.submit("spot", scalingConfig={"labelSelector": spot})
        assert SAFE_TO_EVICT not in wait_until(on_spot.pods)[0]["metadata"]["annotations"]
        on_spot.wait_for_events("ScaleDownAllowed")


def test_a_deletions_grace_period_is_the_deadline(jobs):
    job = jobs.submit(code=UNTIL_TOLD)
    jobs.note("asking-0")
    deleted = jobs.api.call(
        "DELETE", f"{jobs.core}/pods/{job.pod_names()[0]}", gracePeriodSeconds=60
    )
    end = deleted["metadata"]["deletionTimestamp"]
    job.wait(lambda status: status.get("drain", {}).get("deadline") == end)


def test_a_preemptible_nodes_shutdown_gives_its_own_deadline(jobs):
    """A kubelet that shuts down sends SIGTERM, and deletes nothing."""
    kubectl("label", "nodes", "--all", "cloud.google.com/gke-preemptible=true")
    try:
        job = jobs.submit(code=UNTIL_TOLD)
        jobs.note("asking-0")
        before = datetime.datetime.now(datetime.UTC)
        os.kill(job.agent_pids()[0], signal.SIGTERM)
        told = jobs.note("deadline-0")
        shown = job.wait(lambda status: "drain" in status)["drain"]["deadline"]
        latest = datetime.datetime.now(datetime.UTC).timestamp() + 15
        assert before.timestamp() < told <= latest
        assert datetime.datetime.fromisoformat(shown).timestamp() <= latest
        jobs.signal("saved")
        assert job.wait(state="Finished")["returnValue"] == "resumed"
    finally:
        kubectl("label", "nodes", "--all", "cloud.google.com/gke-preemptible-")


def test_the_operator_reaches_a_server_by_its_tls_server_name(
    stopped_operator, namespace, tmp_path
):
    with Relay(namespace.api.server) as relay:
        address = relay.cluster["server"].replace(
            "127.0.0.1", "localhost"
        )  # not in its certificate
        config = kubeconfig(tmp_path / "config", cluster=relay.cluster | {"server": address})
        stopped_operator.start(KUBECONFIG=str(config))
        namespace.submit().wait(state="Finished")
        stopped_operator.stop()


def test_a_spot_node_that_karpenter_deletes_is_left_with_a_drain(jobs):
    """On a notice it taints and deletes the node, and evicts no pod that has its annotation."""
    job = jobs.submit(code=UNTIL_TOLD)
    jobs.note("asking-0")
    [pod] = job.pods()
    assert pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    path = f"/api/v1/nodes/{pod['spec']['nodeName']}"
    node = jobs.api.call("GET", path)
    metadata = {
        "labels": {"karpenter.sh/capacity-type": "spot"},
        "finalizers": ["karpenter.sh/termination"],
    }
    taints = [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]
    jobs.api.call("PATCH", path, {"metadata": metadata, "spec": {"taints": taints}})
    try:
        jobs.api.call("DELETE", path)
        given = jobs.api.call("GET", path)["metadata"]["deletionTimestamp"]
        assert jobs.note("deadline-0") == datetime.datetime.fromisoformat(given).timestamp() + 120
        jobs.signal("saved")
        status = job.wait(state="Finished")
        assert (status["returnValue"], status["failures"]["preemption"]) == ("resumed", 1)
        assert "spot node that is being reclaimed" in status["lastFailure"]["message"]
        wait_until(
            lambda: not jobs.api.request("GET", f"{jobs.core}/pods/{pod['metadata']['name']}").ok
        )
    finally:
        jobs.api.call("PATCH", path, {"metadata": {"finalizers": None}})
        kept = {key: node["metadata"][key] for key in ("name", "labels", "annotations")}
        jobs.api.call("POST", "/api/v1/nodes", {"metadata": kept, "status": node["status"]})
        wait_until(lambda: not jobs.api.call("GET", path)["spec"].get("taints"))
