import dataclasses

import pytest

from tests.unit.builders import make_job
from trainshed_operator.api.status import AvoidedNode, ControllerStatus, PodSet, Status
from trainshed_operator.callbacks.schedulers.kai import KaiCallback
from trainshed_operator.callbacks.schedulers.kueue import QUEUE, KueueCallback
from trainshed_operator.callbacks.schedulers.scheduler_plugins import SchedulerPluginsCallback
from trainshed_operator.callbacks.schedulers.volcano import VolcanoCallback
from trainshed_operator.callbacks.views import TrainRunContext

PRIORITY = "kueue.x-k8s.io/priority-class"
REQUIRED = "kueue.x-k8s.io/podset-required-topology"


def callback(kind, labels=None, pods=None, annotations=None, avoided=None, **spec):
    controller = ControllerStatus(pods=PodSet(revision="abcd1234", **{"agent": "a"} | (pods or {})))
    job = make_job(status=Status(controller=controller, avoided_nodes=avoided), **spec)
    metadata = {"labels": labels or {QUEUE: "team"}, "annotations": annotations or {}}
    return kind(TrainRunContext(dataclasses.replace(job, **metadata)))


def workload(spec=None, checks=(), **conditions):
    listed = [
        {"type": kind, "status": status, "reason": reason}
        for kind, (status, reason) in conditions.items()
    ]
    return {
        "metadata": {"name": "job-012345-abcd1234"},
        "spec": {"queueName": "team", **(spec or {})},
        "status": {"conditions": listed, "admissionChecks": list(checks)},
    }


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
            "kueue.x-k8s.io/job-uid": kueue.job.uid,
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
        (workload(), "in Kueue's queue team"),
        (workload({"queueName": ""}), f"for a label {QUEUE}"),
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


@pytest.mark.parametrize("sizes", [{"minWorkers": 2, "maxWorkers": 4}, {"sparePods": 1}])
def test_kueue_serves_further_pods_unless_they_must_share_a_domain(sizes):
    assert callback(KueueCallback, scalingConfig=sizes).conflict() is None
    assert callback(VolcanoCallback, scalingConfig=sizes).conflict() is None
    required = {REQUIRED: "rack"}
    assert callback(KueueCallback, annotations=required).conflict() is None
    assert REQUIRED in callback(KueueCallback, annotations=required, scalingConfig=sizes).conflict()


def test_only_kueues_own_annotations_are_passed_on():
    passed = {REQUIRED: "rack", "provreq.kueue.x-k8s.io/maxRunDurationSeconds": "600"}
    kueue = callback(KueueCallback, annotations=passed | {"argocd.argoproj.io/tracking-id": "a"})
    assert kueue.terms() == {QUEUE: "team", **passed}
    assert passed.items() < kueue.pod_metadata(0)["annotations"].items()


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        ("DeactivatedDueToMaximumExecutionTimeExceeded", "DeadlineExceeded"),
        ("DeactivatedDueToRequeuingLimitExceeded", "StartTimeout"),
        ("DeactivatedDueToAdmissionCheck", "Deactivated"),
        ("Deactivated", None),  # by a person, who may take it back
    ],
)
def test_a_workload_that_kueue_has_given_up_ends_the_job(cause, reason):
    kueue, evicted = callback(KueueCallback), ("True", cause)
    failure = kueue.verdict(workload({"active": False}, Evicted=evicted)).failure
    assert (failure and failure[0]) == reason
    assert kueue.verdict(workload({"active": True}, Evicted=evicted)).failure is None


def keeping_off(node):
    field = {"key": "metadata.name", "operator": "NotIn", "values": [node]}
    terms = {"nodeSelectorTerms": [{"matchFields": [field]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    return {"spec": {"affinity": affinity}}


@pytest.mark.parametrize(
    ("assignment", "known", "avoided", "misplaced"),
    [
        ({"topologyAssignment": {}}, "other", {}, True),
        ({"topologyAssignment": {}}, "bad", {}, False),
        ({"topologyAssignment": {}}, "other", {"lost": True}, False),
        ({"topologyAssignment": {}}, "other", {"strict": False}, False),
        ({}, "other", {}, False),
    ],
)
def test_whether_kueue_would_choose_an_avoided_node(assignment, known, avoided, misplaced):
    group = workload({"podSets": [{"template": keeping_off(known)}]})
    group["status"]["admission"] = {"podSetAssignments": [assignment]}
    kueue = callback(KueueCallback, avoided=[AvoidedNode(name="bad", reason="", **avoided)])
    assert kueue.verdict(group).misplaced is misplaced


def test_an_avoided_node_that_the_user_has_ruled_out_too_is_no_reason_to_queue_anew():
    group = workload({"podSets": [{"template": keeping_off("bad")}]})
    group["status"]["admission"] = {"podSetAssignments": [{"topologyAssignment": {}}]}
    avoided = [AvoidedNode(name="bad", reason="")]
    kueue = callback(KueueCallback, avoided=avoided, podTemplate=keeping_off("bad"))
    assert not kueue.verdict(group).misplaced


@pytest.mark.parametrize(
    ("message", "template", "cramped"),
    [
        ('topology "racks" allows to fit only 1', {}, True),
        ('topology "racks" allows to fit only 1', keeping_off("bad"), False),
        ("insufficient unused quota", {}, False),
    ],
)
def test_whether_an_avoided_node_may_be_what_kueue_lacks(message, template, cramped):
    pod_sets = {"podSets": [{"template": keeping_off("bad")}]}
    group = workload(pod_sets, QuotaReserved=("False", "Pending"))
    group["status"]["conditions"][0]["message"] = message
    assert callback(KueueCallback, podTemplate=template).verdict(group).cramped is cramped


def test_an_upgrade_does_not_change_the_terms_on_which_the_release_queued_a_job():
    annotations = {REQUIRED: "rack"}
    assert REQUIRED in callback(KueueCallback, annotations=annotations).terms()
    released = callback(KueueCallback, pods={"agent": None}, annotations=annotations)
    assert released.terms() == {QUEUE: "team"}
