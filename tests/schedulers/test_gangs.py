"""What we create, checked strictly by the real CRDs. The tests bind the pods themselves."""

import dataclasses
import subprocess

import pytest

from tests.e2e import plugins
from tests.e2e.cluster import WAITER, Api, kubectl, wait_until
from tests.support.pod_webhook import pod_webhook
from tests.support.scheduler_apis import bind, bind_pod, submit

pytestmark = pytest.mark.usefixtures("upstream_crds")

VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
PRIORITY = "system-cluster-critical"


@dataclasses.dataclass
class Gang:
    scheduler: str
    api: str
    joined_by: tuple[str, str]
    metadata: dict
    spec: dict

    def path(self, jobs):
        return f"/apis/{self.api}/namespaces/{jobs.name}/podgroups"

    def groups(self, jobs):
        return jobs.api.call("GET", self.path(jobs))["items"]

    def names(self, jobs):
        return [group["metadata"]["name"] for group in self.groups(jobs)]

    def joined(self, job):
        field, key = self.joined_by
        return sorted({pod["metadata"][field][key] for pod in job.pods()})


VOLCANO = Gang(
    "volcano",
    "scheduling.volcano.sh/v1beta1",
    ("annotations", "scheduling.k8s.io/group-name"),
    {"annotations": {VOLCANO_QUEUE: "team"}},
    {"minResources": {"cpu": "0.04"}, "queue": "team", "priorityClassName": PRIORITY},
)
SCHEDULER_PLUGINS = Gang(
    "scheduler-plugins-scheduler",
    "scheduling.x-k8s.io/v1alpha1",
    ("labels", "scheduling.x-k8s.io/pod-group"),
    {},
    {"minResources": {"cpu": "0.04"}},
)
KAI = Gang(
    "kai-scheduler",
    "scheduling.run.ai/v2alpha2",
    ("annotations", "pod-group-name"),
    {"labels": {"kai.scheduler/queue": "team"}},
    {"queue": "team", "priorityClassName": PRIORITY},
)
each_gang = pytest.mark.parametrize(
    "gang", [VOLCANO, SCHEDULER_PLUGINS, KAI], ids=lambda gang: gang.scheduler
)


@each_gang
def test_a_gang_from_its_start_to_its_end(jobs, gang):
    job = submit(
        jobs,
        "long." + "n" * 58,
        scheduler=gang.scheduler,
        metadata=gang.metadata,
        code=WAITER,
        workers=4,
        scalingConfig={"workersPerPod": 2},
        podTemplate={"spec": {"priorityClassName": PRIORITY}},
    )
    assert "has not looked at" in job.wait(reason="Queued")["message"]
    [group] = gang.groups(jobs)
    assert group["spec"] == {"minMember": 2, **gang.spec}
    assert group["metadata"]["ownerReferences"][0]["uid"] == job.get()["metadata"]["uid"]
    bind(job, 2)
    job.wait(state="Running")

    jobs.api.call("DELETE", f"{jobs.core}/pods/{job.pod_names()[1]}", gracePeriodSeconds=0)
    bind(job, 2)
    job.wait(state="Running", attempt=2)
    assert gang.joined(job) == gang.names(jobs) == [group["metadata"]["name"]]

    job.edit(scalingConfig={"numWorkers": 2})
    bind(job, 1)
    job.wait(state="Running", workers=2)
    assert [each["spec"]["minMember"] for each in gang.groups(jobs)] == [1]
    assert gang.joined(job) == gang.names(jobs)

    jobs.signal("finish")
    job.wait(state="Finished")
    wait_until(lambda: not gang.groups(jobs))


@each_gang
def test_a_group_is_there_exactly_while_the_job_wants_pods(jobs, operator, gang):
    job = submit(jobs, scheduler=gang.scheduler)
    job.wait(reason="Queued")
    jobs.api.call("DELETE", gang.path(jobs))
    wait_until(lambda: gang.names(jobs) == gang.joined(job))
    operator.kill()
    job.edit(suspend=True)
    operator.start()
    job.wait(state="Suspended")
    assert not gang.groups(jobs)
    job.edit(suspend=False)
    job.wait(reason="Queued")
    assert gang.names(jobs) == gang.joined(job)


def test_spares_join_the_gang_beyond_its_minimum(jobs):
    job = submit(jobs, scheduler="volcano", code=WAITER, scalingConfig={"sparePods": 1})
    bind(job, 1)
    bind(job, 2)
    job.wait(state="Running", sparePods=1)
    assert VOLCANO.joined(job) == VOLCANO.names(jobs)
    assert VOLCANO.groups(jobs)[0]["spec"]["minMember"] == 1


def test_an_elastic_gang_starts_at_its_minimum_and_grows_within_its_group(jobs):
    sizes = {"numWorkers": None, "minWorkers": 2, "maxWorkers": 3}
    sizes["elasticResizeMonitorIntervalS"] = 0
    job = submit(jobs, scheduler="volcano", code=WAITER, scalingConfig=sizes)
    wait_until(lambda: len(job.pods()) == 3)
    [group] = VOLCANO.groups(jobs)
    assert (group["spec"]["minMember"], group["spec"]["minResources"]) == (2, {"cpu": "0.02"})
    for name in job.pod_names()[1:]:  # the scheduler may choose any two
        bind_pod(job, name)
    job.wait(state="Running", workers=2)
    bind(job, 3)
    job.wait(state="Running", workers=3)
    assert VOLCANO.joined(job) == VOLCANO.names(jobs) == [group["metadata"]["name"]]


UNSCHEDULABLE = {"type": "Unschedulable", "status": "True", "message": "too few GPUs"}


@pytest.mark.parametrize(
    ("gang", "subresource", "status", "words"),
    [
        (
            VOLCANO,
            "",
            {"phase": "Pending", "conditions": [UNSCHEDULABLE]},
            "Volcano's queue default",
        ),
        (KAI, "/status", {"schedulingConditions": [UNSCHEDULABLE]}, "KAI's queue default-queue"),
    ],
    ids=["volcano", "kai"],
)
def test_the_schedulers_word_is_passed_on(jobs, gang, subresource, status, words):
    job = submit(jobs, scheduler=gang.scheduler)
    job.wait(reason="Queued")
    where = f"{gang.path(jobs)}/{gang.names(jobs)[0]}{subresource}"
    jobs.api.call("PATCH", where, {"status": status}, fieldValidation="Strict")
    job.wait_for_message(f"waiting in {words}: too few GPUs")


def test_a_queue_name_that_the_crd_refuses_is_named(jobs):
    job = submit(jobs, scheduler="volcano", metadata={"annotations": {VOLCANO_QUEUE: "My Team"}})
    message = job.wait(state="Errored")["message"]
    assert "Volcano's PodGroup" in message
    assert 'spec.queue: Invalid value: "My Team"' in message


def test_an_administrators_own_scheduler_callback(jobs, operator, tmp_path):
    operator.start("--callback=Usher", **plugins.install(tmp_path))
    job = submit(jobs, scheduler="usher")
    job.wait(reason="Queued")
    assert [job.pods()[0]["metadata"]["labels"]["example.com/party"]] == SCHEDULER_PLUGINS.names(
        jobs
    )


def test_an_unknown_gang_scheduler_stops_the_operator():
    command = ["trainshed-operator", '--gang-schedulers={"batch": "vulcano"}']
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "'vulcano': use volcano, scheduler-plugins, kai, none" in done.stderr


def test_a_gang_scheduler_under_the_default_name(jobs, operator):
    operator.start('--gang-schedulers={"default-scheduler": "scheduler-plugins"}')
    job = submit(jobs, code=WAITER, workers=2)
    job.wait(state="Running")
    assert SCHEDULER_PLUGINS.joined(job) == SCHEDULER_PLUGINS.names(jobs)
    kubectl("delete", "tj", job.name, "--namespace", jobs.name)
    wait_until(lambda: not SCHEDULER_PLUGINS.groups(jobs))


def test_volcano_may_refuse_any_pod_whose_group_is_missing(jobs):
    """As its webhook did before 1.12."""

    def review(pod):
        name = pod["metadata"].get("annotations", {}).get(VOLCANO.joined_by[1])
        if name is None or Api().request("GET", f"{VOLCANO.path(jobs)}/{name}").ok:
            return {"allowed": True}
        return {"allowed": False, "status": {"message": "failed to get PodGroup for pod"}}

    stray = {
        "metadata": {"name": "stray", "annotations": {VOLCANO.joined_by[1]: "missing"}},
        "spec": {"containers": [{"name": "stray", "image": "none"}]},
    }
    with pod_webhook(jobs, review):
        wait_until(
            lambda: not jobs.api.request("POST", f"{jobs.core}/pods", stray, dryRun="All").ok
        )
        job = submit(jobs, scheduler="volcano", workers=2)
        bind(job, 2)
        assert VOLCANO.joined(job) == VOLCANO.names(jobs)
        job.wait(state="Finished")


def test_a_gang_that_kai_breaks_up_is_told_of_and_cannot_hold_its_room(jobs, operator):
    """As its grouper did before 0.15."""
    operator.start("--start-timeout=5")
    job = submit(jobs, scheduler=KAI.scheduler, workers=2)
    job.wait(reason="Queued")
    first = job.pod_names()
    for name in first:
        regrouped = {"metadata": {"annotations": {KAI.joined_by[1]: f"pg-{name}"}}}
        jobs.api.call("PATCH", f"{jobs.core}/pods/{name}", regrouped)
    bind_pod(job, first[0])
    job.wait_for_message("places the pods one by one: upgrade KAI")
    assert job.wait_for_events("Regrouped")[0]["type"] == "Warning"
    wait_until(lambda: first[0] not in job.pod_names(), job.describe)
    assert job.status["lastFailure"]["reason"] == "StartTimeout"
