"""Against Kueue's own controller if KUEUE_BINARY names it, and otherwise against our model."""

import pytest

from tests.e2e.cluster import NO_FAILURES, WAITER, cut_off, wait_until
from tests.schedulers.real_kueue import RACK
from tests.support.kueue_model import KUEUE, PRIORITY, QUEUE, REQUIRED_TOPOLOGY, TIME_LIMIT, holds
from tests.support.scheduler_apis import bind, submit

pytestmark = pytest.mark.usefixtures("kueue_controller")

URGENT = {"labels": {PRIORITY: "urgent"}}
FAILS_ON_ITS_FIRST_NODE = """
import os, probe

def main():
    first, node = probe.SHARED / "node", os.environ["TRAINSHED_NODE_NAME"]
    if not first.exists():
        first.write_text(node)
    assert node != first.read_text(), "ECC error"
    probe.note("moved", node)
    probe.wait("finish")
"""


def elastic(least, most):
    counts = {"numWorkers": None, "minWorkers": least, "maxWorkers": most}
    return counts | {"elasticResizeMonitorIntervalS": 0}


def running(jobs, **options):
    job = submit(jobs, queue="team", **{"code": WAITER, "workers": 2, **options})
    job.wait(state="Running")
    return job


def workload_uids(kueue):
    return [workload["metadata"]["uid"] for workload in kueue.workloads()]


def all_pods(jobs):
    return jobs.api.call("GET", f"{jobs.core}/pods")["items"]


def warnings(job):
    return [event["reason"] for event in job.events() if event["type"] == "Warning"]


def wait_until_whole(kueue, sizes):
    """Kueue evicts a Workload that stays short of ready pods."""

    def is_whole():
        return kueue.sizes() == sizes and all(holds(w, "PodsReady") for w in kueue.workloads())

    wait_until(is_whole, kueue.workloads)


def test_jobs_take_turns_and_outwait_the_start_timeout(jobs, kueue, operator):
    operator.start("--start-timeout=20")
    first = running(jobs)
    second = submit(jobs, "second", queue="team", workers=2)
    second.wait_for_message("waiting in Kueue's queue team: ")
    second.wait_for_message("insufficient unused quota")
    waiting = second.pod_names()
    unheld = submit(jobs, "unheld", scheduler="nobody")
    unheld.wait(lambda status: status.get("failures", {}).get("controller"))
    jobs.signal("finish")
    first.wait(state="Finished")
    assert not any(second.wait(state="Finished")["failures"].values())
    assert second.pod_names() == waiting
    wait_until(lambda: kueue.used() == 0)
    assert {holds(each, "Finished")["reason"] for each in kueue.workloads()} == {"Succeeded"}
    assert warnings(first) == warnings(second) == []


def test_a_lost_pod_is_replaced_within_the_quota(jobs, kueue):
    job = running(jobs)
    (kept, lost), uids = job.pod_names(), workload_uids(kueue)
    jobs.api.call("DELETE", f"{jobs.core}/pods/{lost}")
    job.wait(state="Running", attempt=2)
    assert kept in job.pod_names()
    assert workload_uids(kueue) == uids
    wait_until(lambda: len(all_pods(jobs)) == 2)


def test_a_pod_on_a_dead_node_gives_up_its_place(jobs, kueue):
    job = running(jobs, scalingConfig={"placementStrategy": "SPREAD"})
    lost, uids = job.nodes()[1], workload_uids(kueue)
    with cut_off(lost):
        job.wait(state="Running", attempt=2)
    assert lost not in job.nodes()
    assert workload_uids(kueue) == uids


def test_a_failed_job_frees_its_quota_and_keeps_its_logs(jobs, kueue):
    job = submit(jobs, queue="team", workers=2, code="def main(): raise ValueError('bad batch')")
    job.wait(state="Errored")
    assert wait_until(lambda: holds(kueue.workloads()[0], "Finished"))["reason"] == "Failed"
    labels = kueue.workloads()[0]["metadata"]["labels"]
    assert labels[f"{KUEUE}/job-uid"] == job.get()["metadata"]["uid"]
    wait_until(lambda: not any(pod["metadata"].get("finalizers") for pod in all_pods(jobs)))
    assert "bad batch" in job.logs()


def test_a_job_aborted_in_the_queue_leaves_nothing(jobs, kueue):
    job = submit(jobs, queue="team", workers=3)
    job.wait_for_message("insufficient")
    job.edit(abort=True)
    job.wait(state="Aborted")
    wait_until(lambda: not kueue.workloads() and not all_pods(jobs))


def test_suspend_frees_the_quota_and_resume_queues_again(jobs, kueue):
    job = running(jobs)
    job.edit(suspend=True)
    job.wait(state="Suspended")
    wait_until(lambda: not kueue.workloads() and not all_pods(jobs))
    job.edit(suspend=False)
    assert not any(job.wait(state="Running", attempt=2)["failures"].values())
    assert kueue.used() == 2


def test_a_job_keeps_its_quota_while_it_waits_to_be_larger(jobs, kueue):
    job = running(jobs)
    pods, uids = job.pod_names(), workload_uids(kueue)
    rival = submit(jobs, "rival", queue="team", workers=2)
    rival.wait_for_message("insufficient unused quota")
    job.edit(scalingConfig={"numWorkers": 3})
    job.wait_for_message("waits for its queue")
    assert (job.status["state"], job.status["attempt"]) == ("Running", 1)
    kueue.quota = 3
    assert job.wait(state="Running", workers=3)["failures"] == NO_FAILURES
    assert job.pod_names()[:2] == pods
    assert uids[0] in workload_uids(kueue)

    before = set(workload_uids(kueue))
    jobs.api.call("DELETE", f"{jobs.core}/pods/{job.pod_names()[2]}")
    job.wait(state="Running", attempt=3)
    assert set(workload_uids(kueue)) == before

    job.edit(scalingConfig={"numWorkers": 2})
    job.wait(state="Running", workers=2)
    assert job.pod_names() == pods
    wait_until(lambda: kueue.sizes() == [2])
    assert rival.status["reason"] == "Queued"


def test_a_job_that_has_grown_queues_as_one_once_it_is_preempted(jobs, kueue):
    job = running(jobs, workers=1)
    job.edit(scalingConfig={"numWorkers": 2})
    job.wait(state="Running", workers=2)
    urgent = running(jobs, name="urgent", workers=1, metadata=URGENT)
    job.wait_for_message("insufficient unused quota")
    wait_until(lambda: kueue.sizes() == [1] and job.nodes() == [None, None], job.describe)
    urgent.edit(abort=True)
    job.wait(state="Running", attempt=3)
    assert kueue.sizes() == [2]


def test_a_smaller_size_or_another_queue_is_another_workload(jobs, kueue):
    job = running(jobs)
    kueue.quota = 0
    job.edit(scalingConfig={"numWorkers": 1})
    job.wait_for_message("waiting in Kueue's queue team")
    jobs.kubectl("label", "tj", job.name, f"{QUEUE}=other", "--overwrite")
    job.wait_for_message("waiting in Kueue's queue other")
    kueue.quota = 1
    assert not any(job.wait(state="Running", workers=1)["failures"].values())
    wait_until(lambda: [each["spec"]["queueName"] for each in kueue.workloads()] == ["other"])


@pytest.mark.parametrize("watched", [True, False])
def test_a_deleted_job_frees_its_quota(jobs, kueue, operator, watched):
    job = running(jobs)
    if not watched:
        operator.kill()
    jobs.kubectl("delete", "tj", job.name)
    if not watched:
        wait_until(lambda: not job.pods())
        assert kueue.used() == 2
        operator.start()
    wait_until(lambda: not kueue.workloads() and not all_pods(jobs), timeout=45)


def test_a_namespace_that_kueue_does_not_manage_gets_no_pod(jobs):
    job = submit(jobs, queue="team")
    assert "would run without quota" in job.wait(reason="SchedulerMissing")["message"]
    assert not all_pods(jobs)


def test_a_spare_takes_a_lost_pods_slot_and_a_new_spare_its_quota(jobs, kueue):
    kueue.quota = 3
    job = running(jobs, scalingConfig={"sparePods": 1})
    job.wait(sparePods=1)
    (_, lost, spare), uids = job.pod_names(), workload_uids(kueue)
    jobs.api.call("DELETE", f"{jobs.core}/pods/{lost}")
    job.wait(state="Running", attempt=2, sparePods=1)
    wait_until(lambda: job.pod_names()[1] == spare)
    wait_until_whole(kueue, [2, 1])
    assert set(workload_uids(kueue)) == set(uids)
    jobs.signal("finish")
    job.wait(state="Finished")
    wait_until(lambda: kueue.used() == 0, kueue.workloads)


def test_an_elastic_job_takes_the_quota_that_there_is_and_yields_part_of_it(jobs, kueue):
    job = running(jobs, scalingConfig=elastic(2, 4))
    job.wait(workers=2)
    first = job.pod_names()[:2]
    kueue.quota = 3
    job.wait(state="Running", workers=3)
    urgent = running(jobs, name="urgent", workers=1, metadata=URGENT)
    job.wait(state="Running", workers=2)
    urgent.edit(abort=True)
    kueue.quota = 4
    status = job.wait(state="Running", workers=4)
    assert status["failures"] == NO_FAILURES | {"preemption": 1}
    assert job.pod_names()[:2] == first
    assert kueue.sizes() == [2, 1, 1]


def test_an_elastic_job_below_its_minimum_holds_no_quota_and_keeps_its_place(jobs, kueue):
    kueue.quota = 3
    job = running(jobs, scalingConfig=elastic(2, 3))
    job.wait(state="Running", workers=3)
    [uid] = [
        w["metadata"]["uid"] for w in kueue.workloads() if w["spec"]["podSets"][0]["count"] > 1
    ]
    urgent = running(jobs, name="urgent", metadata=URGENT)
    job.wait(reason="Queued")
    wait_until(lambda: kueue.sizes() == [2] and len(kueue.workloads()) == 2, kueue.workloads)
    urgent.edit(abort=True)
    job.wait(state="Running", workers=3)
    assert uid in workload_uids(kueue)


def test_a_namespace_with_jobs_can_be_deleted(jobs, kueue):
    running(jobs)
    submit(jobs, "waiting", queue="team").wait_for_message("insufficient unused quota")
    jobs.api.call("DELETE", jobs.core)
    wait_until(lambda: not jobs.api.request("GET", jobs.core).ok, lambda: all_pods(jobs))


def test_unlabelled_jobs_queue_as_groups_under_a_default_queue(jobs, kueue, operator):
    kueue.quota = 0
    kueue.add_default_queue()
    both = [submit(jobs, name, code=WAITER, workers=2) for name in "ab"]
    for job in both:
        job.wait_for_message("waiting in Kueue's queue default")
    pods = [job.pod_names() for job in both]
    operator.restart()
    kueue.quota = 3
    wait_until(lambda: any(job.status["state"] == "Running" for job in both))
    assert kueue.sizes() == [2]
    jobs.signal("finish")
    assert [job.wait(state="Finished")["failures"] for job in both] == [NO_FAILURES] * 2
    assert [job.pod_names() for job in both] == pods


def test_a_job_past_its_time_limit_ends(jobs, kueue):
    job = submit(jobs, queue="team", code=WAITER, metadata={"labels": {TIME_LIMIT: "3"}})
    status = job.wait(state="Errored")
    assert status["reason"] == "DeadlineExceeded"
    assert "exceeding the maximum execution time" in status["message"]
    wait_until(lambda: not kueue.workloads() and not all_pods(jobs))


def test_a_missing_priority_class_is_named(jobs, kueue):
    job = submit(jobs, queue="team", metadata={"labels": {PRIORITY: "nope"}})
    job.wait_for_message("only if the WorkloadPriorityClass nope exists")
    jobs.kubectl("label", "tj", job.name, f"{PRIORITY}=urgent", "--overwrite")
    job.wait(state="Finished")


def test_a_job_leaves_a_bad_node_that_kueue_chose(jobs, racks):
    tries = {"failureConfig": {"maxFailures": 3}}
    options = {"code": FAILS_ON_ITS_FIRST_NODE, "scalingConfig": racks, "runConfig": tries}
    job = submit(jobs, queue="team", **options)
    status = job.wait(state="Running", attempt=4)
    [avoided] = status["avoidedNodes"]
    assert avoided["strict"]
    assert jobs.note("moved") != avoided["name"]


def test_a_required_topology_on_the_trainjob_holds(jobs, kueue, racks):
    one_rack = {"annotations": {REQUIRED_TOPOLOGY: RACK}}
    job = submit(jobs, queue="team", workers=2, metadata=one_rack, scalingConfig=racks)
    job.wait_for_message('topology "racks"')
    refused = submit(jobs, "refused", queue="team", metadata=one_rack, scalingConfig=elastic(1, 2))
    assert "podset-preferred-topology" in refused.wait(state="Errored")["message"]
    jobs.kubectl("annotate", "tj", job.name, f"{REQUIRED_TOPOLOGY}-")
    job.wait(state="Finished")
    assert sorted(job.nodes()) == ["node1", "node2"]


def test_a_queue_comes_before_a_gang_scheduler(jobs, kueue):
    kueue.quota = 0
    job = submit(jobs, queue="team", scheduler="volcano", workers=2)
    job.wait_for_message("waiting in Kueue's queue team")
    kueue.quota = 2
    job.wait_for_message("Volcano has not looked at")
    bind(job, 2)
    job.wait(state="Finished")


def test_a_job_past_the_requeue_limit_ends(jobs, kueue):
    kueue.wait_for_pods_ready(seconds=2, requeue_limit=1)
    nowhere = {"spec": {"nodeSelector": {"example.com/pool": "none"}}}
    status = submit(jobs, queue="team", podTemplate=nowhere).wait(state="Errored")
    assert status["reason"] == "StartTimeout"
    assert "maximum number of re-queuing retries" in status["message"]
    wait_until(lambda: not kueue.workloads() and not all_pods(jobs))
