"""Init containers, sidecars and pulls, as the kubelet writes them."""

import pytest

from trainshed_operator.api import names
from trainshed_operator.controller.core import pulls
from trainshed_operator.kube.cache.pod_cache import PodCache
from trainshed_operator.workers.observing import pod_status

RUNNING = {"running": {"startedAt": "2030-01-01T00:00:00Z"}}
BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}
SECRET = {"envFrom": [{"secretRef": {"name": "token"}}]}


def ended(code, minutes=0):
    times = {"startedAt": "2030-01-01T00:00:00Z", "finishedAt": f"2030-01-01T00:{minutes:02}:01Z"}
    return {"terminated": {"exitCode": code, "message": "its output", **times}}


def pod(kind, state, phase="Running", trainer=None, container=None, **more):
    """With one other container, which is `plain`, `native` or `init`."""
    waits = {"waiting": {"reason": "PodInitializing"}}
    spec = {"nodeName": "n", "containers": [{"name": "trainer", **(trainer or {})}]}
    status = {"phase": phase, "podIP": "ip"}
    own = RUNNING if phase == "Running" else waits
    status["containerStatuses"] = [{"name": "trainer", "state": own}]
    key = "container" if kind == "plain" else "initContainer"
    policy = {"restartPolicy": "Always"} if kind == "native" else {}
    spec.setdefault(f"{key}s", []).append({"name": "side", **policy, **(container or {})})
    status.setdefault(f"{key}Statuses", []).append({"name": "side", "state": state, **more})
    metadata = {"name": "p", "uid": "u", "creationTimestamp": "2030-01-01T00:00:00Z"}
    return {"metadata": metadata, "spec": spec, "status": status}


@pytest.mark.parametrize(
    ("body", "is_dead"),
    [
        (pod("plain", ended(137)), True),
        (pod("plain", ended(0)), False),
        (pod("native", ended(1), restartCount=1), False),
        (pod("native", ended(1), restartCount=2), True),
        (pod("native", BACKING_OFF, restartCount=2, lastState=ended(1)), True),
        (pod("native", RUNNING, restartCount=9, lastState=ended(1)), False),
        (pod("native", ended(1, minutes=59), restartCount=9), False),
        (pod("native", BACKING_OFF, restartCount=9, lastState=ended(0)), False),
        (pod("native", ended(0, 5), "Pending", None, {"startupProbe": {}}, restartCount=2), True),
    ],
)
def test_which_sidecars_are_dead(body, is_dead):
    seen = pod_status.observe(body)
    found = seen.loss and (seen.loss.reason, seen.loss.container, seen.loss.detail)
    assert found == (("SidecarFailed", "side", "its output") if is_dead else None)
    assert seen.stuck_on is None


def test_one_that_a_deletion_ends_is_not():
    body = pod("plain", ended(143))
    body["metadata"]["deletionTimestamp"] = "2030-01-01T00:01:00Z"
    assert pod_status.observe(body).loss.is_preemption


def test_a_native_one_stays_dead_between_its_crashes():
    cache = PodCache()
    for version, state in enumerate([ended(1), RUNNING]):
        body = pod("native", state, restartCount=2 + version)
        body["metadata"] |= {
            "namespace": "team",
            "resourceVersion": str(version),
            "labels": {names.JOB_UID_LABEL: "job"},
            "ownerReferences": [{"uid": "job"}],
        }
        cache.note(body)
    assert cache.of_job("team", "job")["p"].loss.reason == "SidecarFailed"


def test_an_init_containers_output_is_withheld_only_for_secrets_that_it_may_have_seen():
    shown = pod_status.observe(pod("init", ended(3), "Failed", trainer=SECRET)).loss
    assert (shown.exit_code, shown.detail) == (3, "its output")
    withheld = pod_status.observe(pod("init", ended(3), "Failed", container=SECRET)).loss
    assert "may show a Secret" in withheld.detail


def test_a_sidecars_image_holds_up_a_pod_whose_trainer_runs():
    seen = pod_status.observe(pod("plain", {"waiting": {"reason": "ImagePullBackOff"}}))
    assert (seen.stuck_on, seen.obstacle) == (
        "ImagePullBackOff",
        "container side: ImagePullBackOff",
    )
    assert pod_status.with_latest_event(seen, {"reason": "Pulling"}).activity == pulls.PULLING


@pytest.mark.parametrize(
    ("reason", "is_stuck"), [("FailedMount", True), ("PolicyViolation", False)]
)
def test_only_the_kubelets_failures_are_timed(reason, is_stuck):
    seen = pod_status.observe(pod("native", RUNNING, "Pending", started=True))
    explained = pod_status.with_latest_event(seen, {"type": "Warning", "reason": reason})
    assert (explained.obstacle, bool(explained.stuck_on)) == (reason, is_stuck)
