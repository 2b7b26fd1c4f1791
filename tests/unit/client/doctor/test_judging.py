"""The statuses here are worded as the operator, the scheduler, the kubelet and Kueue word them."""

import dataclasses
import math

import pytest

from trainshed_client.doctor import examining, findings, judging, obstacles, rights
from trainshed_client.doctor.facts import Facts, Trial
from trainshed_client.job import Job
from trainshed_client.specs.request import Request
from trainshed_client.views import findings as view
from trainshed_operator.api import release

FIELDS = frozenset({"spec.image", "spec.code", "spec.code.git", "status.state"})
OPERATOR = {
    "version": "1.0",
    "probeVersion": release.PROBE_VERSION,
    "fields": sorted(FIELDS),
    "gpuResource": "nvidia.com/gpu",
}
REPORT = {"nodes": ["a", "b"], "peers": None, "storage": None, "sharing": None, "gpus": "1 x"}
WAITS = "0 of 2 pods ready: pod p "


def trial(state="Scheduling", reason="", message="", **status):
    status |= {"state": state, "reason": reason, "message": message}
    return Trial(job=Job({"spec": {}, "status": status}), waited_s=15)


def finished(*warnings, **report):
    return trial("Finished", attempt=1, warnings=warnings, returnValue=REPORT | report)


def answer(storage="pvc://runs", **operator):
    controller = {"operator": OPERATOR | operator, "defaultStorage": storage}
    return trial("Finished", controller=controller)


def node(**allocatable):
    return {"status": {"allocatable": allocatable}}


SOUND = Facts(
    namespace="team",
    manifest=examining.design(Request(queue="main"), {}).plain,
    client_version="1.0",
    client_fields=FIELDS,
    has_crd=True,
    crd_fields=FIELDS,
    rights=dict.fromkeys(rights.COSTS, True),
    request=answer(),
    trial=finished(),
)


def judged(**changes):
    found = judging.judge(dataclasses.replace(SOUND, **changes))
    assert [one.check for one in found] == list(findings.Check)
    assert all(one.remedy for one in found if one.outcome in ("failed", "warning"))
    return {one.check: one for one in found}


def unpassed(**changes):
    found = judged(**changes).values()
    return {one.check: one.outcome for one in found if one.outcome not in ("passed", "skipped")}


def test_all_but_the_gpus_pass_in_a_sound_namespace():
    assert [one.check for one in judged().values() if one.outcome != "passed"] == ["gpus"]


def test_nothing_passes_where_nothing_was_seen():
    blind = judged(has_crd=None, crd_fields=None, rights={}, request=Trial(), trial=None)
    assert {one.outcome for one in blind.values()} == {"unchecked", "skipped"}


@pytest.mark.parametrize(
    ("reason", "message", "check", "outcome"),
    [
        ("Queued", "waiting in Kueue's queue q: LocalQueue q doesn't exist", "queue", "failed"),
        ("Queued", "waiting in Kueue's queue q: ClusterQueue c is inactive", "queue", "failed"),
        ("Queued", "queue q: insufficient unused quota for cpu in flavor f", "queue", "unchecked"),
        ("PodsRefused", "the API server refuses the pods: exceeded quota: q", "pods", "failed"),
        ("PodStuck", WAITS + "cannot start: container trainer: ErrImagePull", "pods", "failed"),
        ("PodStuck", WAITS + 'cannot start: FailedMount: secret "s" not found', "pods", "failed"),
        ("Unschedulable", WAITS + "cannot be scheduled: 2 untolerated taint", "pods", "failed"),
        ("Unschedulable", WAITS + "cannot be scheduled: 2 Insufficient cpu", "pods", "unchecked"),
        ("WaitingForPods", WAITS + "is pulling its image", "pods", "unchecked"),
    ],
)
def test_an_obstacle_is_put_down_to_one_check(reason, message, check, outcome):
    found = unpassed(trial=trial(reason=reason, message=message))
    assert found.pop(check) == outcome
    assert set(found.values()) == {"unchecked"}
    assert {"operator-to-pod", "pod-to-pod", "storage", "shared-storage"} <= found.keys()
    if outcome == "unchecked":  # it may yet pass
        assert obstacles.find({"reason": reason, "message": message}).patience_s == math.inf


def test_pods_that_cannot_join_each_other_leave_the_storage_unchecked():
    message = "Rank 1 could not reach rank 0's pod for 60 s (TimeoutError) (maxFailures is 0)"
    found = judged(trial=trial("Errored", "LeaderUnreachable", message, attempt=1))
    assert found["pod-to-pod"].message.endswith("(TimeoutError)")
    outcomes = [found[check].outcome for check in ("operator-to-pod", "pod-to-pod", "storage")]
    assert outcomes == ["passed", "failed", "unchecked"]


def test_a_probe_that_was_evicted_has_found_no_fault():
    evicted = trial("Errored", "Evicted", "Pod p was evicted", lastFailure={"budget": "preemption"})
    assert set(unpassed(trial=evicted).values()) == {"unchecked"}


def test_a_volume_is_the_storages_only_if_the_probe_starts_without_that():
    stuck = trial(reason="PodStuck", message=WAITS + "cannot start: FailedMount: access denied")
    without = trial("Finished", attempt=1, returnValue={"nodes": ["a", "b"], "peers": None})
    assert unpassed(trial=stuck, trial_without_storage=without) == {
        "storage": "failed",
        "shared-storage": "unchecked",
    }
    found = unpassed(trial=stuck, trial_without_storage=stuck)
    assert (found["pods"], found["storage"]) == ("failed", "unchecked")


def test_one_node_proves_nothing_of_others_unless_there_are_none():
    together = finished(nodes=["a", "a"])
    assert unpassed(trial=together) == {"pod-to-pod": "unchecked", "shared-storage": "unchecked"}
    once = {"spec": {"accessModes": ["ReadWriteOnce"]}}
    assert unpassed(trial=together, claim=once)["shared-storage"] == "failed"
    assert unpassed(trial=together, claim=once, nodes=[node()]) == {"gpus": "warning"}


@pytest.mark.parametrize(
    ("changes", "check", "outcome", "words"),
    [
        ({"crd_fields": FIELDS - {"spec.code", "spec.code.git"}}, "crd", "failed", "s spec.code"),
        ({"request": answer(fields=["spec.code", "spec.code.git"])}, "operator", "failed", "image"),
        ({"client_fields": FIELDS | {"spec.new"}}, "operator", "warning", "knows spec.new"),
        ({"request": answer(probeVersion=0), "trial": None}, "operator", "failed", "client 1.0"),
        ({"request": trial("Suspended"), "trial": None}, "operator", "failed", "by this client"),
    ],
)
def test_releases_that_do_not_fit(changes, check, outcome, words):
    found = judged(**changes)[check]
    assert found.outcome == outcome
    assert found.message.endswith(words)


def test_a_right_that_only_some_commands_need_is_a_warning():
    found = judged(rights=SOUND.rights | {rights.Right("get", "secrets"): False})["rights"]
    assert found.outcome == "warning"
    assert found.details == ["get secrets: needed for rerun of a job with secret variables"]


@pytest.mark.parametrize(
    ("changes", "outcome", "words"),
    [
        ({"nodes": [node(**{"nvidia.com/gpu": "8"})] * 2}, "skipped", "16 nvidia.com/gpu"),
        ({"nodes": [node(**{"amd.com/gpu": "8"})]}, "warning", "offer 8 amd.com/gpu"),
        ({"nodes": [node(**{"nvidia.com/gpu": "0"})]}, "warning", "no node offers"),
        ({"nodes": [node()], "request": answer(gpuDeviceClass="c")}, "skipped", "--gpu"),
        ({"wants_gpu": True}, "unchecked", ""),
        ({"gpu_trial": finished("the GPUs were not checked, since")}, "unchecked", "got 1 x"),
        ({"gpu_trial": finished("jax is for CPUs, and cannot use the GPUs")}, "warning", "got"),
        ({"gpu_trial": finished()}, "passed", "got 1 x"),
    ],
)
def test_gpus_pass_only_if_one_was_tried(changes, outcome, words):
    found = judged(**changes)["gpus"]
    assert found.outcome == outcome
    assert words in found.message


def test_a_quota_of_no_gpus_explains_the_refusal():
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"requests.nvidia.com/gpu": "0"}}}
    refused = trial(reason="PodsRefused", message="exceeded quota: q")
    found = judged(quotas=[quota], gpu_trial=refused)["gpus"]
    assert (found.outcome, found.message) == ("failed", "the quota q allows no nvidia.com/gpu")


def test_neither_credentials_nor_control_characters_are_printed():
    fault = {"reason": "StorageFull", "message": "full\x1b[2J"}
    found = judged(request=answer("s3://key:secret@bucket"), trial=finished(storage=fault))
    shown = "\n".join(view.lines("team", list(found.values())))
    assert "bucket: full\\x1b[2J" in shown
    assert "secret" not in shown


def test_a_manifest_lends_its_surroundings_but_neither_its_program_nor_its_gpus():
    scaling = {"numWorkers": 64, "useGpu": True, "acceleratorType": "H100"}
    run = {"name": "precious", "storagePath": "pvc://runs"}
    spec = {"image": "mine", "command": ["train"], "scalingConfig": scaling, "runConfig": run}
    probes = examining.design(Request(), {}, {"spec": spec})
    made = probes.plain["spec"]
    assert (made["image"], made["runConfig"]["storagePath"]) == ("mine", "pvc://runs")
    assert not {"command", "name", "useGpu"} & {*made, *made["runConfig"], *made["scalingConfig"]}
    assert probes.gpu is None
    on_gpu = examining.design(Request(gpu=True), {}, {"spec": spec}).gpu["spec"]
    assert on_gpu["scalingConfig"] == {"useGpu": True, "acceleratorType": "H100"}


def test_a_probe_with_more_memory_stays_small_in_cpu():
    scaling = examining.design(Request(memory="1Gi"), {}).plain["spec"]["scalingConfig"]
    assert scaling["resourcesPerWorker"] == {"CPU": "100m", "memory": "1Gi"}


def test_the_gpu_that_is_tried_is_of_the_manifests_kind():
    scaling = {"useGpu": True, "resourcesPerWorker": {"amd.com/gpu": 4, "CPU": 32}}
    probes = examining.design(Request(gpu=True), {}, {"spec": {"scalingConfig": scaling}})
    assert probes.gpu["spec"]["scalingConfig"]["resourcesPerWorker"] == {"amd.com/gpu": 1}
    assert "amd.com/gpu" not in probes.plain["spec"]["scalingConfig"]["resourcesPerWorker"]


@pytest.mark.parametrize(("memory", "outcome"), [("256Mi", "warning"), ("4Gi", "passed")])
def test_a_default_limit_that_the_probe_never_meets_is_judged(memory, outcome):
    limits = [{"type": "Pod"}, {"type": "Container", "default": {"memory": memory}}]
    found = judged(limit_ranges=[{"metadata": {"name": "small"}, "spec": {"limits": limits}}])
    assert found["pods"].outcome == outcome
    assert (memory in found["pods"].message) == (outcome == "warning")


@pytest.mark.parametrize(("path", "word"), [("pvc://runs", "mode"), ("s3://runs", "bucket")])
def test_the_remedy_for_unwritable_storage_fits_its_kind(path, word):
    fault = {"reason": "StorageUnwritable", "message": "denied"}
    remedy = judged(request=answer(path), trial=finished(storage=fault))["storage"].remedy
    assert [each for each in ("mode", "bucket") if each in remedy] == [word]
