"""The chart's two operators and real jobs, as a real Prometheus sees them.

The tests share one set of jobs, and run in the order of the file.
"""

import contextlib
import json
import math
import re
import time

import pytest
import yaml

from tests.deploy.tools import CHART, run
from tests.e2e.cluster import JOBS, WAITER, Job, Namespace, dropping, kubectl, wait_until
from tests.platform import plugin_release
from tests.platform.prometheus import scraping

PARTS = ("serviceMonitor", "alerts", "dashboard")
SCRAPE_JOB = f"{plugin_release.NAMESPACE}/trainshed"

TRAINER = """
import pathlib, random, tempfile, time
import trainshed
from trainshed.ipc import steps

def save():
    with tempfile.TemporaryDirectory() as directory:
        pathlib.Path(directory, "weights").touch()
        trainshed.report({}, trainshed.Checkpoint(directory))

def healthy():
    steps.begin(0, 10**6, None)  # as a framework's adapter does
    for step in range(1, 10**6):
        steps.note_step(step)
        steps.note_metrics({"loss": 1 / step})
        save()
        steps.note_checkpoint("out")
        time.sleep(1)

def unsaved():
    save()
    while True:
        trainshed.report({})
        time.sleep(1)

def lopsided():
    while True:
        time.sleep(0.5 + trainshed.get_context().get_world_rank() / 2)
        trainshed.report({})

def crashing():
    for _ in range(3):
        trainshed.report({})
        time.sleep(0.5)
    raise ValueError(random.choices("abcdefgh", k=20))  # the same error would be backed off
"""

JOB_ALERTS = {
    ("TrainshedJobFailed", "failed"),
    ("TrainshedJobStuck", "unplaced"),
    ("TrainshedJobStuck", "stranded"),
    ("TrainshedJobRecoverySlow", "stranded"),
    ("TrainshedJobRestartingOften", "crashing"),
    ("TrainshedJobLowGoodput", "crashing"),
    ("TrainshedJobCheckpointStale", "unsaved"),
    ("TrainshedJobSlowRank", "lopsided"),
    ("TrainshedCallbackBlocked", "block"),
}
SOUND_JOBS = ("healthy", "finished", "suspended")


def render(*flags, release="trainshed", namespace=plugin_release.NAMESPACE):
    text = run("helm", "template", release, CHART, "--namespace", namespace, *flags)
    return {item["kind"]: item for item in yaml.safe_load_all(text)}


def render_all(**names):
    return render(*(f"--set=monitoring.{part}.enabled=true" for part in PARTS), **names)


@pytest.fixture(scope="module")
def prometheus(operator_process, tmp_path_factory):
    values = {"callbacks": ["Saboteur"], "monitoring": {"dashboard": {"enabled": True}}}
    rendered = render_all()
    with (
        plugin_release.installed(tmp_path_factory.mktemp("release"), values, operator_process),
        scraping(rendered["ServiceMonitor"], tmp_path_factory.mktemp("prometheus")) as server,
    ):
        leaders = "trainshed_operator_leader"
        wait_until(lambda: sorted(each["value"] for each in server.query(leaders)) == [0, 1])
        server.load_rules(rendered["PrometheusRule"])
        yield server


@pytest.fixture(scope="module")
def tenant(api, prometheus, tmp_path_factory):
    """A namespace with one job for each alert, and some that deserve none."""
    jobs = Namespace(api, "monitored", tmp_path_factory.mktemp("shared"))
    kubectl("create", "namespace", jobs.name)
    wait_until(lambda: api.request("GET", f"{jobs.core}/serviceaccounts/default").ok)

    def train(name, function, **run_config):
        run_config["storagePath"] = "/shared/runs"
        options = {"trainLoopPerWorker": f"train:{function}", "runConfig": run_config}
        return jobs.submit(name, code=TRAINER, **options)

    try:
        jobs.submit("lopsided", code=TRAINER, workers=2, trainLoopPerWorker="train:lopsided")
        train("healthy", "healthy", checkpointConfig={"numToKeep": 1})
        train("finished", "save")
        train("unsaved", "unsaved")
        train("failed", "crashing")
        train("crashing", "crashing", failureConfig={"maxFailures": -1})
        jobs.submit("block")
        jobs.submit("unplaced", scalingConfig={"labelSelector": {"room": "none"}})
        suspended = train("suspended", "healthy")
        suspended.wait(lambda status: "checkpoint" in status)
        suspended.edit(suspend=True)
        strand(jobs)
        yield jobs
    finally:
        kubectl("label", "node", "node1", "room-")
        api.call("DELETE", f"{JOBS}/namespaces/{jobs.name}/trainjobs")
        api.call("DELETE", f"{jobs.core}/pods", gracePeriodSeconds=0)
        api.call("DELETE", f"/api/v1/namespaces/{jobs.name}")


def strand(jobs):
    """A job loses its pod, and the only node that would take another."""
    kubectl("label", "node", "node1", "room=last")
    job = jobs.submit("stranded", code=WAITER, scalingConfig={"labelSelector": {"room": "last"}})
    job.wait(state="Running")
    kubectl("label", "node", "node1", "room-")
    jobs.kubectl("delete", "pod", *job.pod_names(), "--force", "--grace-period=0")


def test_each_part_is_optional_and_belongs_to_its_release():
    kinds = {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
    assert not kinds & render().keys()
    labelled = render("--set=monitoring.alerts.enabled=true,monitoring.alerts.labels.release=mine")
    assert labelled["PrometheusRule"]["metadata"]["labels"]["release"] == "mine"

    other = render_all(release="blue", namespace="ops")
    (relabeling,) = other["ServiceMonitor"]["spec"]["endpoints"][0]["relabelings"]
    rules = [rule for group in other["PrometheusRule"]["spec"]["groups"] for rule in group["rules"]]
    scopes = {job for rule in rules for job in re.findall(r'\bjob="(.*?)"', rule["expr"])}
    assert scopes == {relabeling["replacement"]} == {"ops/blue-trainshed"}


def test_each_jobs_alert_fires_for_its_cause_and_none_for_a_sound_job(prometheus, tenant):
    wait_until(lambda: prometheus.fired() >= JOB_ALERTS, lambda: JOB_ALERTS - prometheus.fired())
    assert not {(alert, job) for alert, job in prometheus.fired() if job in (None, *SOUND_JOBS)}
    states = prometheus.query(f'trainshed_controller_state{{namespace="{tenant.name}"}} == 1')
    sound = {each["trainjob"]: each["state"] for each in states if each["trainjob"] in SOUND_JOBS}
    assert sound == {"healthy": "Running", "finished": "Finished", "suspended": "Suspended"}
    assert "Saboteur.before_worker_group_start" in str(Job(tenant, "block").events())


def test_the_log_is_json_and_silent_on_a_job_that_just_trains(prometheus, tenant):
    """By now that job has reported and saved checkpoints for as long as the alerts took."""
    lines = [json.loads(line) for line in plugin_release.logs().splitlines()]
    assert all(line.keys() >= {"time", "level", "logger", "message"} for line in lines)
    healthy = [line for line in lines if line.get("trainjob") == "healthy"]
    assert {line["namespace"] for line in healthy} == {tenant.name}
    states = [re.search(r" is (\w+): ", line["message"])[1] for line in healthy]
    assert states == ["Initializing", "Scheduling", "Running"]
    since = [line for line in lines if line["time"] > healthy[0]["time"]]
    assert [line for line in since if "trainjob" not in line] == []


def test_every_query_of_the_dashboard_has_data(prometheus, tenant):
    stored = ("configmap", "trainshed-dashboard", "--namespace", plugin_release.NAMESPACE)
    config_map = json.loads(kubectl("get", *stored, "-o", "json"))
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    dashboard = json.loads(config_map["data"]["trainshed.json"])
    chosen = {"__rate_interval": "1m"}

    def run_query(text):
        return prometheus.query(re.sub(r"\$(\w+)", lambda name: chosen[name[1]], text))

    offered = {}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            offered[variable["name"]] = {each[label] for each in run_query(series)}
            chosen[variable["name"]] = variable.get("allValue") or min(offered[variable["name"]])
    assert offered["job"] == {SCRAPE_JOB}
    assert tenant.name in offered["namespace"]
    assert "healthy" in offered["trainjob"]

    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
    assert targets
    for target in targets:
        found = [each for each in run_query(target["expr"]) if math.isfinite(each["value"])]
        assert found, target["expr"]
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= found[0].keys()


def test_names_follow_prometheus_rules(prometheus, tenant):
    families = prometheus.call("metadata")
    kinds = {name: about[0]["type"] for name, about in families.items() if "trainshed" in name}
    assert {"counter", "gauge", "histogram", "summary"} == set(kinds.values())
    for name, kind in kinds.items():
        assert re.fullmatch(r"trainshed(_[a-z]+)+", name)
        assert name.endswith("_total") == (kind == "counter"), name
        assert not name.endswith(("_count", "_sum", "_bucket")), name


def test_a_new_leader_exports_the_same_counts_and_a_deleted_job_none(prometheus, tenant):
    crashing = Job(tenant, "crashing")
    crashing.edit(abort=True)
    status = crashing.wait(state="Aborted")
    old = plugin_release.leader()
    kubectl("delete", "pod", old, "--namespace", plugin_release.NAMESPACE)

    def series(name=".+"):
        ours = f'__name__=~"trainshed_{name}", namespace="{tenant.name}", trainjob="crashing"'
        return prometheus.query(f"{{{ours}}}")

    wait_until(lambda: (now := series()) and old not in {each["pod"] for each in now}, series)
    restarts = {each["cause"]: each["value"] for each in series("restarts_total")}
    assert restarts == status["restarts"]
    assert series("lost_work_seconds_total")[0]["value"] == status["goodput"]["lostSeconds"] > 0
    assert series("recovery_seconds_sum")[0]["value"] == status["recovery"]["totalSeconds"] > 0

    tenant.kubectl("delete", "tj", "crashing", "block")
    gone = f'{{job="{SCRAPE_JOB}", trainjob=~"crashing|block"}}'
    wait_until(lambda: not prometheus.query(gone), lambda: prometheus.query(gone))


@contextlib.contextmanager
def failing_status_writes(api, namespace):
    """The webhook's Service does not exist, so the API server answers each write with a 500."""
    rule = {"operations": ["UPDATE"], "apiGroups": ["trainshed.dev"], "apiVersions": ["*"]}
    webhook = {
        "name": "absent.trainshed.dev",
        "clientConfig": {"service": {"namespace": namespace, "name": "absent"}},
        "rules": [rule | {"resources": ["trainjobs/status"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    api.call("POST", webhooks, {"metadata": {"name": namespace}, "webhooks": [webhook]})
    try:
        yield
    finally:
        api.call("DELETE", f"{webhooks}/{namespace}")


@pytest.mark.timeout(600)
def test_the_operators_alerts_come_and_go_and_no_rule_is_left_untried(api, prometheus, tenant):
    def firing():
        alerts = prometheus.query('ALERTS{alertstate="firing", trainjob=""}')
        return {alert["alertname"].removeprefix("Trainshed") for alert in alerts}

    def calm_down():
        tenant.kubectl("delete", "tj", "--all")
        wait_until(lambda: not firing(), firing)

    calm_down()
    with failing_status_writes(api, tenant.name):
        for number in range(5):
            tenant.submit(f"unwritten-{number}", suspend=True)
        wait_until(lambda: firing() == {"ReconcileErrors", "ApiErrors"}, firing)

    calm_down()
    slow = tenant.submit("slow", code=WAITER)
    slow.wait(state="Running")

    def lags():
        api.call("PATCH", slow.path, {"metadata": {"annotations": {"time": str(time.time())}}})
        return firing() == {"QueueSlow"}

    wait_until(lags, firing)

    calm_down()
    (standby,) = prometheus.query("trainshed_operator_leader == 0")
    with dropping("OUTPUT", "--destination", standby["instance"].partition(":")[0]):
        wait_until(lambda: firing() == {"ReplicaDown"}, firing)

    calm_down()
    kubectl("delete", "clusterrolebinding", "trainshed")
    wait_until(lambda: firing() == {"OperatorBlind"}, firing)
    kubectl("scale", "deployment/trainshed", "--replicas=0", "-n", plugin_release.NAMESPACE)
    wait_until(lambda: firing() == {"NoLeader"}, firing)

    rules = prometheus.rules()
    assert {rule["name"] for rule in rules} == {alert for alert, _ in prometheus.fired()}
    assert {rule["health"] for rule in rules} == {"ok"}
    assert "Expanding alert template failed" not in (prometheus.directory / "log").read_text()
