import dataclasses

import pytest

from tests.unit.builders import make_job
from trainshed_operator.api.status import ControllerStatus, PodSet, Status
from trainshed_operator.callbacks.schedulers.kai import KaiCallback
from trainshed_operator.callbacks.schedulers.kueue import QUEUE, KueueCallback
from trainshed_operator.callbacks.schedulers.scheduler_plugins import SchedulerPluginsCallback
from trainshed_operator.callbacks.schedulers.volcano import VolcanoCallback
from trainshed_operator.callbacks.views import TrainRunContext

PRIORITY = "kueue.x-k8s.io/priority-class"


def callback(kind, labels=None, pods=None, **spec):
    status = Status(controller=ControllerStatus(pods=PodSet(revision="abcd1234", **(pods or {}))))
    job = dataclasses.replace(make_job(status=status, **spec), labels=labels or {QUEUE: "team"})
    return kind(TrainRunContext(job))


def workload(spec=None, checks=(), **conditions):
    listed = [
        {"type": kind, "status": status, "reason": reason}
        for kind, (status, reason) in conditions.items()
    ]
    return {"spec": spec or {}, "status": {"conditions": listed, "admissionChecks": list(checks)}}


def test_kueues_pods_carry_the_queue_the_count_and_one_role():
    kueue = callback(
        KueueCallback,
        {QUEUE: "team", PRIORITY: "urgent", "app.kubernetes.io/instance": "tracked"},
        scalingConfig={"numWorkers": 8, "workersPerPod": 2},
    )
    assert kueue.pod_metadata(3) == {
        "labels": {
            QUEUE: "team",
            PRIORITY: "urgent",
            "kueue.x-k8s.io/pod-group-name": "job-012345-abcd1234",
            "kueue.x-k8s.io/pod-group-pod-index": "3",
        },
        "annotations": {
            "kueue.x-k8s.io/pod-group-total-count": "4",
            "kueue.x-k8s.io/role-hash": "trainer",
        },
    }


def test_the_jobs_label_wins_over_the_templates():
    template = {"metadata": {"labels": {QUEUE: "template"}}}
    assert callback(KueueCallback, podTemplate=template).terms() == {QUEUE: "team"}
    assert callback(KueueCallback, {"a": "b"}, podTemplate=template).terms() == {QUEUE: "template"}


@pytest.mark.parametrize("metadata", [None, [], {"labels": "text"}, {"labels": {QUEUE: 3}}])
def test_a_misshapen_template_asks_for_nothing(metadata):
    kueue = callback(KueueCallback, {"a": "b"}, podTemplate={"metadata": metadata})
    assert not kueue.is_asked_for("default-scheduler")


@pytest.mark.parametrize(
    ("kind", "keeps_its_name"),
    [
        (KueueCallback, True),
        (VolcanoCallback, True),
        (KaiCallback, True),
        (SchedulerPluginsCallback, False),
    ],
)
def test_whether_a_group_outlives_all_its_pods(kind, keeps_its_name):
    before, after = (callback(kind, pods={"base_serial": n}, name="n" * 63) for n in (0, 99999))
    assert (before.group_name() == after.group_name()) is keeps_its_name
    assert len(after.group_name()) <= 63


def test_a_callbacks_selector_makes_another_workload():
    selectors = (None, {"pool": "a"}, {"pool": "b"})
    names = {callback(KueueCallback, pods={"label_selector": s}).group_name() for s in selectors}
    assert len(names) == 3


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        (KueueCallback, "kueue.x-k8s.io/pod-group-name"),
        (VolcanoCallback, "scheduling.k8s.io/group-name"),
        (SchedulerPluginsCallback, "scheduling.x-k8s.io/pod-group"),
        (KaiCallback, "pod-group-name"),
    ],
)
def test_a_group_of_the_users_own_is_a_conflict(kind, key):
    assert callback(kind).conflict() is None
    own = callback(kind, podTemplate={"metadata": {"annotations": {key: "mine"}}})
    assert own.conflict().endswith(f"remove {key}")


YES = ("True", "Yes")
PREEMPTED = ("True", "Preempted")


@pytest.mark.parametrize(
    ("group", "ending"),
    [
        (None, "to make Workload job-012345-abcd1234"),
        ({"spec": {}}, "in Kueue's queue team"),
        (workload(QuotaReserved=("False", "Inadmissible")), "queue team: Inadmissible"),
        (workload(QuotaReserved=YES, Admitted=YES, Evicted=PREEMPTED), "queue team: Preempted"),
        (workload({"active": False}, Evicted=("True", "TooLong")), "is deactivated: TooLong"),
        (workload(Finished=("True", "FailedToStart")), "abcd1234: FailedToStart"),
        (
            workload(checks=[{"name": "nodes", "message": "on order"}], QuotaReserved=YES),
            "with quota reserved, for admission check nodes: on order",
        ),
    ],
)
def test_why_kueue_keeps_a_job_waiting(group, ending):
    assert callback(KueueCallback).explain(group).endswith(ending)


def test_an_admitted_group_leaves_the_word_to_its_pods():
    assert callback(KueueCallback).explain(workload(QuotaReserved=YES, Admitted=YES)) is None
    assert callback(VolcanoCallback).explain({"spec": {}, "status": {"phase": "Running"}}) is None


def test_only_a_workload_that_a_new_one_would_mend_is_spent():
    kueue = callback(KueueCallback)
    assert kueue.is_spent(workload(Finished=("True", "Succeeded")))
    assert not kueue.is_spent(workload(Finished=("True", "FailedToStart")))
    assert not kueue.is_spent(workload({"active": False}))


@pytest.mark.parametrize(("most", "served"), [(2, True), (4, False)])
def test_kueue_serves_only_a_fixed_size(most, served):
    sizes = {"minWorkers": 2, "maxWorkers": most}
    assert (callback(KueueCallback, scalingConfig=sizes).conflict() is None) is served
    assert callback(VolcanoCallback, scalingConfig=sizes).conflict() is None
