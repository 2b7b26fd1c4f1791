"""Refusals in the API server's words. tests/clusters has a real one say them."""

import pytest

from tests.unit.operator.workers.manifests.test_pod_manifest import trainer_with
from tests.unit.operator.workers.manifests.test_security import build
from trainshed_operator.workers.manifests import own_limits, security, template
from trainshed_operator.workers.policies.demands import Demands

LIMITS_UNSET = "failed quota: q: must specify limits.cpu for: trainer; limits.memory for: trainer"
ABOVE_DEFAULT = 'Invalid value: "4": must be less than or equal to cpu limit of 500m'
OPENSHIFT = (
    'unable to validate against any security context constraint: [provider "anyuid": Forbidden:'
    " not usable by user or serviceaccount, provider restricted-v2: .spec.securityContext.fsGroup:"
    " Invalid value: []int64{1000}: 1000 is not an allowed group, provider restricted-v2:"
    " .containers[0].runAsUser: Invalid value: 1000: must be in the ranges: [1000680000,"
    " 1000689999]]"
)
RESTRICTED = 'violates PodSecurity "restricted:latest": must not set runAsUser=0'
WARDEN = "GKE Warden rejected the request because it violates one or more constraints."
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def after(*refusals, pods=1):
    demands = Demands()
    for refusal in refusals:
        demands = demands.after(refusal, pods=pods)
    return demands


def fitted(demands, own=None, ours=None, workers=1):
    """The trainer's resources, of which the user has written `own`."""
    written = trainer_with(resources=own or {})
    pod = demands.meet(trainer_with(resources=ours or own or {}), written, workers=workers)
    return template.trainer(pod)["resources"]


def exceeded(used, hard):
    return (
        "exceeded quota: q, requested: limits.memory=4Gi,"
        f" used: limits.memory={used}, limited: limits.memory={hard}"
    )


def test_a_demanded_limit_is_the_request_or_else_a_guess_for_each_worker():
    assert fitted(after(LIMITS_UNSET), {"requests": {"cpu": "3"}}, workers=2) == {
        "requests": {"cpu": "3", "memory": "512Mi"},
        "limits": {"cpu": "3000m", "memory": "4096Mi"},
    }


def test_a_quota_on_requests_brings_no_limit():
    demands = after("failed quota: q: must specify memory for: trainer; requests.cpu for: trainer")
    assert fitted(demands) == {"requests": {"cpu": "1000m", "memory": "256Mi"}}


@pytest.mark.parametrize(("request_", "limits"), [("4", {"cpu": "4000m"}), ("100m", None)])
def test_a_default_limit_is_raised_only_to_a_request_above_it(request_, limits):
    assert fitted(after(ABOVE_DEFAULT), {"requests": {"cpu": request_}}).get("limits") == limits


@pytest.mark.parametrize(
    "own", [{"limits": {"cpu": "2"}}, {"requests": {"cpu": "4"}, "limits": {"cpu": "2"}}]
)
def test_a_written_limit_stays(own):
    demands = after(ABOVE_DEFAULT, "maximum cpu usage per Container is 1, but limit is 2")
    assert fitted(demands, own) == own


def test_only_a_request_that_no_one_wrote_is_lowered_to_the_maximum():
    demands = after("maximum memory usage per Container is 4Gi, but limit is 8Gi")
    asked = {"requests": {"memory": "8Gi"}}
    assert fitted(demands, ours=asked) == {k: {"memory": "4096Mi"} for k in ("requests", "limits")}
    assert fitted(demands, asked) == asked | {"limits": {"memory": "8192Mi"}}


def test_a_minimum_and_a_ratio_are_met_together():
    demands = after(
        "[minimum cpu usage per Container is 100m, but request is 50m, cpu max limit to request"
        " ratio per Container is 2, but provided ratio is 20.000000]"
    )
    ours = {"requests": {"cpu": "50m"}, "limits": {"cpu": "1"}}
    assert fitted(demands, ours=ours) == {"requests": {"cpu": "100m"}, "limits": {"cpu": "200m"}}


def test_the_trainer_gets_what_its_sidecars_leave_of_a_pods_maximum():
    written = {"spec": {"containers": [{"name": "logs"}, {"name": "trainer"}]}}
    demands = after("maximum memory usage per Pod is 2Gi.  No limit is specified")
    containers = demands.meet(written, written)["spec"]["containers"]
    assert [each["resources"]["limits"]["memory"] for each in containers] == ["512Mi", "1536Mi"]


@pytest.mark.parametrize(
    ("used", "hard", "pods", "limit"),
    [
        ("0", "2Gi", 2, "512Mi"),
        ("99Gi", "100Gi", 2, "2048Mi"),  # it is only busy, so the job waits
        ("1536Mi", "2Gi", None, "512Mi"),
    ],
)
def test_a_guess_shrinks_to_fit_a_quota(used, hard, pods, limit):
    demands = after(LIMITS_UNSET, exceeded(used, hard), pods=pods)
    assert fitted(demands)["limits"]["memory"] == limit


def test_a_resource_that_the_job_asks_none_of_is_guessed():
    resources = fitted(after(LIMITS_UNSET), {"requests": {"cpu": 0}}, ours={"requests": {}})
    assert resources["limits"]["cpu"] == "1000m"


def test_an_amount_that_is_none_is_left_for_the_api_server_to_name():
    assert fitted(after(LIMITS_UNSET), {"requests": {"cpu": "lots"}})["requests"]["cpu"] == "lots"


@pytest.mark.parametrize("refusal", [LIMITS_UNSET, OPENSHIFT, RESTRICTED, WARDEN, "no"])
def test_a_refusal_that_stays_soon_teaches_nothing(refusal):
    assert after(*[refusal] * 2) == after(*[refusal] * 3)


def test_the_user_comes_from_the_named_range_and_then_from_the_cluster():
    pod = after(OPENSHIFT).meet(build(), {})
    keys = ("runAsUser", "runAsGroup", "fsGroup", "runAsNonRoot")
    assert [security.setting(pod, key) for key in keys] == [1000680000, None, None, True]
    pod = after(OPENSHIFT, OPENSHIFT, RESTRICTED).meet(build(), {})
    assert [security.setting(pod, key) for key in keys] == [None, None, None, True]


def test_a_written_user_stays():
    written = trainer_with(securityContext={"runAsUser": 1000})
    written["spec"]["securityContext"] = {"fsGroup": 1000}
    pod = after(OPENSHIFT).meet(build(podTemplate=written), written)
    assert (security.setting(pod, "runAsUser"), security.setting(pod, "fsGroup")) == (1000, 1000)


def test_autopilot_costs_the_preferred_affinity_before_the_protection():
    assert "podAffinity" in build()["spec"]["affinity"]
    pod = after(WARDEN).meet(build(), {})
    assert (pod["spec"]["affinity"], pod["metadata"]["annotations"][SAFE_TO_EVICT]) == ({}, "false")
    pod = after(WARDEN, WARDEN).meet(build(scalingConfig={"placementStrategy": "STRICT_PACK"}), {})
    assert "podAffinity" in pod["spec"]["affinity"]
    assert SAFE_TO_EVICT not in pod["metadata"]["annotations"]


def test_a_written_protection_stays():
    written = {"metadata": {"annotations": {SAFE_TO_EVICT: "false"}}}
    pod = after(WARDEN, WARDEN).meet(build(podTemplate=written), written)
    assert pod["metadata"]["annotations"][SAFE_TO_EVICT] == "false"


def test_only_limits_that_the_job_did_not_set_count_as_imposed():
    written = trainer_with(resources={"limits": {"cpu": "2"}})
    pod = build(podTemplate=written)
    assert own_limits.imposed(pod) == ()
    assert own_limits.imposed(after(LIMITS_UNSET).meet(pod, written)) == (("memory", "2048Mi"),)


@pytest.mark.parametrize(("capacity", "is_protected"), [("spot", False), ("on-demand", True)])
def test_karpenter_may_evict_a_pod_that_selects_spot_nodes(capacity, is_protected):
    pod = build(scalingConfig={"labelSelector": {"karpenter.sh/capacity-type": capacity}})
    assert ("karpenter.sh/do-not-disrupt" in pod["metadata"]["annotations"]) is is_protected
